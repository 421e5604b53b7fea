"""Count each stored weight once, however the graph shares, cuts or expands it."""

from collections import Counter
from collections.abc import Hashable, Iterable

from graphdiff.formats.onnx.origins import StoredTensor
from graphdiff.formats.onnx.tensors import Tensor
from graphdiff.graph.model import PARAMETER, Node
from graphdiff.graph.names import parent


def count_parameters(uses: Iterable[tuple[Node, Tensor]]) -> None:
    """Tell each node how many parameters it adds. `uses` are the tensors' nodes in forward order."""
    counted: set[Hashable] = set()
    by_name: dict[Hashable, Node] = {}
    times_read = Counter[tuple[StoredTensor, str]]()
    for node, tensor in uses:
        if node.role != PARAMETER:
            continue
        # A layer that is called again, or in another branch, may get its own copy of a weight from the exporter.
        first = by_name.setdefault((node.name, node.shape), node) if node.name else node
        count = 0
        if not (tensor.is_constant or _is_copy(node, first)):
            for part in tensor.origin.parts:
                copy = 0
                # Exporters merge untrained weights, which hold one value throughout, although they are not tied.
                if (part, 0) in counted and part.is_uniform:
                    copy = times_read[part, tensor.origin.cut]
                times_read[part, tensor.origin.cut] += 1
                if (part, copy) not in counted:
                    counted.add((part, copy))
                    count += part.parameters // _repeats(part)
        if count != node.elements:
            node.add_file_details(parameters=count)


def _is_copy(node: Node, first: Node) -> bool:
    """Return True if a weight with the name and shape of an earlier one has its values too, quantised or not."""
    if node is first or not node.stored or not first.stored:
        return False
    if node.stored.is_layer_weight and (node.stored.scales or first.stored.scales):
        if node.stored.layout != first.stored.layout or node.attr("dtype") != first.attr("dtype"):
            return True
    summary = node.stored.summary
    may_be_merged = summary and summary.is_uniform and not parent(node.name or "")  # no layer's name tells
    return summary is not None and summary == first.stored.summary and not may_be_merged


def _repeats(part: StoredTensor) -> int:
    """Return how often an exporter has repeated a weight along its first axis, as it does with a class token."""
    values = part.values
    is_repeated = values is not None and values.ndim == 3 and not part.is_uniform and (values == values[:1]).all()
    return len(values) if is_repeated else 1
