"""The edges that only one of two versions has."""

from collections import Counter
from collections.abc import Iterator

from graphdiff.compare.comparison import Version
from graphdiff.graph.model import Node


def unmatched_edges(own: Version, other: Version) -> Iterator[tuple[Node, Node, int]]:
    """Yield the source, the target and the operand's position of each edge that `own` has and `other` lacks."""
    for node, partner in zip(own.nodes, own.partner, strict=True):
        expected = [own.partner[source] for source in node.inputs]
        actual = other.nodes[partner].inputs if partner >= 0 else []
        if expected != actual:
            unused = Counter(actual)
            for slot, source in enumerate(node.inputs):
                unused[expected[slot]] -= 1
                if unused[expected[slot]] < 0:
                    yield own.nodes[source], node, slot
