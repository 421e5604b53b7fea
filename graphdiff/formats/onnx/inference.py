"""Work out each result's type, and the values of those that follow from shapes and constants alone."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.interface import declared_shape
from graphdiff.formats.onnx.tensors import Tensor, computed
from graphdiff.graph.model import show_shape

_MOST_FOLDED = 1 << 22  # values in one result
_MOST_AS_DATA = 64  # an operand that decides a shape is short
_SAME_WEIGHT = frozenset(["Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast", "CastLike", "Expand"])
# Only cheap ops are run, so that no file can keep the reader busy.
_FOLDED = _SAME_WEIGHT | frozenset(
    """Gather GatherND GatherElements Concat Slice Split Add Sub Mul Div Mod Neg Abs Sqrt Pow Reciprocal Floor Ceil
    Min Max Clip Equal Less LessOrEqual Greater GreaterOrEqual Not And Or Xor Where ConstantOfShape Range Trilu
    Tile ReduceProd ReduceSum ReduceMax ReduceMin Cos Sin Exp Log ScatterND CumSum Pad MatMul""".split()  # noqa: SIM905
)
_LONGEST_PRODUCT = 8
_CUTS, _SMALL_WEIGHT = ("Gather", "Slice", "Concat"), 8192  # exporters store such a part of a small weight by itself


def type_of(given: Any) -> TensorType:
    """Return a value's declared type, with its shape only if every size is a number."""
    declared = declared_shape(given)
    sizes = tuple(size for size in declared or () if isinstance(size, int))
    return TensorType(sizes if sizes == declared else None, given.type.tensor_type.elem_type)


def result_types(node: Any, schema: Any, operands: Sequence[Value | None], imports: Any) -> list[TensorType]:
    given = [(name, value) for name, value in zip(node.input, operands, strict=True) if value]
    types = {name: onnx.helper.make_tensor_type_proto(value.dtype, value.shape) for name, value in given}
    data = {
        name: onnx.numpy_helper.from_array(value.values)
        for name, value in given
        if isinstance(value, Tensor) and value.values is not None and value.values.size <= _MOST_AS_DATA
    }
    found: Mapping[str, Any] = {}
    with contextlib.suppress(Exception):  # it raises many types; the ops are still compared without their shapes
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    return [type_of(onnx.ValueInfoProto(type=found[name])) if name in found else TensorType() for name in node.output]


def folded(node: Any, call: OnnxCall) -> list[Value] | None:
    """Return the results of an op on shapes, constants or weights, or None if the op has to stay in the graph."""
    if call.op in ("Shape", "Size") and (shape := call.first.shape) is not None:
        part = shape[call.attributes.get("start", 0) : call.attributes.get("end")]
        return [computed(np.array(part if call.op == "Shape" else math.prod(shape), np.int64))]
    given = [value for value in call.operands[: 1 if call.op == "CastLike" else None] if value]
    tensors = [value for value in given if isinstance(value, Tensor)]
    if call.op not in _FOLDED or len(tensors) < len(given) or any(result.shape is None for result in call.results):
        return None
    is_small = all(math.prod(result.shape or ()) <= _MOST_FOLDED for result in call.results)
    is_cheap = call.op != "MatMul" or (call.first.shape or (0,))[-1] <= _LONGEST_PRODUCT
    if all(tensor.is_fixed for tensor in tensors) and is_small and is_cheap and (results := _run(node, call)):
        return results
    weights = [tensor for tensor in tensors if not tensor.is_fixed]
    if call.op in _CUTS and weights and all(w.is_float and math.prod(w.shape) <= _SMALL_WEIGHT for w in weights):
        origin = ", ".join(weight.cut_from or show_shape(weight.shape) for weight in weights)
        return [replace(weights[0], shape=call.result.shape or (), values=None, cut_from=origin)]
    if call.op in _SAME_WEIGHT and not tensors[0].is_fixed and all(tensor.is_fixed for tensor in tensors[1:]):
        weight, (shape, dtype) = tensors[0], call.result
        keeps_values = (
            weight.values is not None and call.op != "Transpose" and math.prod(shape or ()) == weight.values.size
        )
        stored_as = weight.stored_as or (weight.dtype if dtype != weight.dtype else 0)
        return [
            replace(
                weight,
                shape=shape or (),
                dtype=dtype,
                values=weight.values.reshape(shape) if keeps_values else None,
                stored_as=stored_as,
            )
        ]
    return None


def _run(node: Any, call: OnnxCall) -> list[Value] | None:
    """Return the op's results from ONNX's reference implementation, or None if that fails."""
    from onnx.reference import ReferenceEvaluator

    if call.op == "CastLike":
        values = call.first.values if isinstance(call.first, Tensor) else None
        return [computed(np.asarray(values).astype(onnx.helper.tensor_dtype_to_np_dtype(call.result.dtype)))]
    feeds = {
        name: value.values for name, value in zip(node.input, call.operands, strict=True) if isinstance(value, Tensor)
    }
    try:
        with np.errstate(all="ignore"):
            return list(map(computed, ReferenceEvaluator(node, opsets={"": call.opset}).run(None, feeds)))
    except Exception:  # the op then stays, and is compared as it is
        return None
