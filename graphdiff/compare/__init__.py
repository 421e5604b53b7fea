"""Pair the nodes of two graphs, and list every difference between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import (
    ADDED,
    MODIFIED,
    REMOVED,
    RESULTS,
    Change,
    Comparison,
    Setting,
    Version,
)
from graphdiff.compare.notes import add_notes, shares_little
from graphdiff.compare.outcomes import Different, Outcome
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.runs.drifted import with_own_weights
from graphdiff.compare.runs.results import judge_results
from graphdiff.compare.runs.scenarios import judge_scenarios
from graphdiff.compare.structure.changes import list_changes
from graphdiff.compare.structure.common_ground import ambiguous_spellings, common_ground
from graphdiff.compare.structure.exported import match_nodes, tell_what_was_set_aside, without_folded_factors
from graphdiff.compare.structure.false_renames import part_strangers
from graphdiff.compare.structure.respelling import compare_data_paths, is_respelled
from graphdiff.compare.structure.routing import drop_routing
from graphdiff.compare.structure.split_biases import unfold_biases
from graphdiff.graph.drift import Drift
from graphdiff.graph.fingerprint import outline_digest
from graphdiff.graph.model import OP, Graph
from graphdiff.graph.names import is_within
from graphdiff.graph.probe import Probe
from graphdiff.graph.versions import probed_alike
from graphdiff.progress import announce

if TYPE_CHECKING:
    from graphdiff.weights.conversion import Port


def compare(
    old: Graph,
    new: Graph,
    strict: bool = False,
    port: "Port | None" = None,
    model: Sequence[str] = (),
    drift: Drift | None = None,
) -> Comparison:
    """Return the comparison of two graphs. With `strict`, layout ops and spellings count too."""
    old, new = probed_alike(old, new)
    ground = common_ground(old, new, strict)
    before, after = ground.old, ground.new
    renames = port.conversion.renames() if port else {}
    matching = match_nodes(before, after, renames)
    unfolded = unfold_biases(before, after, matching.forward), unfold_biases(after, before, matching.backward)
    if unfolded == (before, after) and before.shows.conversions and not strict:
        unfolded = (
            without_folded_factors(before, after, matching.forward),
            without_folded_factors(after, before, matching.backward),
        )
        ground.notes += [Note(Caveat.FACTORS_FOLDED)] if unfolded != (before, after) else []
    if unfolded != (before, after):
        before, after = unfolded
        matching = match_nodes(before, after, renames)
    announce("checking every node and edge")
    comparison = Comparison(
        Version(before, matching.forward, old.trainable_elements(), _own_probe(old)),
        Version(after, matching.backward, new.trainable_elements(), _own_probe(new)),
        notes=ground.notes,
        parameters_only=ground.parameters_only,
        model=tuple(model),
    )
    list_changes(comparison, strict, ambiguous_spellings(before, after))
    if comparison.changes and not strict and is_respelled(before, after):
        compare_data_paths(comparison)
    comparison.shares_little = not renames and shares_little(comparison.data_paths or comparison)
    has_own_names = not (before.shows.exporter_names or after.shows.exporter_names)
    if has_own_names and not renames and part_strangers(comparison):
        comparison.changes.clear()
        list_changes(comparison, strict, ambiguous_spellings(before, after))
        comparison.notes = list(dict.fromkeys(comparison.notes))
    if not strict and not comparison.data_paths:
        drop_routing(comparison)
    if comparison.shows.conversions:
        tell_what_was_set_aside(comparison, strict)
    comparison = _with_runs(comparison, port, drift)
    add_notes(comparison, ground, strict, matching.bounded)
    return comparison


def _with_runs(structure: Comparison, port: "Port | None", drift: Drift | None) -> Comparison:
    """Return the comparison with the outcome of every check."""
    probed = judge_results(structure, port)
    if probed.probes:
        structure = structure.with_probes(*probed.probes)
    structure = replace(structure, results=probed.results, port=probed.port, moves=probed.moves)
    scenarios = judge_scenarios(structure)
    changes = structure.changes or _unexplained(structure, [*probed.outcomes, *scenarios])
    judged = with_own_weights(probed, drift) if drift else probed
    notes = [note for note in structure.notes if not (drift and note.caveat is Caveat.ONLY_DATA_PATH)]
    return replace(
        structure,
        changes=changes,
        notes=[*notes, *judged.notes],
        results=judged.results,
        outcomes=[*judged.outcomes, *scenarios],
        drift=drift,
    )


def _own_probe(graph: Graph) -> Probe | None:
    """Return the graph's probe, or None if the graph was edited after it was probed."""
    return graph.probe if graph.probe and (graph.probe.obstacle or graph.probe.graph == outline_digest(graph)) else None


def _unexplained(comparison: Comparison, outcomes: Sequence[Outcome]) -> list[Change]:
    """Return a change for a run that differs although the graphs agree, at the differing module."""
    if not (differing := [each.diverges_at or "" for each in outcomes if isinstance(each, Different)]):
        return []
    new = comparison.new
    ops = [b for b in new.graph.having(OP) if is_within(new.nodes[b].module or "", differing[0])]
    b = ops[-1] if ops else len(new.nodes) - 1
    return [Change(MODIFIED, new.partner[b], b, (Setting(RESULTS, "as before", "others"),), is_detail=True)]


def compare_with_nothing(graph: Graph, is_new: bool) -> Comparison:
    """Return the comparison for a dump that was added or deleted."""
    whole = Version(graph, [-1] * len(graph.nodes), graph.trainable_elements())
    nothing, indices = Version(Graph([], graph.origin, graph.shows, graph.ordered), [], 0), range(len(graph.nodes))
    notes = [Note(RunCaveat.ONE_VERSION)]
    if is_new:
        return Comparison(nothing, whole, [Change(ADDED, -1, index) for index in indices], notes)
    return Comparison(whole, nothing, [Change(REMOVED, index, -1) for index in indices], notes)
