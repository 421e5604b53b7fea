"""Tell an op's parameters and buffers from the data that flows through it."""

from graphdiff.graph.model import STATE_ROLES, Graph, Node
from graphdiff.graph.ops import EMBEDDING


def state_of(graph: Graph, index: int) -> list[Node]:
    """Return the parameters and buffers that an op reads."""
    return [node for node in map(graph.nodes.__getitem__, graph.nodes[index].inputs) if node.role in STATE_ROLES]


def data_of(graph: Graph, index: int) -> list[int]:
    """Return the operands of an op that are neither parameters nor buffers."""
    return [source for source in graph.nodes[index].inputs if graph.nodes[source].role not in STATE_ROLES]


def weight_of(graph: Graph, index: int) -> Node | None:
    """Return the first matrix or kernel that an op reads, or None."""
    matrices = [node for node in state_of(graph, index) if len(node.shape or ()) > 1]
    is_look_up = graph.nodes[index].op == EMBEDDING  # its indices may be stored too
    return matrices[-1 if is_look_up else 0] if matrices else None
