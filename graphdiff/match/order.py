"""Two ways to lay a graph's ops out in a row. Parameters travel with the ops that use them."""

from zlib import crc32

from graphdiff.graph.model import OUTPUT, post_order
from graphdiff.match.cost import Side

_LOOK_BACK = 4  # levels of inputs that tell parallel branches apart


def in_file_order(side: Side) -> list[int]:
    """Return the ops with branches in operand order, which an edit elsewhere does not disturb."""
    return [index for index in side.graph.forward_order() if not side.is_leaf[index]]


def by_structure(side: Side) -> list[int]:
    """Return the ops with the deepest branch first, then by what it holds. Swapping operands does not change that."""
    count, inputs = len(side.nodes), side.inputs
    depth = [0] * count
    for index in side.graph.forward_order():
        depth[index] = 1 + max((depth[source] for source in inputs[index]), default=0)
    # Not the label codes: they depend on which graph was met first.
    own = [crc32(f"{node.op}{node.name}{node.shape}".encode(errors="replace")) for node in side.nodes]
    hashes = own
    for _ in range(_LOOK_BACK):
        hash_of = hashes.__getitem__
        hashes = [hash((label, sum(map(hash_of, sources)))) for label, sources in zip(own, inputs, strict=True)]

    def rank(index: int) -> tuple[int, int]:
        return -depth[index], hashes[index]

    outputs = side.graph.having(OUTPUT)
    sinks = [index for index in range(count) if not side.consumers[index]]
    roots = [*sorted(outputs, key=rank), *sorted(sinks, key=rank), *sorted(range(count), key=rank)]
    order = post_order(roots, lambda index: sorted(inputs[index], key=rank), count)
    return [index for index in order if not side.is_leaf[index]]
