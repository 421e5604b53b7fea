"""Read quantisation as a property of a weight or a result, and not as ops of its own."""

from dataclasses import replace
from typing import Any

import onnx

from graphdiff.formats.onnx.builder import NodeBuilder
from graphdiff.formats.onnx.call import OnnxCall, Value
from graphdiff.formats.onnx.tensors import Tensor, dtype_name
from graphdiff.formats.onnx.views import View
from graphdiff.graph.model import Graph
from graphdiff.graph.ops import FROM_ZERO, QUANTIZED

SCALE = onnx.TensorProto.UNDEFINED  # the type that stands for the scale of a quantisation, or a product of such
INTEGER_OPS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_LOWEST = {"int8": -128, "int16": -32768}
_FLOAT = onnx.TensorProto.FLOAT


def dequantised(value: Value | None) -> Value | None:
    if isinstance(value, Tensor):
        return replace(value, dtype=_FLOAT, values=None, is_computed=False, stored_as=value.stored_as or value.dtype)
    return value and value._replace(dtype=_FLOAT)


def without_quantising(builder: NodeBuilder, call: OnnxCall) -> list[Value | None] | None:
    """Return the results of a call that only quantises or dequantises, and None for any other."""
    data = [value for value in call.operands if isinstance(value, View)]
    if call.op == "Mul" and data and data[0].source in builder.unscaled:
        builder.unscaled.remove(data[0].source)
        return [data[0]]
    if call.op in ("Mul", "Reshape", "Cast") and any(isinstance(v, Tensor) and v.dtype == SCALE for v in call.operands):
        return [data[0] if data else Tensor((), SCALE)]
    if call.op in ("QuantizeLinear", "DequantizeLinear") and _is_constant(call.first):
        return [call.first]
    if call.op == "DequantizeLinear":
        plain = dequantised(call.first)
        return [replace(plain, values=_real_values(call)) if isinstance(plain, Tensor) else plain]
    if call.op == "DynamicQuantizeLinear":
        return [call.first, Tensor((), SCALE), Tensor((), onnx.TensorProto.UINT8)]
    if call.op != "QuantizeLinear":
        return None
    zero = call.operand(2)
    dtype = zero.dtype if zero else call.attributes.get("output_dtype") or onnx.TensorProto.UINT8
    if isinstance(call.first, Tensor):
        return [replace(call.first, dtype=dtype)]
    lowest = (
        _LOWEST.get(dtype_name(dtype), 0) if dtype_name(dtype).startswith("u") or dtype_name(dtype) in _LOWEST else None
    )
    values = zero.values if isinstance(zero, Tensor) else None
    node = builder.nodes[call.first.source]
    is_from_zero = values is not None and bool((values == lowest).all())
    if is_from_zero or not node.details.quantized:
        node.add_details(quantized=dtype_name(dtype) + (FROM_ZERO if is_from_zero else ""))
    return [call.first]


def _is_constant(value: Value) -> bool:
    return isinstance(value, Tensor) and value.is_float and value.is_fixed and "float8" not in dtype_name(value.dtype)


def _real_values(call: OnnxCall) -> Any:
    """Return the numbers that a small quantised tensor stands for. Quantisers also round constants such as eps."""
    stored, scale, zero = (value.values if isinstance(value, Tensor) else None for value in map(call.operand, range(3)))
    if stored is None or scale is None or scale.size != 1 or stored.dtype.kind not in "iu":
        return None
    return ((stored.astype("float64") - (0 if zero is None else zero.item())) * scale.item()).astype("float32")


def with_quantised_settings(graph: Graph) -> Graph:
    """Make each result's quantisation a setting. This comes last, since a setting would defeat the patterns."""
    for node in graph.nodes:
        if dtype := node.details.quantized:
            node.attrs = {QUANTIZED: dtype, **(node.attrs or {})}
            node.add_details(quantized="")
    return graph
