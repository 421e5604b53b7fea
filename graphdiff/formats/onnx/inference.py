"""Work out each result's type, and the values of those that follow from shapes and constants alone."""

import contextlib
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import dropwhile
from typing import Any, TypeGuard

import numpy as np
import onnx
from msgspec.structs import replace

from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.interface import declared_shape
from graphdiff.formats.onnx.origins import MOST_FOLLOWED, cut_from
from graphdiff.formats.onnx.reading import Reading
from graphdiff.formats.onnx.tensors import Tensor, computed, dtype_name, may_hold_weights
from graphdiff.formats.onnx.views import View
from graphdiff.graph import ops
from graphdiff.graph.model import Shape, show_shape

_MOST_FOLDED = 1 << 22  # values in one result
_MOST_AS_DATA, _MOST_SIZES = 64, 8  # an operand that decides a shape is short
_SAME_WEIGHT = frozenset(["Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast", "CastLike", "Expand"])
# Only cheap ops are run, so that no file can keep the reader busy.
_FOLDED = _SAME_WEIGHT | frozenset(
    """Gather GatherND GatherElements Concat Slice Split Add Sub Mul Div Mod Neg Abs Sqrt Pow Reciprocal Floor Ceil
    Min Max Clip Equal Less LessOrEqual Greater GreaterOrEqual Not And Or Xor Where ConstantOfShape Range Trilu
    Tile ReduceProd ReduceSum ReduceMax ReduceMin Cos Sin Exp Log ScatterND CumSum Pad MatMul""".split()  # noqa: SIM905
)
_SIZED_BY_FLOATS = ("Range", "Resize", "Upsample", "OneHot")
_LONGEST_PRODUCT = 8
_CUTS = ("Gather", "Slice")


def type_of(given: Any) -> TensorType:
    """Return a value's declared type, with its shape only if every size is a number."""
    declared = declared_shape(given)
    sizes = tuple(size for size in declared or () if isinstance(size, int))
    return TensorType(sizes if sizes == declared else None, given.type.tensor_type.elem_type)


def operand_key(op: str, value: Value | None) -> Hashable:
    """Return all that `result_types` reads of an operand."""
    if not isinstance(value, Tensor):
        return value and (value.shape, value.dtype)
    return value.shape, value.dtype, value.values.tobytes() if _may_decide_shape(op, value) else None


def _may_decide_shape(op: str, value: Value) -> TypeGuard[Tensor]:
    """Return True for a short tensor with known values. Floats decide a shape only as a range's ends or as scales."""
    if not isinstance(value, Tensor) or value.values is None:
        return False
    return bool(value.values.size <= _MOST_AS_DATA) and (op in _SIZED_BY_FLOATS or value.values.dtype.kind != "f")


def result_types(node: Any, schema: Any, operands: Sequence[Value | None], imports: Any) -> list[TensorType]:
    given = [(name, value) for name, value in zip(node.input, operands, strict=True) if value]
    types = {name: onnx.helper.make_tensor_type_proto(value.dtype, value.shape) for name, value in given}
    data = {
        name: onnx.numpy_helper.from_array(value.values)
        for name, value in given
        if isinstance(value, Tensor) and _may_decide_shape(node.op_type, value)
    }
    found: Mapping[str, Any] = {}
    with contextlib.suppress(Exception):  # it raises many types; the ops are still compared without their shapes
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    return [type_of(onnx.ValueInfoProto(type=found[name])) if name in found else TensorType() for name in node.output]


def folded(node: Any, call: OnnxCall, reading: Reading) -> list[Value] | None:
    """Return the results of an op on shapes, constants or weights, or None if the op has to stay in the graph."""
    if call.op in ("Shape", "Size") and (shape := call.first.shape) is not None:
        part = shape[call.attributes.get("start", 0) : call.attributes.get("end")]
        return [computed(np.array(part if call.op == "Shape" else math.prod(shape), np.int64))]
    if call.op not in _FOLDED or isinstance(call.operand(0), View):
        return None
    given = [value for value in call.operands[: 1 if call.op == "CastLike" else None] if value]
    tensors = [value for value in given if isinstance(value, Tensor)]
    if len(tensors) < len(given) or any(result.shape is None for result in call.results):
        return None
    is_small = all(math.prod(result.shape or ()) <= _MOST_FOLDED for result in call.results)
    is_cheap = call.op != "MatMul" or (call.first.shape or (0,))[-1] <= _LONGEST_PRODUCT
    is_known = all(tensor.is_fixed for tensor in tensors)
    if is_known and call.op in ("Squeeze", "Unsqueeze") and reading.simplifies:  # onnx cannot run those of opset 11
        return [computed(tensors[0].values.reshape(call.result.shape), all(tensor.is_constant for tensor in tensors))]
    if is_known and is_small and is_cheap and (results := _run(node, call, tensors)):
        return results
    weights = [tensor for tensor in tensors if not tensor.is_fixed]
    is_cut = call.op == "Concat" or (call.op in _CUTS and all(tensor.is_fixed for tensor in tensors[1:]))
    are_weights = all(w.is_float or (reading.file_details and may_hold_weights(w.dtype)) for w in weights)
    if is_cut and is_small and weights and are_weights and all(math.prod(w.shape) <= MOST_FOLLOWED for w in weights):
        return _cut_weight(node, call, tensors, weights)
    if call.op in _SAME_WEIGHT and not tensors[0].is_fixed and all(tensor.is_fixed for tensor in tensors[1:]):
        return [_rearranged_weight(call, tensors[0])]
    return None


def _cut_weight(node: Any, call: OnnxCall, tensors: list[Tensor], weights: list[Tensor]) -> list[Value] | None:
    """Return a part or a join of small weights as a weight of its own, as exporters store it."""
    data = tensors if call.op == "Concat" else tensors[:1]

    def pick(arrays: list[Any]) -> Any:
        if call.op == "Concat":
            return np.concatenate(arrays, call.attributes["axis"])
        return _evaluate(node, call, [arrays[0], *(getattr(value, "values", None) for value in call.operands[1:])])[0]

    try:
        origin = cut_from([(t.origin.as_constant() if t.is_constant else t.origin, t.shape) for t in data], pick)
    except Exception:  # the reference implementation raises many types; the op then stays
        return None
    shapes = ", ".join(weight.cut_from or show_shape(weight.shape) for weight in weights)
    is_constant = all(weight.is_constant for weight in weights)
    cut = replace(weights[0], shape=call.result.shape or (), values=None, cut_from=shapes, origin=origin)
    return [replace(cut, is_constant=is_constant, is_external=any(weight.is_external for weight in weights))]


def _rearranged_weight(call: OnnxCall, weight: Tensor) -> Tensor:
    """Return a weight after a transpose, a reshape, an expansion or a cast."""
    shape, dtype = call.result.shape or (), call.result.dtype
    if call.op == "Transpose":
        return replace(weight.transposed(call.attributes.get("perm") or range(len(shape))[::-1]), values=None)
    keeps_values = weight.values is not None and math.prod(shape) == weight.values.size
    values, origin = weight.values.reshape(shape) if keeps_values else None, weight.origin.expanded(weight.shape, shape)
    stored_as = weight.stored_as or (weight.dtype if dtype != weight.dtype else 0)
    settings = dict(weight.settings)
    if dtype != weight.dtype and weight.stored_as and dtype_name(weight.dtype) not in ("float32", "float64"):
        settings[ops.CAST_THROUGH] = dtype_name(weight.dtype)
    own = tuple(dropwhile(lambda size: size == 1, weight.shape))
    if call.op == "Expand" and math.prod(shape) > MOST_FOLLOWED and own != shape[len(shape) - len(own) :]:
        settings["expanded from"] = show_shape(own)  # its origin shows that only for a short result
    return replace(
        weight, shape=shape, dtype=dtype, values=values, stored_as=stored_as, origin=origin, settings=settings
    )


def _run(node: Any, call: OnnxCall, tensors: list[Tensor]) -> list[Value] | None:
    """Return the results of an op on known values, or None if they cannot be worked out."""
    is_constant = all(tensor.is_constant for tensor in tensors)
    if call.op == "CastLike":
        return [
            computed(tensors[0].values.astype(onnx.helper.tensor_dtype_to_np_dtype(call.result.dtype)), is_constant)
        ]
    try:
        results = _evaluate(node, call, [getattr(value, "values", None) for value in call.operands])
    except Exception:  # the op then stays, and is compared as it is
        return None
    return [computed(values, is_constant) for values in results]


def _evaluate(node: Any, call: OnnxCall, operands: list[Any]) -> Any:
    names = tuple(f"operand {place}" if name else "" for place, name in enumerate(node.input))
    attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
    evaluator = _evaluator(node.op_type, call.opset, names, len(node.output), attributes)
    are_sizes = all(v is not None and v.size <= _MOST_SIZES and v.dtype.kind == "i" for v in operands)
    if are_sizes and math.prod(call.result.shape or ()) <= _MOST_AS_DATA:
        return _evaluate_on_sizes(evaluator, *((values.dtype, values.shape, values.tobytes()) for values in operands))
    with np.errstate(all="ignore"):
        return evaluator.run(None, {name: values for name, values in zip(names, operands, strict=True) if name})


@lru_cache(maxsize=64)
def _evaluate_on_sizes(evaluator: Any, *operands: tuple[Any, Shape, bytes]) -> Any:
    """Run an op on a few whole numbers. Each layer repeats the same arithmetic on its shapes."""
    arrays = (np.frombuffer(data, dtype).reshape(shape) for dtype, shape, data in operands)
    with np.errstate(all="ignore"):
        return evaluator.run(None, {f"operand {place}": values for place, values in enumerate(arrays)})


@lru_cache(maxsize=256)
def _evaluator(op: str, opset: int, inputs: tuple[str, ...], outputs: int, attributes: tuple[bytes, ...]) -> Any:
    from onnx.reference import ReferenceEvaluator

    node = onnx.helper.make_node(op, inputs, [f"result {place}" for place in range(outputs)])
    node.attribute.extend(map(onnx.AttributeProto.FromString, attributes))
    return ReferenceEvaluator(node, opsets={"": opset})
