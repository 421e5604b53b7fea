"""Read quantisation as a property of a weight or a result, and not as ops of its own."""

import math
from collections.abc import Set
from typing import Any

import onnx
from msgspec.structs import replace

from graphdiff.formats.onnx.builder import NodeBuilder
from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.summaries import exact_text
from graphdiff.formats.onnx.tensors import Tensor, dtype_name
from graphdiff.formats.onnx.views import View
from graphdiff.graph.model import Graph, Node
from graphdiff.graph.ops import FROM_ZERO, QUANTIZED, SCALES
from graphdiff.graph.stored_values import StoredValues

SCALE = onnx.TensorProto.UNDEFINED  # the type that stands for the scale of a quantisation, or a product of such
INTEGER_OPS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_LOWEST = {"int8": -128, "int16": -32768}
_FLOAT = onnx.TensorProto.FLOAT
PACKED = {2: getattr(onnx.TensorProto, "UINT2", None), 4: onnx.TensorProto.UINT4, 8: onnx.TensorProto.UINT8}
_STEPS = frozenset(["Mul", "Reshape", "Cast", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"])
_DEQUANTISED = "dequantised with"


def dequantised(value: Value | None) -> Value | None:
    if not isinstance(value, Tensor):
        return value and replace(value, dtype=_FLOAT)
    stored_as = value.stored_as or value.dtype
    return replace(value, dtype=_FLOAT, values=None, is_computed=False, is_constant=False, stored_as=stored_as)


def unpack_weight(call: OnnxCall) -> None:
    """Turn a MatMulNBits, whose weight is packed into bytes, into the Gemm that it computes."""
    if call.op != "com.microsoft.MatMulNBits":
        return
    packed, settings = call.operand(1), {"bits": 4} | call.attributes
    dtype = PACKED.get(settings["bits"])
    if not isinstance(packed, Tensor) or not dtype:
        return
    has_sizes = all(isinstance(settings.get(name), int) for name in ("N", "K"))
    if not has_sizes or any(isinstance(value, View) for value in call.operands[2:5]):
        return
    shape = settings.pop("N"), settings.pop("K")
    parts = tuple(replace(part, parameters=math.prod(shape)) for part in packed.origin.parts)
    scales = " ".join(map(numbers_text, call.operands[2:5]))
    weight = replace(
        packed, shape=shape, dtype=call.first.dtype, values=None, stored_as=dtype, is_constant=False,
        origin=replace(packed.origin, parts=parts), scales=frozenset([scales]),
        settings={SCALES: f"blocks of {settings.pop('block_size', 0)}"},
    )  # fmt: skip
    call.op, call.operands, call.slots = "Gemm", [call.first, weight, call.operand(5)], ["A", "B", "C"]
    call.attributes = {name: value for name, value in settings.items() if value and name != "bits"} | {"transB": 1}
    call.results = [TensorType(call.first.shape and (*call.first.shape[:-1], shape[0]), call.first.dtype)]


def without_quantising(builder: NodeBuilder, call: OnnxCall) -> list[Value | None] | None:
    """Return the results of a call that only quantises or dequantises, and None for any other."""
    if call.op not in _STEPS:
        return None
    data = [value for value in call.operands if isinstance(value, View)]
    tensors = [value for value in call.operands if isinstance(value, Tensor)]
    if call.op == "Mul" and len(data) == 1 and data[0].source in builder.unscaled:
        builder.unscaled.remove(data[0].source)
        builder.nodes[data[0].source].add_details(of_file=None)
        _add_scales(builder.nodes[data[0].source], _factors(tensors))
        return [data[0]]
    if call.op in ("Mul", "Reshape", "Cast") and any(tensor.dtype == SCALE for tensor in tensors):
        scales = _factors(tensors if call.op == "Mul" else tensors[:1])
        if not data:
            return [Tensor((), SCALE, scales=scales)]
        builder.nodes[data[0].source].add_file_settings({"scaled again by": ", ".join(sorted(scales))})
        return [data[0]]
    if call.op in ("QuantizeLinear", "DequantizeLinear") and _is_constant(call.first):
        return [replace(tensors[0], scales=tensors[0].scales | {_scale_text(call)})]
    if call.op == "DynamicQuantizeLinear":
        return [call.first, Tensor((), SCALE, scales=frozenset(["computed"])), Tensor((), onnx.TensorProto.UINT8)]
    if call.op == "DequantizeLinear":
        return [_dequantise(builder, call)]
    return [_quantise(builder, call)] if call.op == "QuantizeLinear" else None


def _dequantise(builder: NodeBuilder, call: OnnxCall) -> Value | None:
    """Return a DequantizeLinear's operand, with the call's numbers recorded on it."""
    plain, numbers = dequantised(call.first), _scale_text(call)
    if isinstance(plain, Tensor):
        return replace(plain, values=_real_values(call), scales=plain.scales | {numbers}, settings=_granularity(call))
    assert plain is not None
    node = builder.nodes[plain.source]
    if _was_quantised(builder, plain.source):
        _add_scales(node, {numbers})
    else:  # no calibration chose these numbers, since the graph did not quantise this value itself
        known = filter(None, node.file_settings.get(_DEQUANTISED, "").split("; "))
        node.add_file_settings({_DEQUANTISED: "; ".join(sorted({*known, numbers}))})
    return plain


def _was_quantised(builder: NodeBuilder, index: int) -> bool:
    """Return True if these whole numbers come from a quantised result or weight, whose scales were calibrated."""
    while not (node := builder.nodes[index]).details.quantized and node.inputs:
        operands = (builder.nodes[source].stored for source in node.inputs)
        if any(stored and (stored.scales or stored.is_layer_weight) for stored in operands):
            return True
        index = node.inputs[0]
    return bool(node.details.quantized)


def _quantise(builder: NodeBuilder, call: OnnxCall) -> Value:
    """Return a QuantizeLinear's operand, with the call's type and numbers recorded on it."""
    zero = call.operand(2)
    dtype = zero.dtype if zero else call.attributes.get("output_dtype") or onnx.TensorProto.UINT8
    if isinstance(call.first, Tensor):
        return replace(call.first, dtype=dtype, scales=call.first.scales | {_scale_text(call)})
    name, node = dtype_name(dtype), builder.nodes[call.first.source]
    lowest = 0 if name.startswith("u") else _LOWEST.get(name)
    is_from_zero = isinstance(zero, Tensor) and zero.values is not None and bool((zero.values == lowest).all())
    if is_from_zero or not node.details.quantized:
        node.add_details(quantized=name + (FROM_ZERO if is_from_zero else ""))
    _add_scales(node, {_scale_text(call)})
    return call.first


def await_scale(builder: NodeBuilder, index: int) -> None:
    """Mark a product of whole numbers as unscaled, until the multiplication that scales it is read."""
    builder.unscaled.add(index)
    builder.nodes[index].add_file_settings({"result": "unscaled whole numbers"})


def _scale_text(call: OnnxCall) -> str:
    return f"scale {numbers_text(call.operand(1))}, zero point {numbers_text(call.operand(2))}"


def numbers_text(value: Value | None) -> str:
    """Return a text that differs if a scale or a zero point does, as far as its values can be read."""
    if not isinstance(value, Tensor):
        return "computed" if value else "0"
    if value.values is not None:
        return exact_text(value.values)
    summary, _ = value.origin.summary()
    if summary:
        return f"({summary.preview}) {summary.checksum:08x}"
    return "unread" if value.origin.parts else "computed"


def _factors(tensors: list[Tensor]) -> frozenset[str]:
    """Return the scales whose product these tensors are."""
    return frozenset(scale for t in tensors for scale in (t.scales if t.dtype == SCALE else [numbers_text(t)]))


def _granularity(call: OnnxCall) -> dict[str, str]:
    """Return the setting that says which values of a weight share a scale, unless all do."""
    scale, axis = call.operand(1), call.axis(call.attributes.get("axis", 1))
    if size := call.attributes.get("block_size"):
        return {SCALES: f"blocks of {size} along axis {axis}"}
    return {SCALES: f"along axis {axis}"} if scale and math.prod(scale.shape or ()) > 1 else {}


def _add_scales(node: Node, scales: Set[str]) -> None:
    stored = node.stored or StoredValues()
    node.stored = stored._replace(scales=stored.scales | scales)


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
