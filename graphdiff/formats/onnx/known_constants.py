"""Work out each constant once. Half of an export's nodes are arithmetic on sizes, which every layer repeats."""

from collections.abc import Hashable, Sequence

from graphdiff.formats.onnx.call import Value
from graphdiff.formats.onnx.call_reader import PlainNode
from graphdiff.formats.onnx.functions import own_opset
from graphdiff.formats.onnx.size_limits import Dependence, SizeLimits
from graphdiff.formats.onnx.tensor_reader import WEIGHT_NAME
from graphdiff.formats.onnx.tensors import Tensor
from graphdiff.formats.onnx.views import View


class KnownConstants:
    """Equal constants are one object, so an op on them is recognised by the identity of its operands."""

    def __init__(self, limits: SizeLimits | None) -> None:
        self._limits = limits
        self._known: dict[Hashable, tuple[Tensor, Dependence | None]] = {}

    def key(self, node: PlainNode, operands: Sequence[Value | None]) -> Hashable:
        """Return all that decides the node's result, or None if that is no constant or depends on the node's names."""
        given: Sequence[object] = operands
        if node.op_type == "Shape" and operands and isinstance(operands[0], View):
            given = [operands[0].shape]
        else:
            for value in operands:
                if not isinstance(value, Tensor) or not value.is_constant:
                    return None
        if node.domain or node.written is None or len(node.output) != 1 or (node.metadata_props and own_opset(node)):
            return None
        if node.op_type == "Identity" or (not operands and WEIGHT_NAME.fullmatch(node.output[0])):
            return None
        return node.op_type, node.written, *given, self._limits.state_of(node) if self._limits and operands else None

    def recalled(self, key: Hashable, node: PlainNode) -> Tensor | None:
        """Return the result of an earlier node with this key, or None if there was none."""
        if not (known := self._known.get(key)):
            return None
        if self._limits:
            self._limits.set_dependence(node.output[0], known[1])
        return known[0]

    def remember(self, key: Hashable, node: PlainNode, result: Value | None) -> None:
        if isinstance(result, Tensor) and result.is_constant:
            self._known[key] = result, self._limits.dependence_of(node.output[0]) if self._limits else None
