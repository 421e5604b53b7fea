"""Ops with weights. However an exporter splits one up, it becomes the one node that a snapshot has."""

import math

from msgspec.structs import replace

from graphdiff.formats.onnx.builder import NodeBuilder
from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.settings import setting_text
from graphdiff.formats.onnx.tensors import Tensor
from graphdiff.formats.onnx.views import View
from graphdiff.graph import ops, tolerances
from graphdiff.graph.model import BUFFER
from graphdiff.graph.names import parent

_AFFINE = (ops.LAYER_NORM, ops.GROUP_NORM, ops.RMS_NORM)
_PER_CHANNEL = (*ops.CONVOLUTIONS, ops.GROUP_NORM)


def linear(builder: NodeBuilder, call: OnnxCall, attrs: dict[str, str]) -> View | None:
    """Return a product with a stored matrix as a linear layer, or None for any other product."""
    data, weight, bias = call.first, call.operand(1), call.operand(2) if call.op == "Gemm" else None
    if not isinstance(data, View) or not isinstance(weight, Tensor) or len(weight.shape) != 2 or attrs.get("transA"):
        return None
    weight = weight if attrs.pop("transB", None) else weight.transposed((1, 0))
    builder.module = builder.module or parent(weight.name)
    result = call.result
    if data.shape and result.shape:  # optimisers flatten the leading axes, so take them as they came
        natural, rows = data.natural or builder.nodes[data.source].shape or (), math.prod(data.shape[:-1])
        fits = [natural[:count] for count in range(1, len(natural)) if math.prod(natural[:count]) == rows]
        leading = natural[:-1] if natural[:-1] in fits and len(natural) <= 3 else fits[0] if fits else data.shape[:-1]
        data, result = data.reshaped((*leading, data.shape[-1])), TensorType((*leading, result.shape[-1]), result.dtype)
    if isinstance(bias, Tensor) and math.prod(bias.shape) == weight.shape[0]:
        bias = replace(bias, shape=weight.shape[:1])
    operands = [builder.index(data), builder.weight(weight, "weight")]
    if bias:
        operands.append(builder.weight(bias, "bias"))
    return replace(builder.op(ops.LINEAR, operands, result, attrs), shape=call.result.shape)


def weighted_operands(builder: NodeBuilder, call: OnnxCall, name: str, attrs: dict[str, str]) -> list[int]:
    """Return the operands of a convolution or a norm in PyTorch's order, and drop its idle settings from `attrs`."""
    roles = dict(zip(("weight", "bias", "running_mean", "running_var"), call.operands[1:], strict=False))
    if isinstance(weight := roles.get("weight"), Tensor):
        owner = parent(weight.name)  # a convolution with a folded norm bears the norm's scope
        is_folded = name in ops.CONVOLUTIONS and owner and parent(owner) == parent(builder.module)
        builder.module = owner if is_folded else builder.module or owner
        attrs.pop("kernel_size", None)
        if name == "prelu" and math.prod(weight.shape) == max(weight.shape, default=1):
            roles["weight"] = replace(weight, shape=(math.prod(weight.shape),))
    data = builder.index(_without_padding(builder, call, attrs) if name == ops.CONV else call.first)
    own = {role: builder.weight(value, role) for role, value in roles.items() if value}
    statistics = [own.pop(role) for role in ("running_mean", "running_var") if role in own]
    for index in statistics:
        if not builder.nodes[index].op:
            builder.nodes[index].role = BUFFER
    if name == ops.BATCH_NORM and not attrs.get("training_mode"):
        attrs.pop("momentum", None)  # it acts only in training
    if name in _AFFINE and call.first.shape and attrs.get("dim") == str(len(call.first.shape) - 1):
        del attrs["dim"]
    return [data, *statistics, *own.values()]


def _without_padding(builder: NodeBuilder, call: OnnxCall, attrs: dict[str, str]) -> Value:
    """Move a padding before a convolution into `attrs`, as optimisers do, and return the unpadded input."""
    data, pad = call.first, builder.producer(call.first, "pad")
    if not pad or not isinstance(data, View) or pad.shape != data.shape or data.source not in builder.paddings:
        return data
    sizes, mode = builder.paddings[data.source], pad.attr("mode") or "constant"
    own, rank = call.attributes.get("pads") or [0] * (len(sizes) - 4), len(sizes) // 2
    is_spatial = min(sizes) >= 0 and not any(sizes[:2] + sizes[rank : rank + 2]) and len(pad.inputs) == 1
    if not is_spatial or pad.attr("value") or "auto_pad" in attrs or (mode != "constant" and any(own)):
        return data
    total = [a + b for a, b in zip(sizes[2:rank] + sizes[rank + 2 :], own, strict=True)]
    attrs |= {"padding": setting_text(call, "padding", total), **({"padding_mode": mode} if mode != "constant" else {})}
    return View(pad.inputs[0], builder.nodes[pad.inputs[0]].shape, data.dtype)


def group_norm(builder: NodeBuilder, call: OnnxCall, attrs: dict[str, str]) -> View | None:
    """Return a group norm if this is its exported form: an instance norm of the groups with neutral weights."""
    data, weights = call.first, [value.values if isinstance(value, Tensor) else None for value in call.operands[1:]]
    if not isinstance(data, View) or len(data.shape or ()) != 3 or any(values is None for values in weights):
        return None
    natural = data.natural or builder.nodes[data.source].shape
    is_neutral = all(
        values is not None and abs(values - usual).max() < tolerances.NEUTRAL_WEIGHT
        for values, usual in zip(weights, (1, 0), strict=True)
    )
    if not is_neutral or not natural or not data.shape or natural == data.shape:
        return None
    attrs = {**attrs, "num_groups": str(data.shape[1])}
    return builder.op(ops.GROUP_NORM, [data.reshaped(natural)], TensorType(natural, data.dtype), attrs).reshaped(
        data.shape
    )


def absorbed_into_layer(builder: NodeBuilder, call: OnnxCall, data: Value, tensor: Value) -> View | None:
    """Return the layer before an added bias or a norm's scale, with that tensor as its weight, or None."""
    is_bias = call.op == "Add"
    layer = builder.producer(data, *_AFFINE, *(ops.LINEAR_MAPS if is_bias else ()))
    if not layer or not isinstance(data, View) or not isinstance(tensor, Tensor) or len(layer.inputs) != 1 + is_bias:
        return None
    weight = builder.nodes[layer.inputs[-1]].shape if layer.op == ops.LINEAR else None
    shape = data.shape or (weight and weight[:1])
    is_reshaped = layer.shape and data.shape and layer.shape[-1] != data.shape[-1]
    if not shape or is_reshaped or call.result.shape != data.shape:
        return None
    after = len(shape) - 2 if layer.op in _PER_CHANNEL else 0
    channels = (shape[-1 - after], *(1,) * after)
    if tensor.shape[-len(channels) :] != channels or math.prod(tensor.shape) != channels[0]:
        return None
    if tensor.number is not None and tensor.is_computed:
        return None
    flat = tensor if len(tensor.shape) == 1 else replace(tensor, shape=channels[:1])
    return builder.with_weight(data, flat, "bias" if is_bias else "weight")


def recurrent_operands(builder: NodeBuilder, call: OnnxCall) -> list[int]:
    """Return the operands of a recurrent layer, without a first state of zeros, which is the default."""
    weights = dict(zip(("weight_ih", "weight_hh", "bias"), call.operands[1:], strict=False))
    for place, value in enumerate(call.operands[4:], 4):
        if isinstance(value, Tensor) and value.values is not None and not value.values.any():
            call.operands[place] = None
    own = [builder.weight(value, role) for role, value in weights.items() if value]
    return [builder.index(call.first), *own, *(builder.index(value) for value in call.operands[4:] if value)]
