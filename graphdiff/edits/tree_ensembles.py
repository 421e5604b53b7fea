"""Tell a tree ensemble's edit by its trees, depth and classes, and not by the lengths of its dozen lists."""

from collections.abc import Iterator

from graphdiff.compare.comparison import MODIFIED, RESHAPED, Version
from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit
from graphdiff.edits.facts.transforms import Forest, TreeEnsemble
from graphdiff.graph import ops
from graphdiff.graph.model import STATE_ROLES, Node

_OF_SIZE = (ops.TREES, ops.TREE_DEPTH, ops.CLASSES, "classlabels_int64s", "classlabels_strings")


def ensemble_edits(context: Context) -> Iterator[Edit]:
    old, new = context.old, context.new
    for b, node in enumerate(new.nodes):
        if not node.attr(ops.TREES) or (a := new.partner[b]) < 0 or not old.nodes[a].attr(ops.TREES):
            continue
        fact = TreeEnsemble(_forest(old.nodes[a]), _forest(node))
        numbers = {*_of_operands(old, a, context.by_old_node), *_of_operands(new, b, context.by_new_node)}
        has_other_classes = fact.old.classes != fact.new.classes
        for number in context.by_new_node.get(b, ()):
            change, sizes = context.changes[number], _OF_SIZE if has_other_classes else _OF_SIZE[:2]
            if change.kind == MODIFIED and all(setting.key in sizes for setting in change.settings):
                numbers.add(number)
        if has_other_classes:
            later = {b}
            for index in new.graph.forward_order():
                later.update([index] if later.intersection(new.nodes[index].inputs) else ())
            numbers.update(n for n, change in context.open_changes() if change.kind == RESHAPED and change.new in later)
        if numbers := numbers - context.claimed:
            context.claimed.update(numbers)
            yield Edit(fact, (context.new_places.of(b),), tuple(sorted(numbers)))


def _of_operands(side: Version, index: int, by_node: dict[int, list[int]]) -> list[int]:
    """Return the changes of the lists that an ensemble reads."""
    lists = (source for source in side.nodes[index].inputs if side.nodes[source].role in STATE_ROLES)
    return [number for source in lists for number in by_node.get(source, ())]


def _forest(node: Node) -> Forest:
    return Forest(*(int(node.attr(key) or 0) for key in _OF_SIZE[:3]))
