"""Compare routed experts only by their kinds of op, since the weights decide which expert runs on which tokens."""

from dataclasses import replace

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import MODIFIED, REWIRED, Change, Comparison
from graphdiff.graph.idioms.idiom import Idiom
from graphdiff.graph.idioms.routed import routed
from graphdiff.graph.model import Graph
from graphdiff.graph.names import stem
from graphdiff.graph.ops import EQUALITY_TESTS, ROUTED_SETTINGS

OpKinds = frozenset[tuple[object, ...]]


def op_kinds(graph: Graph, idiom: Idiom) -> OpKinds:
    """Return each kind of op in the experts, with its settings and what it reads, however often it ran."""

    def kind(index: int) -> tuple[object, ...]:
        node = graph.nodes[index]
        settings = sorted(item for item in (node.attrs or {}).items() if item[0] not in ROUTED_SETTINGS)
        is_comparing = node.op in EQUALITY_TESTS  # its constant is the number of an expert
        return node.op, stem(node.module or ""), *(() if is_comparing else settings)

    def source(index: int) -> object:
        is_inside = index in idiom.members or index in idiom.around
        return (stem(graph.nodes[index].name or "") or graph.nodes[index].op) if is_inside else None

    return frozenset((kind(index), *map(source, graph.nodes[index].inputs[1:])) for index in idiom.members)


def without_routing(comparison: Comparison) -> Comparison:
    """Return the comparison with a note in the place of the changes that only come from another routing."""
    before, after = routed(comparison.old.graph), routed(comparison.new.graph)
    old, new = comparison.old.graph, comparison.new.graph
    alike = [m for m in before.keys() & after.keys() if op_kinds(old, before[m]) == op_kinds(new, after[m])]
    if not alike:
        return comparison
    old_ops, new_ops = ({index for module in alike for index in side[module].members} for side in (before, after))
    tensors = {index for module in alike for index in after[module].around}

    def is_routing(change: Change) -> bool:
        if change.kind == MODIFIED and change.new in tensors:
            return all(setting.key == "unused" for setting in change.settings)
        if change.kind == REWIRED and change.new not in new_ops:
            lost, gained = comparison.traded(change)
            return bool(lost or gained) and old_ops.issuperset(lost) and new_ops.issuperset(gained)
        return (
            not change.is_detail
            and (change.old < 0 or change.old in old_ops)
            and (change.new < 0 or change.new in new_ops)
        )

    kept = [change for change in comparison.changes if not is_routing(change)]
    if len(kept) == len(comparison.changes):
        return comparison
    return replace(comparison, changes=kept).with_notes([Note(Caveat.ROUTING)])
