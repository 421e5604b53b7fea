"""Read an op on quantised weights as the float op that it stands for, with weights that say how they are stored.

DynamicQuantizeLSTM(x, int8 w, int8 r, …, scales)      becomes      LSTM(x, w stored as int8, r stored as int8, …)
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import onnx
from msgspec.structs import replace

from graphdiff.formats.onnx.call import Value
from graphdiff.formats.onnx.quantisation import INTEGER_OPS, PACKED, dequantised, numbers_text
from graphdiff.formats.onnx.reading import Reading
from graphdiff.formats.onnx.tensors import Tensor
from graphdiff.formats.onnx.views import View
from graphdiff.graph.ops import SCALES

_Form = tuple[Any, list[Value | None]]  # a node and its operands


def float_form(node: Any, domain: str, operands: list[Value | None], reading: Reading) -> _Form | None:
    """Return the float op and its operands, or None if the node is no such op or its weights are not stored."""
    if not domain:
        return _integer_product(node, operands) if node.op_type in INTEGER_OPS else None
    if domain != "com.microsoft" or not reading.file_details:
        return None
    if node.op_type == "DynamicQuantizeLSTM":
        return _lstm(node, operands)
    return _embedding(node, operands) if node.op_type == "GatherBlockQuantized" else None


def _integer_product(node: Any, operands: list[Value | None]) -> _Form:
    """Return a MatMulInteger's or a ConvInteger's product. A stored factor takes both zero points as scales."""
    zeros = "zero points " + " and ".join(map(numbers_text, [*operands[2:], None, None][:2]))
    factors = map(dequantised, operands[:2])
    scaled = [replace(own, scales=own.scales | {zeros}) if isinstance(own, Tensor) else own for own in factors]
    return _renamed(node, INTEGER_OPS[node.op_type], 2), scaled


def _lstm(node: Any, operands: list[Value | None]) -> _Form | None:
    """Return an LSTM. The quantised one stores both matrices transposed, and has their scales as its last operands."""
    matrices = [value for value in operands[1:3] if isinstance(value, Tensor) and len(value.shape) == 3]
    if len(matrices) != 2 or len(operands) != 12 or _has_data(operands[8:]):
        return None
    weights = []
    for matrix, numbers in zip(matrices, (operands[8:10], operands[10:12]), strict=True):
        is_per_row = numbers[0] and len(numbers[0].shape or ()) > 1
        weights.append(_with_scales(matrix, numbers, "along axis 1" if is_per_row else "").transposed((0, 2, 1)))
    return _renamed(node, "LSTM", 8), [operands[0], *weights, *operands[3:8]]


def _embedding(node: Any, operands: list[Value | None]) -> _Form | None:
    """Return a Gather. A table of bytes may hold several numbers in each."""
    given = {attribute.name: attribute.i for attribute in node.attribute}
    if len(operands) < 3 or not isinstance(table := operands[0], Tensor) or not operands[2] or _has_data(operands[2:]):
        return None
    if table.dtype == onnx.TensorProto.UINT8 and (bits := given.get("bits", 4)) != 8:
        if not (dtype := PACKED.get(bits)) or not table.shape:
            return None
        shape = *table.shape[:-1], table.shape[-1] * 8 // bits
        parts = tuple(replace(part, parameters=math.prod(shape)) for part in table.origin.parts)
        table = replace(table, shape=shape, dtype=dtype, origin=replace(table.origin, parts=parts))
    blocks = f"blocks of {given.get('block_size', 128)} along axis {given.get('quantize_axis', 1)}"
    table = replace(_with_scales(table, operands[2:], blocks), dtype=operands[2].dtype)
    gather = _renamed(node, "Gather", 2, without=given)
    gather.attribute.append(onnx.helper.make_attribute("axis", given.get("gather_axis", 0)))
    return gather, [table, operands[1]]


def _with_scales(weight: Tensor, numbers: Sequence[Value | None], granularity: str) -> Tensor:
    plain = dequantised(weight)
    assert isinstance(plain, Tensor)
    scales = frozenset([" ".join(map(numbers_text, numbers))])
    return replace(plain, scales=scales, settings={SCALES: granularity} if granularity else {})


def _has_data(operands: Sequence[Value | None]) -> bool:
    return any(isinstance(value, View) for value in operands)


def _renamed(node: Any, op: str, inputs: int, without: Collection[str] = ()) -> Any:
    plain = onnx.helper.make_node(op, node.input[:inputs], node.output)
    plain.attribute.extend(attribute for attribute in node.attribute if attribute.name not in without)
    return plain
