"""Tell an op's parameters and buffers from the data that flows through it."""

from collections.abc import Callable, Sequence

from graphdiff.graph.model import INPUT, PARAMETER, STATE_ROLES, Graph, Node
from graphdiff.graph.ops import EMBEDDING, LINEAR_MAPS


def is_float(dtype: str | None) -> bool:
    return (dtype or "").startswith(("float", "bfloat", "complex"))


def is_data(node: Node) -> bool:
    """Return True for a weight or a float input. Masks and positions take few values, and are no data."""
    return node.role == PARAMETER or (node.role == INPUT and is_float(node.attr("dtype")))


class Dependents:
    """Tells for each node whether a source flows into it: by default, whether it carries data. The list may grow."""

    def __init__(self, nodes: Sequence[Node], is_source: Callable[[Node], bool] = is_data) -> None:
        self._nodes, self._is_source = nodes, is_source
        self._found: list[bool] = []

    def __getitem__(self, index: int) -> bool:
        found, start = self._found, len(self._found)
        if index >= start:
            found += map(self._is_source, self._nodes[start:])
            for place in range(start, len(found)):
                found[place] = found[place] or any(found[source] for source in self._nodes[place].inputs)
        return found[index]


def state_of(graph: Graph, index: int) -> list[Node]:
    """Return the parameters and buffers that an op reads."""
    return [node for node in map(graph.nodes.__getitem__, graph.nodes[index].inputs) if node.role in STATE_ROLES]


def data_of(graph: Graph, index: int) -> list[int]:
    """Return the operands of an op that are neither parameters nor buffers."""
    return [source for source in graph.nodes[index].inputs if graph.nodes[source].role not in STATE_ROLES]


def weight_of(graph: Graph, index: int) -> Node | None:
    """Return the matrix or kernel that an op applies, or None."""
    matrices = [node for node in state_of(graph, index) if len(node.shape or ()) > 1]
    is_layer = graph.nodes[index].op in LINEAR_MAPS
    if is_layer and len(matrices) > 1 and matrices[0] is graph.nodes[graph.nodes[index].inputs[0]]:
        return matrices[1]  # the first is its input: learned queries, or in a dump one that needs a gradient
    is_look_up = graph.nodes[index].op == EMBEDDING  # its indices may be stored too
    return matrices[-1 if is_look_up else 0] if matrices else None
