"""Tell whether an operand of a join is a skip connection, and what it goes around."""

from graphdiff.graph.model import Graph
from graphdiff.graph.operands import data_of, weight_of
from graphdiff.graph.ops import ADD

_LONGEST_SKIP = 2_000  # nodes that are searched to name what a skip goes around
_LONGEST_SHORTCUT = 4  # ops, such as a pool, a conv and a norm


def skipped_layers(graph: Graph, join: int) -> list[int]:
    """Return the layers of `f` if this op is a plain `x + f(x)`, and else none."""
    operands = sorted(set(data_of(graph, join)))
    if graph.nodes[join].op != ADD or len(operands) != 2:
        return []
    return [index for index in between(graph, *operands) if weight_of(graph, index)]


def skips_to(graph: Graph, source: int, join: int) -> bool:
    """Return True if this operand of a join is a skip connection, so that another operand was computed from it.

    The skip may pass through one layer and a few other ops of its own, as a projection shortcut does.
    """
    others = [other for other in data_of(graph, join) if other != source]
    starts, layers = [source], 0
    while len(starts) <= _LONGEST_SHORTCUT and len(sources := data_of(graph, starts[-1])) == 1:
        layers += bool(weight_of(graph, starts[-1]))
        if layers > 1:
            break
        starts.append(sources[0])
    for steps, start in enumerate(starts):
        for other in others:
            path = between(graph, start, other)
            is_far = other - start > _LONGEST_SKIP
            if is_far or (path and (not steps or sum(bool(weight_of(graph, index)) for index in path) > 1)):
                return True
    return False


def between(graph: Graph, start: int, end: int) -> list[int]:
    """Return the nodes on the paths from `start` to `end`, without `start`."""
    reached, below = {start}, range(start + 1, min(end, start + _LONGEST_SKIP) + 1)
    for index in below:
        if not reached.isdisjoint(graph.nodes[index].inputs):
            reached.add(index)
    needed = {end}
    for index in reversed(below):
        if index in needed:
            needed.update(graph.nodes[index].inputs)
    return sorted((needed & reached) - {start})
