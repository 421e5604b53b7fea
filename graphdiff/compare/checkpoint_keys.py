"""A graph's parameters and buffers as a checkpoint sees them."""

from graphdiff.compare.comparison import MODIFIED, RENAMED, Comparison
from graphdiff.compare.false_renames import following_families
from graphdiff.compare.scenario_results import Answer
from graphdiff.graph.model import STATE_ROLES, Graph, Node


def checkpoint_names(node: Node) -> list[str]:
    """Return the keys that a checkpoint saves this tensor under. A tied tensor has several."""
    if node.role not in STATE_ROLES or not node.name or node.attr("persistent") == "False":
        return []
    return [node.name, *filter(None, (node.attr("tied") or "").split(", "))]


def checkpoint_entries(graph: Graph) -> dict[str, int]:
    return {key: index for index, node in enumerate(graph.nodes) for key in checkpoint_names(node)}


def _is_safe_to_load(comparison: Comparison, a: int, b: int) -> bool:
    """Return True if the old values fit the new tensor, and are used in the same way."""
    old, new = comparison.old, comparison.new
    before, after = (
        {(node.op, node.attr("weight_transposed")) for node in map(side.nodes.__getitem__, side.consumers[index])}
        for side, index in ((old, a), (new, b))
    )
    is_alike = (
        not before
        or not after
        or not (before.isdisjoint(after) or following_families(old, a).isdisjoint(following_families(new, b)))
    )
    is_alike = is_alike or comparison.results.answer is not Answer.UNKNOWN
    return old.nodes[a].shape == new.nodes[b].shape and is_alike


def key_map(comparison: Comparison) -> dict[str, str]:
    """Return the new name of each checkpoint key that was renamed and is safe to load."""
    old, new = comparison.old, comparison.new
    renamed: dict[str, str] = {}
    for kind, a, b, *_ in comparison.changes:
        if kind in (RENAMED, MODIFIED) and _is_safe_to_load(comparison, a, b):
            before, after = checkpoint_names(old.nodes[a]), checkpoint_names(new.nodes[b])
            left, come = [key for key in before if key not in after], [key for key in after if key not in before]
            renamed.update(zip(left, come, strict=False))
    return renamed
