"""What a model costs for its recorded input, counted from the graph alone."""

from collections.abc import Iterable
from typing import NamedTuple

from graphdiff.graph import dtypes, ops
from graphdiff.graph.idioms import idioms_of
from graphdiff.graph.idioms.attention import kv_cache_values
from graphdiff.graph.model import OP, PARAMETER, Graph, Node
from graphdiff.graph.multiply_adds import Shapes

_LONGEST_SHAPE, _LARGEST = 64, 10**30  # only a damaged file has more, and a float could not hold its costs


class Cost(NamedTuple):
    flops: int = 0  # twice the multiply-adds of matrix products, convolutions and attention
    activation_bytes: int = 0  # of every result that is no view of another
    parameter_bytes: int = 0


class Costs(NamedTuple):
    total: Cost
    by_node: list[Cost]
    uncounted: tuple[str, ...]  # the ops whose FLOPs are not known, and so are not in the total
    kv_cache_bytes: int  # for each token


FREE = Cost()


def shows_costs(graph: Graph) -> bool:
    """Return True if the graph has the dtypes and the shapes of results that costs are counted from."""
    return graph.shows.ops and graph.shows.inputs and not graph.shows.only_gradient_paths and not graph.shows.omissions


def costs_of(graph: Graph) -> Costs | None:
    if not shows_costs(graph) or any(_is_absurd(node) for node in graph.nodes):
        return None
    by_node, uncounted, node_dtypes = [], [], dtypes.dtypes_of(graph)
    for node, dtype in zip(graph.nodes, node_dtypes, strict=True):
        if node.role != OP:
            by_node.append(Cost(parameter_bytes=dtype.bytes_of(node.parameters)) if node.role == PARAMETER else FREE)
            continue
        if (count := _multiply_adds(graph, node)) is None:
            uncounted.append(node.op or "")
        by_node.append(Cost(2 * (count or 0), 0 if _is_view(graph, node) else dtype.bytes_of(node.elements)))
    return Costs(summed(by_node), by_node, tuple(dict.fromkeys(uncounted)), _kv_cache_bytes(graph, node_dtypes))


def summed(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def _kv_cache_bytes(graph: Graph, node_dtypes: list[dtypes.Dtype]) -> int:
    """Return the bytes that the keys and values of all causal attentions take for one token of one sample."""
    return sum(node_dtypes[index].bytes_of(values) for index, values in kv_cache_values(idioms_of(graph)))


def _is_absurd(node: Node) -> bool:
    return len(node.shape or ()) > _LONGEST_SHAPE or node.elements > _LARGEST


def _multiply_adds(graph: Graph, node: Node) -> int | None:
    """Return an op's multiply-adds, or None if they are not known."""
    if node.details.of_file and node.details.of_file.is_in_branch:  # the `if` makes the total a lower bound
        return 0
    if not (formula := ops.MULTIPLY_ADDS.get(node.op or "")):
        return 0 if ops.has_no_products(node.op or "") else None
    operands = [shape for source in node.inputs if (shape := graph.nodes[source].shape) is not None]
    if len(operands) < len(node.inputs):
        return None
    try:
        count = formula(Shapes(operands, node.shape, {**(node.attrs or {}), **node.file_settings}))
    except (LookupError, ValueError):
        return None
    return count if count is None or count <= _LARGEST else None


def _is_view(graph: Graph, node: Node) -> bool:
    """Return True if the op's result takes no memory of its own."""
    if node.op == ops.ITEM and node.inputs:
        node = graph.nodes[node.inputs[0]]
    if ops.is_dropout(node.op):
        return graph.facts.mode != "train"
    if node.op == ops.SLICE:
        return not any(graph.nodes[source].shape for source in node.inputs[1:])  # picking by many indices copies
    return node.op in ops.VIEWS or node.op in ops.SCATTERS
