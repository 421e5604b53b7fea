"""One node of an ONNX graph, with what is known of its operands and results."""

from typing import Any, NamedTuple

from msgspec import Struct

from graphdiff.formats.onnx.tensors import Tensor
from graphdiff.formats.onnx.views import View
from graphdiff.graph.model import Shape

Value = Tensor | View


class TensorType(NamedTuple):
    shape: Shape | None = None
    dtype: int = 0


class OnnxCall(Struct, eq=False):
    op: str  # with its domain in front, unless that is the standard one
    opset: int
    operands: list[Value | None]
    slots: list[str]  # the operands' names in the op's schema
    attributes: dict[str, Any]  # with the defaults of its opset
    results: list[TensorType]
    like: "OnnxCall | None" = None  # the first call of this op with these attributes, on operands of these types

    @property
    def result(self) -> TensorType:
        return self.results[0]

    @property
    def first(self) -> Value:
        assert self.operands[0] is not None
        return self.operands[0]

    def operand(self, place: int) -> Value | None:
        return self.operands[place] if place < len(self.operands) else None

    def setting(self, name: str) -> Any:
        """Return a value that is an attribute in one opset and an operand in another, or None if it is not fixed."""
        value = self.operand(self.slots.index(name)) if name in self.slots else None
        if isinstance(value, Tensor) and value.values is not None:
            return value.values.tolist()
        return self.attributes.get(name)

    def axis(self, axis: int) -> int:
        """Return an axis of the first operand counted from the front, if its rank is known."""
        return axis % len(self.first.shape) if self.first.shape else axis
