"""Pair the nodes of two graphs, and list every difference between them."""

from collections.abc import Mapping, Sequence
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
from graphdiff.compare.notes import notes_on, shares_little
from graphdiff.compare.outcomes import Different, Doubt, Outcome, Unknown
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.runs.obstacles import judge_results
from graphdiff.compare.structure.changes import with_changes
from graphdiff.compare.structure.common_ground import CommonGround, ambiguous_spellings, common_ground
from graphdiff.compare.structure.exported import is_respelled, match_nodes, with_export_facts, without_folded_factors
from graphdiff.compare.structure.false_renames import without_false_renames
from graphdiff.compare.structure.routing import without_routing
from graphdiff.compare.structure.split_biases import unfold_biases
from graphdiff.compare.unreached import compare_code
from graphdiff.graph.drift import Drift
from graphdiff.graph.fingerprint import own_probe
from graphdiff.graph.model import OP, Graph
from graphdiff.graph.names import is_within
from graphdiff.graph.versions import probed_alike
from graphdiff.match import Matching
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
    renames = port.conversion.renames() if port else {}
    ground, matching = _matched(ground, renames, strict)
    announce("checking every node and edge")
    paired = Comparison(
        Version(ground.old, matching.forward, old.trainable_elements(), own_probe(old)),
        Version(ground.new, matching.backward, new.trainable_elements(), own_probe(new)),
        notes=ground.notes,
        parameters_only=ground.parameters_only,
        model=tuple(model),
    )
    comparison = _with_runs(_with_structure(paired, strict, has_renames=bool(renames)), port, drift)
    return comparison.with_notes(notes_on(comparison, ground, strict, matching.bounded))


def _matched(ground: CommonGround, renames: Mapping[str, str], strict: bool) -> tuple[CommonGround, Matching]:
    """Return the graphs and their matching. It is made again if it shows that one side folded something."""
    old, new, notes = ground.old, ground.new, ground.notes
    matching = match_nodes(old, new, renames)
    alike = unfold_biases(old, new, matching.forward), unfold_biases(new, old, matching.backward)
    if alike == (old, new) and old.shows.conversions and not strict:
        alike = without_folded_factors(old, new, matching.forward), without_folded_factors(new, old, matching.backward)
        notes = [*notes, Note(Caveat.FACTORS_FOLDED)]
    if alike == (old, new):
        return ground, matching
    return replace(ground, old=alike[0], new=alike[1], notes=notes), match_nodes(*alike, renames)


def _with_structure(paired: Comparison, strict: bool, has_renames: bool) -> Comparison:
    """Return the comparison with its changes. `has_renames` says that a conversion has paired the tensors."""
    old, new = paired.old.graph, paired.new.graph
    may_be_one_op = ambiguous_spellings(old, new)
    comparison = with_changes(paired, strict, may_be_one_op)
    if comparison.changes and not strict and is_respelled(old, new):
        from graphdiff.compare.structure.respelling import by_data_paths

        comparison = by_data_paths(comparison)
    if not has_renames:
        comparison = replace(comparison, shares_little=shares_little(comparison.data_paths or comparison))
        has_own_names = not (old.shows.exporter_names or new.shows.exporter_names)
        if has_own_names and (parted := without_false_renames(comparison)):
            comparison = with_changes(parted, strict, may_be_one_op)
    if not strict and not comparison.data_paths:
        comparison = without_routing(comparison)
    return with_export_facts(comparison, strict) if comparison.shows.conversions else comparison


def _with_runs(structure: Comparison, port: "Port | None", drift: Drift | None) -> Comparison:
    """Return the comparison with the outcome of every check."""
    probed = judge_results(structure, port)
    if probed.probes:
        structure = structure.with_probes(*probed.probes)
    structure = replace(structure, results=probed.results, port=probed.port, moves=probed.moves)
    scenarios = _scenario_outcomes(structure)
    changes = structure.changes or _unexplained(structure, [*probed.outcomes, *scenarios])
    judged = probed
    if drift:
        from graphdiff.compare.runs.drifted import with_own_weights

        judged = with_own_weights(structure, probed, drift)
        structure = structure.without_note(Caveat.ONLY_DATA_PATH)
    code = compare_code(structure.old.graph.code, structure.new.graph.code, probed.results.runs_agree)
    unreached = [Unknown(each, Doubt.CODE_UNREACHED) for each in code.unreached]
    return replace(
        structure,
        has_other_code=code.has_changed,
        changes=changes,
        notes=[*structure.notes, *judged.notes],
        results=judged.results,
        outcomes=[*judged.outcomes, *scenarios, *unreached],
        drift=drift,
    )


def _scenario_outcomes(comparison: Comparison) -> list[Outcome]:
    if not (comparison.old.probe and comparison.new.probe):
        return []
    from graphdiff.compare.runs.scenarios import judge_scenarios
    from graphdiff.compare.runs.unexercised import doubted_if_unexercised

    return [doubted_if_unexercised(comparison, outcome) for outcome in judge_scenarios(comparison)]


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
