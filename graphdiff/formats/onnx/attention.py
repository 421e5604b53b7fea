"""Attention in the one written-out form, whether or not the opset has an op for it, and what its mask lets it see."""

import numpy as np

from graphdiff.formats.onnx.arithmetic import product, scaled
from graphdiff.formats.onnx.builder import NodeBuilder
from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.summaries import digest, fill_text, mask_values
from graphdiff.formats.onnx.tensors import Tensor, computed
from graphdiff.formats.onnx.views import View
from graphdiff.graph import ops
from graphdiff.graph.masks import MASKED_BELOW, attention_window

_LOWEST_HALF = -65504
_MOST_PAIRS = 1 << 22


def written_out(builder: NodeBuilder, call: OnnxCall, attrs: dict[str, str]) -> View | None:
    """Return an Attention op as its steps, or None for a form that has none, such as one with a cache."""
    query, key, value, mask = (call.operand(place) for place in range(4))
    if not (isinstance(key, View) and query and value and query.shape and key.shape and len(key.shape) == 4):
        return None
    is_plain = attrs.keys() <= {"is_causal", "scale"} and not any(call.operands[4:]) and len(call.results) == 1
    shape, turned = (*query.shape[:-1], key.shape[2]), key.transposed((0, 1, 3, 2))
    if not is_plain or query.shape[1] != key.shape[1] or not turned or shape[-1] * shape[-2] > _MOST_PAIRS:
        return None
    if attrs.get("is_causal"):
        if mask:
            return None
        mask = computed(np.tri(*shape[-2:], dtype=bool))
    if mask and mask.dtype == computed(True).dtype:
        if isinstance(mask, Tensor) and mask.values is not None:
            mask = computed(np.where(mask.values, 0, -np.inf).astype(np.float32))
        else:
            mask = where_of_numbers(builder, mask, 0, -np.inf, query.dtype)
    scores, result = product(builder, query, turned, TensorType(shape, query.dtype)), TensorType(shape, query.dtype)
    scores = scaled(builder, scores, call.attributes.get("scale") or query.shape[-1] ** -0.5, query.shape[-1])
    if mask:
        scores = added_mask(builder, scores, mask, result) or builder.op(ops.ADD, [scores, mask], result)
    return product(builder, softmax(builder, scores, result, {"dim": "3"}), value, call.result)


def where_of_numbers(builder: NodeBuilder, test: Value, then: float, otherwise: float, dtype: int) -> View:
    attrs = {"input": fill_text(then), "other": fill_text(otherwise)}
    view = builder.op(ops.WHERE, [test], TensorType(test.shape, dtype), attrs)
    return builder.with_exact_numbers(view, {"input": then, "other": otherwise})


def added_mask(builder: NodeBuilder, scores: Value, mask: Value, result: TensorType) -> View | None:
    """Return the addition of a fixed mask as a masked fill, or None if `mask` is no such mask."""
    if not isinstance(mask, Tensor) or mask.values is None or not mask.is_float or len(mask.shape) < 2:
        return None
    hidden = mask.values.astype(np.float64) < MASKED_BELOW
    if mask.values[~hidden].any():
        return None
    if not hidden.any():  # a weight that starts at zero has a name
        is_idle = (
            not mask.name and builder.producer(scores, ops.MATMUL, ops.MUL, ops.DIV) and scores.shape == result.shape
        )
        return scores if is_idle and isinstance(scores, View) else None
    view, levels = masked_fill(builder, scores, computed(hidden), -np.inf, result), mask_values(mask.values)
    if ", " in levels:  # which position gets which number matters for a row that is hidden whole
        levels += f" {digest(mask.values)}"
    if levels not in (fill_text(-np.inf), fill_text(_LOWEST_HALF)):
        builder.nodes[view.source].add_file_settings({"value": levels})
    return view


def masked_fill(builder: NodeBuilder, data: Value, mask: Value, number: float, result: TensorType) -> View:
    if isinstance(mask, Tensor) and mask.values is not None:
        values = mask.values
        while values.ndim > 2 and len(values) and (values == values[0]).all():  # whether it was expanded is no change
            values = values[0]
        mask = computed(values)
    view = builder.op(ops.MASKED_FILL, [data, mask], result, {"value": fill_text(number)})
    if isinstance(mask, Tensor) and mask.values is not None and mask.values.ndim == 2 and number < MASKED_BELOW:
        rows, columns = mask.values.shape
        offsets = np.arange(columns) - np.arange(rows)[:, None]
        builder.nodes[view.source].add_details(window=attention_window(~mask.values[None], offsets))
    return builder.with_exact_numbers(view, {"value": number})


def softmax(builder: NodeBuilder, scores: Value, result: TensorType, attrs: dict[str, str]) -> View:
    """Return a softmax, with the window of the mask before it."""
    view, fill = builder.op(ops.SOFTMAX, [scores], result, attrs), builder.producer(scores, ops.MASKED_FILL)
    if fill:
        builder.nodes[view.source].add_details(window=fill.details.window)
    return view
