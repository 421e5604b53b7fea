"""Turn one ONNX call into canonical nodes."""

import math
from collections.abc import Iterable, Iterator
from itertools import product

from graphdiff.formats.onnx import arithmetic, attention, layers
from graphdiff.formats.onnx.builder import NodeBuilder, Operand
from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.settings import is_setting, name_of
from graphdiff.formats.onnx.summaries import text
from graphdiff.formats.onnx.tensors import Tensor, dtype_name
from graphdiff.formats.onnx.views import View
from graphdiff.graph import ops
from graphdiff.graph.model import Shape
from graphdiff.graph.names import parent

_RESHAPES = frozenset(["Reshape", "Flatten", "Squeeze", "Unsqueeze"])
_MAY_PASS = _RESHAPES | {"Identity", "Dropout", "Cast", "CastLike", "Expand", "Tile", "Concat", "Transpose"}
_MAY_PASS |= {"Gather", "GatherND", "Slice", "Pad"}
_SOFTPLUS_LIMIT = {"constant": "20"}  # PyTorch's is linear above this, which one exporter writes out
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def passed_through(builder: NodeBuilder, call: OnnxCall) -> Value | None:
    """Return the result of a call that computes nothing or only rearranges, and None for any other."""
    if call.op not in _MAY_PASS:
        return None
    data, (shape, dtype) = call.operand(0), call.result
    is_idle_dropout = call.op == "Dropout" and len(call.results) == 1 and not isinstance(call.operand(2), View)
    if call.op == "Identity" or (is_idle_dropout and not call.setting("training_mode")):
        return data
    if not isinstance(data, View):
        return None
    if call.op in ("Cast", "CastLike") and dtype and dtype == data.dtype:
        return data
    if shape is None or data.shape is None or math.prod(shape) != math.prod(data.shape):
        return None
    if call.op in _RESHAPES or call.op in ("Expand", "Tile") or (call.op == "Concat" and len(call.operands) == 1):
        return data.reshaped(shape)
    if call.op == "Transpose":
        axes = call.attributes.get("perm") or range(len(shape))[::-1]
        return data.transposed(axes) or View(builder.index(data), data.shape, data.dtype).transposed(axes)
    if call.op in ("Gather", "GatherND"):
        return data.reshaped(shape) if _picks_all_in_order(call, data.shape) else None
    is_fixed = not any(isinstance(value, View) for value in call.operands[1:])
    if call.op == "Slice" and is_fixed and all(step > 0 for step in call.setting("steps") or ()):
        return data
    return data if call.op == "Pad" and is_fixed and not any(call.setting("pads") or [1]) else None


def _picks_all_in_order(call: OnnxCall, shape: Shape) -> bool:
    places = call.operand(1)
    if not isinstance(places, Tensor) or places.values is None or call.attributes.get("batch_dims"):
        return False
    if call.op == "Gather":
        return bool(places.values.ravel().tolist() == list(range(shape[call.attributes["axis"]])))
    rows = places.values.reshape(-1, places.shape[-1]).tolist()
    return bool(rows == list(map(list, product(*map(range, shape[: places.shape[-1]])))))


def lowered(builder: NodeBuilder, call: OnnxCall, attrs: dict[str, str], bodies: list[Operand]) -> list[View]:
    """Add the nodes for a call, and return its results. `bodies` are the results of its subgraphs."""
    if call.operand(0) and len(call.results) == 1 and (view := _special_form(builder, call, attrs)):
        return [view]
    if call.op == "Split" and call.first.shape and all(result.shape for result in call.results):
        return list(_split_as_slices(builder, call))
    name = name_of(call)
    if name in ops.NORMS - {"local_response_norm"} or name in ops.CONVOLUTIONS or name == "prelu":
        operands: list[Operand] = [*layers.weighted_operands(builder, call, name, attrs)]
    elif call.op in ("LSTM", "GRU", "RNN"):
        operands = [*layers.recurrent_operands(builder, call)]
    else:
        operands = [v for slot, v in zip(call.slots, call.operands, strict=True) if v and not is_setting(slot, v)]
    given = [
        slot for slot, value in zip(call.slots, call.operands, strict=True) if value and not is_setting(slot, value)
    ]
    if given != call.slots[: len(given)]:  # an optional operand is left out, so places alone would mislead
        attrs["operands"] = text(given)
    has_several = len(call.results) > 1 or call.op in ("LSTM", "GRU", "RNN")
    result = TensorType() if has_several else call.result
    view = builder.op(name, operands + bodies, result, attrs, fresh=call.op.startswith(_RANDOM))
    if call.op == "Pad" and call.setting("pads") and not call.operand(3):
        builder.paddings[view.source] = list(call.setting("pads"))
    if call.op == "Gemm" and call.operand(2):
        builder.nodes[view.source].add_file_settings({ops.ADDEND: "last"})
    if not has_several:
        return [view]
    return [builder.op(ops.ITEM, [view], result, {"index": str(place)}) for place, result in enumerate(call.results)]


def _special_form(builder: NodeBuilder, call: OnnxCall, attrs: dict[str, str]) -> View | None:
    """Return the result of a call that a snapshot would show in another form, or None."""
    data, second, result = call.first, call.operand(1), call.result
    if call.op in ("Gemm", "MatMul") and (view := layers.linear(builder, call, dict(attrs))):
        return view
    if call.op == "MatMul" and second:
        return arithmetic.product(builder, data, second, result)
    if call.op in arithmetic.BINARY and second and len(call.operands) == 2 and not attrs:
        view = attention.added_mask(builder, data, second, result) if call.op == "Add" else None
        return view or arithmetic.binary(builder, call, data, second)
    if call.op == "Gather" and second:
        return _gather(builder, call, second)
    if call.op == "Where" and second and (third := call.operand(2)):
        return _where(builder, data, second, third, result)
    if call.op == "Slice" and all(map(_is_known, filter(None, call.operands[1:]))) and data.shape:
        starts = call.setting("starts")
        axes, steps = call.setting("axes") or range(len(starts)), call.setting("steps") or [1] * len(starts)
        cuts = zip(axes, starts, call.setting("ends"), steps, strict=True)
        return builder.op(ops.SLICE, [data], result, {"at": _subscript(data.shape, cuts)})
    if call.op == "GlobalAveragePool" and data.shape:
        axes = list(range(2, len(data.shape)))
        return builder.op(ops.MEAN, [data], result, {"dim": text(axes if len(axes) > 1 else 2)})
    if call.op == "CastLike" and result.dtype:
        return builder.op(ops.CAST, [data], result, {"dtype": dtype_name(result.dtype)})
    if call.op == "Clip" and len(attrs) == max(sum(map(bool, call.operands[1:])), len(call.attributes)):
        return arithmetic.clamped(builder, data, attrs, result)
    if call.op == "Tile" and data.shape and result.shape and not isinstance(second, View):
        if all(before in (1, after) for before, after in zip(data.shape, result.shape, strict=True)):
            return builder.op("expand", [data], result)
    if call.op == "Swish" and not attrs:
        return builder.op("silu", [data], result)
    if call.op == "HardSigmoid" and attrs.pop("alpha", "0.2") != "0.166667":  # PyTorch's slope is the plain one
        attrs["alpha"] = text(call.attributes["alpha"])
    if call.op in ("Softmax", "LogSoftmax", "Hardmax") and call.opset < 13 and data.shape:
        attrs |= {"over": "all later axes"} if attrs["dim"] != str(len(data.shape) - 1) else {}
    if call.op == "Softmax":
        return attention.softmax(builder, data, result, attrs)
    if call.op == "InstanceNormalization":
        return layers.group_norm(builder, call, attrs)
    if call.op == "Resize" and data.shape and result.shape and "size" in attrs and all(data.shape):
        attrs["scale_factor"] = text([after / before for before, after in zip(data.shape, result.shape, strict=True)])
        del attrs["size"]
    return attention.written_out(builder, call, attrs) if call.op == "Attention" else None


def _is_known(value: Value) -> bool:
    return isinstance(value, Tensor) and value.values is not None


def _split_as_slices(builder: NodeBuilder, call: OnnxCall) -> Iterator[View]:
    """Yield a slice for each part, since one exporter splits where another slices."""
    axis, start = call.axis(call.attributes["axis"]), 0
    for result in call.results:
        end = start + (result.shape or ())[axis]
        at = _subscript(call.first.shape or (), [(axis, start, end, 1)])
        yield builder.op(ops.SLICE, [call.first], result, {"at": at})
        start = end


def _gather(builder: NodeBuilder, call: OnnxCall, indices: Value) -> View | None:
    """Return a gather as an embedding or as a slice, or None if it is neither."""
    table, axis = call.first, call.axis(call.attributes["axis"])
    if isinstance(table, Tensor) and len(table.shape) == 2 and axis == 0:
        builder.module = builder.module or parent(table.name)
        return builder.op(ops.EMBEDDING, [indices, builder.weight(table, "weight")], call.result)
    if isinstance(indices, Tensor) and indices.shape == () and indices.number is not None and table.shape:
        place = -1 if indices.number == table.shape[axis] - 1 > 0 else indices.number
        return builder.op(ops.SLICE, [table], call.result, {"at": f"[{':, ' * axis}{place}]"})
    return None


def _where(builder: NodeBuilder, test: Value, then: Value, otherwise: Value, result: TensorType) -> View | None:
    """Return a choice with a plain number, or its operand if the choice is an exporter's guard. Else None."""
    if isinstance(then, Tensor) and then.number is not None:
        if isinstance(otherwise, Tensor) and otherwise.number is not None:
            return attention.where_of_numbers(builder, test, then.number, otherwise.number, result.dtype)
        guard = builder.producer(test, "isnan")
        if guard and isinstance(otherwise, View) and builder.producer(otherwise, ops.SOFTMAX) and then.number == 0:
            return otherwise if guard.inputs == [otherwise.source] else None  # exporters add it to every attention
        return attention.masked_fill(builder, otherwise, test, then.number, result)
    smooth, limit = builder.producer(otherwise, "softplus"), builder.producer(test, "gt")
    if smooth and limit and limit.attrs == _SOFTPLUS_LIMIT and isinstance(otherwise, View):
        return otherwise if smooth.inputs == limit.inputs == [builder.index(then)] else None
    if isinstance(otherwise, Tensor) and otherwise.number is not None:
        return builder.op(ops.WHERE, [test, then], result, {"other": text(otherwise.number)})
    return None


def _subscript(shape: Shape, cuts: Iterable[tuple[int, int, int, int]]) -> str:
    """Return cuts of (axis, start, end, step) as Python would write them, such as `[:, 1:]`."""
    parts = [":"] * len(shape)
    for axis, start, end, step in cuts:
        start, end, step = slice(start, end, step).indices(shape[axis])
        parts[axis] = f"{start or ''}:{'' if end in (shape[axis], -1) else end}" + (f":{step}" if step != 1 else "")
    while len(parts) > 1 and parts[-1] == ":":
        parts.pop()
    return f"[{', '.join(parts)}]"
