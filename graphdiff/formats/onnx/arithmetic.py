"""Arithmetic in one form: numbers become settings, and a norm that an older opset spells out becomes one op."""

import math
from functools import lru_cache

from msgspec.structs import replace

from graphdiff.formats.onnx import layers
from graphdiff.formats.onnx.builder import NodeBuilder
from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.settings import op_name
from graphdiff.formats.onnx.summaries import text
from graphdiff.formats.onnx.tensors import Tensor
from graphdiff.formats.onnx.views import View
from graphdiff.graph import ops, tolerances
from graphdiff.graph.idioms import norm

BINARY = frozenset(
    ["Add", "Sub", "Mul", "Div", "Pow", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min"]
)
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}
_LIMITS = {"maximum": "min", "minimum": "max"}
_REVERSED = {"sub": "rsub", "div": "rdiv", "pow": "rpow", "gt": "lt", "lt": "gt", "ge": "le", "le": "ge"}


def binary(builder: NodeBuilder, call: OnnxCall, left: Value, right: Value) -> View:
    """Return the result of an op on two operands, with a plain number as a setting."""
    name = op_name(call.op)
    if isinstance(left, Tensor) and isinstance(right, View) and (name in (ops.ADD, ops.MUL) or left.number is not None):
        left, right, name = right, left, _REVERSED.get(name, name)
    if name in (ops.ADD, ops.MUL) and (layer := layers.absorbed_into_layer(builder, call, left, right)):
        return layer
    if isinstance(left, View) and isinstance(right, Tensor) and right.number is not None:
        if right.number == _NEUTRAL.get(name) and left.shape == call.result.shape:
            return left
        if name in _LIMITS:
            return clamped(builder, left, {_LIMITS[name]: text(right.number)}, call.result)
        key = "exponent" if name == ops.POW else "constant"
        view = builder.op(name, [left], call.result, {key: text(right.number)})
        return builder.with_exact_numbers(view, {key: right.number})
    if isinstance(right, Tensor):
        right = _without_leading_ones(right) if len(left.shape or ()) >= len(right.shape) else right
    if isinstance(left, View) and isinstance(right, View):
        rank = len(call.result.shape or ())
        for data, scale in {ops.DIV: [(left, right)], ops.MUL: [(left, right), (right, left)]}.get(name, []):
            found = norm.as_one_op(builder.walker, builder.index(data), builder.index(scale), name == ops.MUL, rank)
            if found:
                return builder.op(found.op, [found.source], call.result, {"eps": found.eps})
    return builder.op(name, [left, right], call.result)


def clamped(builder: NodeBuilder, data: Value, limits: dict[str, str], result: TensorType) -> View:
    """Return a clamp. One exporter clips where another takes a maximum and then a minimum, so those are merged."""
    below = builder.producer(data, ops.CLAMP)
    if below and isinstance(data, View) and limits.keys() == {"max"} and (below.attrs or {}).keys() == {"min"}:
        data, limits = replace(data, source=below.inputs[0]), {**(below.attrs or {}), **limits}
    if limits == {"min": "0", "max": "6"}:
        return builder.op(ops.RELU6, [data], result)
    return builder.op(ops.CLAMP, [data], result, limits)


@lru_cache(maxsize=8)  # the builder knows a table that every layer reads by its identity
def _without_leading_ones(tensor: Tensor) -> Tensor:
    count = next((axis for axis, size in enumerate(tensor.shape) if size != 1), len(tensor.shape))
    return replace(tensor, shape=tensor.shape[count:])


def product(builder: NodeBuilder, left: Value, right: Value, result: TensorType) -> View:
    """Return a matrix product. Exporters scale query and key by a root each, which becomes one factor after it."""
    scalings = [builder.producer(side, ops.MUL) for side in (left, right)]
    factors = [float(node.attr("constant") or 0) if node else 0 for node in scalings]
    if not factors[0] or factors[0] != factors[1] or isinstance(left, Tensor) or isinstance(right, Tensor):
        return builder.op(ops.MATMUL, [left, right], result)
    bare = [replace(side, source=builder.nodes[side.source].inputs[0]) for side in (left, right)]
    return scaled(builder, builder.op(ops.MATMUL, bare, result), math.prod(factors), (left.shape or (1,))[-1])


def scaled(builder: NodeBuilder, scores: View, factor: float, width: int) -> View:
    """Return the scores times a factor, which is rounded since it may be the product of two rounded roots."""
    is_usual = width and math.isclose(factor, width**-0.5, rel_tol=tolerances.ATTENTION_SCALE)
    shown = text(width**-0.5) if is_usual else f"{factor:.4g}"
    return builder.op(ops.MUL, [scores], TensorType(scores.shape, scores.dtype), {"constant": shown})
