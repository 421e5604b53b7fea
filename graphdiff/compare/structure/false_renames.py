"""Undo pairs of unrelated tensors that the cheapest matching made, since they are no rename."""

from graphdiff.compare.comparison import Comparison, Version
from graphdiff.graph.model import STATE_ROLES
from graphdiff.graph.names import stem
from graphdiff.graph.operands import weight_of
from graphdiff.graph.ops import PASS_THROUGH, family

_MOST_VISITED = 32


def without_false_renames(comparison: Comparison) -> Comparison | None:
    """Return the comparison with the renamed tensors unpaired that are unrelated, or None if there are none."""
    old, new = comparison.old, comparison.new
    renamed = [
        (a, b)
        for a, b in enumerate(old.partner)
        if b >= 0 and old.nodes[a].role in STATE_ROLES and old.nodes[a].name and new.nodes[b].name
        if old.nodes[a].name != new.nodes[b].name
    ]
    unrelated = [pair for pair in renamed if comparison.shares_little or _is_used_differently(comparison, *pair)]
    if not unrelated:
        return None
    forward, backward = list(old.partner), list(new.partner)
    for a, b in unrelated:
        forward[a] = backward[b] = -1
    return comparison.with_partners(forward, backward)


def _is_used_differently(comparison: Comparison, a: int, b: int) -> bool:
    """Return True if other kinds of op follow the tensor's layer. A matrix must have another shape as well."""
    old, new = comparison.old, comparison.new
    x, y = old.nodes[a], new.nodes[b]
    if not comparison.shows.modules or stem(x.name or "") == stem(y.name or ""):
        return False
    has_matrix = any(weight_of(new.graph, layer) for layer in new.consumers[b])
    before, after = following_families(old, a), following_families(new, b)
    return not (has_matrix and x.shape == y.shape) and bool(before and after) and before.isdisjoint(after)


def following_families(version: Version, tensor: int) -> set[str | None]:
    """Return the families of the first ops after a tensor's layer that do more than pass values on."""
    todo = [user for layer in version.consumers[tensor][:_MOST_VISITED] for user in version.consumers[layer]]
    for index in todo:
        todo += (
            version.consumers[index] if version.nodes[index].op in PASS_THROUGH and len(todo) < _MOST_VISITED else []
        )
    return {family(op) for index in todo if (op := version.nodes[index].op) not in PASS_THROUGH}
