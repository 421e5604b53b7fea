"""Turn changes into typed edits: one edit for each thing that the author did.

1. Transforms such as quantising claim their own changes (`transforms`). So do weights that moved (`moved_weights`),
   and idioms that both versions have, such as attention (`idiom_edits`).
2. Other changes of structure that touch each other form a region (`regions`), which a recogniser reads (`recognisers`).
3. Names, settings and shapes of kept nodes join the edit that caused them, or become edits (`kept_nodes`).
   Edits are mutable drafts only up to here, while their effects are being gathered.
4. Frozen edits that have one explanation are replaced by one edit that gives it (`explanations`).
5. The same edit in several places becomes one group (`edit`).
"""

from collections.abc import Iterator
from dataclasses import replace

from graphdiff.compare.comparison import ADDED, Comparison
from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit, Group, grouped
from graphdiff.edits.explanations import EXPLANATIONS
from graphdiff.edits.facts.base import End, OtherModel, Signature, WholeModel
from graphdiff.edits.fallback import attempt, unclaimed_drafts
from graphdiff.edits.idiom_edits import idiom_edits
from graphdiff.edits.kept_nodes import kept_node_edits
from graphdiff.edits.moved_weights import move_edits
from graphdiff.edits.one_pass import with_scenario_doubts
from graphdiff.edits.place import Fixed
from graphdiff.edits.recognisers import structural_edits
from graphdiff.edits.transforms import module_transform_edits, transform_edits, with_decompositions_joined
from graphdiff.graph.model import INPUT, OUTPUT, Graph, Node
from graphdiff.graph.open_sizes import is_made_up, names_by_axis
from graphdiff.progress import announce

_MOST_GROUPS_IF_UNRELATED = 8  # a longer list of findings between unrelated models is noise


def find_edits(comparison: Comparison) -> list[Group]:
    """Return the edits, grouped into findings. Each change is in exactly one edit."""
    if not comparison.changes:
        return []
    everything = tuple(range(len(comparison.changes)))
    if not comparison.parameters_only and not (comparison.old.nodes and comparison.new.nodes):
        return grouped([Edit(WholeModel(comparison.changes[0].kind == ADDED), (Fixed.MODEL,), everything)])
    announce("grouping the changes")
    broad = _broad_edits(comparison)
    rest = comparison.data_paths or comparison
    edits = list(_with_other_edits(rest, broad)) if broad else _read_edits(rest)
    groups = grouped(with_scenario_doubts(comparison, with_decompositions_joined(comparison, edits)))
    if comparison.shares_little:
        old, new = _signature(comparison.old.graph), _signature(comparison.new.graph)
        if len(groups) > _MOST_GROUPS_IF_UNRELATED or (old and new and old != new):
            return grouped([Edit(OtherModel(old, new), (Fixed.MODEL,), everything)])
    return groups


def _broad_edits(comparison: Comparison) -> list[Edit]:
    """Return the edits that change nodes all over a model: the moves of a port's weights, or else transforms."""
    if comparison.moves:
        return attempt(move_edits, comparison) or []
    if comparison.shows.conversions or comparison.data_paths:
        return attempt(transform_edits, Context(comparison)) or []
    if comparison.shows.details:
        return attempt(module_transform_edits, Context(comparison)) or []
    return []


def _signature(graph: Graph) -> Signature | None:
    """Return a file's inputs and outputs, which its callers go by. Other graphs do not name them."""

    def end(node: Node) -> End:
        names = {axis: "?" if is_made_up(name) else name for axis, name in names_by_axis(node).items()}
        # An output does not list every dynamic size, so its other sizes may be samples.
        is_known = node.shape is not None and (node.role == INPUT or names or not graph.facts.sample_sizes)
        sizes = tuple(names.get(axis, str(size)) for axis, size in enumerate(node.shape or ()))
        return End(node.name or node.key, node.attr("dtype") or node.details.dtype, sizes if is_known else None)

    inputs, outputs = (tuple(end(graph.nodes[index]) for index in graph.having(role)) for role in (INPUT, OUTPUT))
    return Signature(inputs, outputs) if graph.shows.own_weights and graph.shows.all_settings else None


def _with_other_edits(comparison: Comparison, broad: list[Edit]) -> Iterator[Edit]:
    """Yield the broad edits, and then the others, which are read as if the broad ones had not happened."""
    yield from broad
    claimed = {number for edit in broad for number in edit.changes}
    rest = [number for number in range(len(comparison.changes)) if number not in claimed]
    for edit in _read_edits(replace(comparison, changes=[comparison.changes[number] for number in rest])):
        changes, effects = (tuple(rest[number] for number in part) for part in (edit.changes, edit.effects))
        yield Edit(edit.fact, edit.where, changes, effects, edit.remarks)


def _read_edits(comparison: Comparison) -> list[Edit]:
    if not comparison.changes:
        return []
    context = Context(comparison)
    structural = idiom_edits(context) + structural_edits(context)
    drafts = structural + (attempt(kept_node_edits, context, structural) or [])
    edits = [draft.frozen() for draft in drafts + unclaimed_drafts(context, drafts)]
    for explain in EXPLANATIONS:
        edits = attempt(explain, context, edits) or edits
    return edits
