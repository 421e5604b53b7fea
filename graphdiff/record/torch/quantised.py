"""Read a quantised model as the float model that it stands for, with weights that say how they are stored.

quantized.conv2d_relu(x, packed, scale, zero)      becomes      relu(conv2d(x, weight, bias, stride, …))

Scales are left out, since calibration sets them as training sets weights.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from graphdiff.graph.ops import PACKED
from graphdiff.record.torch.tracing.calls import shown
from graphdiff.record.torch.values import dtype_of

_KERNEL = re.compile(r"(\w+?)(_relu)?(_dynamic)?(_fp16)?")
SCALES = ("scale", "zero_point", "output_scale", "output_zero_point")
_PACKED_TYPES = {"quint4x2": "uint4", "quint2x4": "uint2"}
_BY_NAME = ("layer_norm", "group_norm", "hardswish", "leaky_relu", "sigmoid", "softmax", "relu6", "dropout")


class FloatCall(NamedTuple):
    func: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = {}
    has_relu: bool = False


def stored_type(tensor: torch.Tensor) -> str | None:
    """Return the type that a quantised tensor's values are stored in, and None for any other tensor."""
    if tensor.is_quantized:
        return _PACKED_TYPES.get(dtype_of(tensor), dtype_of(tensor).removeprefix("q"))
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) or not tensor.is_floating_point() or not tensor.numel():
        return None
    if (data := _payload(tensor)) is tensor or data.dtype == torch.bool:
        return None
    bits = 8 * data.element_size() * data.numel() / tensor.numel()
    if data.is_floating_point():
        return dtype_of(data) if data.element_size() == 1 else None
    return dtype_of(data) if data.numel() == tensor.numel() else f"int{min(int(bits), 8)}" if bits >= 1 else None


def quantiser_of(tensor: torch.Tensor, is_packed: bool) -> str:
    """Return a quantised tensor's own settings, such as its blocks and whether it quantises its layer's input."""
    own = ((key, value) for key, value in sorted(vars(tensor).items()) if value is not None and not key.startswith("_"))
    texts = [f"{key}={shown(value)}" for key, value in own if not isinstance(value, torch.Tensor | torch.dtype)]
    return PACKED if is_packed else ", ".join(texts)


def granularity_of(tensor: torch.Tensor) -> str:
    """Return which values of one of torch's own quantised tensors share a scale, or "" if all do."""
    is_per_channel = tensor.is_quantized and tensor.qscheme() != torch.per_tensor_affine
    return f"along axis {tensor.q_per_channel_axis()}" if is_per_channel else ""


def _payload(tensor: torch.Tensor) -> torch.Tensor:
    """Return the largest plain tensor that a subclass wraps, or the tensor itself if it wraps none."""
    inner = [
        _payload(value) for value in vars(tensor).values() if isinstance(value, torch.Tensor) and value is not tensor
    ]
    return max(inner, key=lambda part: part.numel() * part.element_size(), default=tensor)


def recurrent_weights(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return the weights that a quantised recurrent layer keeps packed, by their names in the float layer."""
    if not hasattr(module, "_all_weight_values"):
        return {}
    found = module._weight_bias()  # type: ignore[operator]
    weights, biases = list(found["weight"].items()), list(found["bias"].items())
    pairs = (
        pair for start in range(0, len(weights), 2) for pair in weights[start : start + 2] + biases[start : start + 2]
    )
    return {name: tensor for name, tensor in pairs if tensor is not None}


def float_call(
    func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], weights: Callable[[], list[torch.Tensor]]
) -> FloatCall | None:
    """Return the float call that a quantised kernel stands for. `weights` gives those of the running module."""
    if name in ("quantize_per_tensor", "dequantize") and args:
        return FloatCall(torch.Tensor.to, args[:1])
    if name in ("quantized_lstm", "quantized_gru") and len(args) == 9 and (own := weights()):
        return FloatCall(getattr(torch, name.removeprefix("quantized_")), [*args[:2], own, *args[3:]])
    if not getattr(func, "_qualified_op_name", "").startswith("quantized::") or not (parts := _KERNEL.fullmatch(name)):
        return None
    call = _plain_kernel(parts[1], func, args, kwargs, weights)
    return call and call._replace(has_relu=bool(parts[2]))


def _plain_kernel(
    op: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], weights: Callable[[], list[torch.Tensor]]
) -> FloatCall | None:
    if any(isinstance(argument, torch.ScriptObject) for argument in args):
        return _layer(op, args, own) if (own := weights()) else None
    if op.removesuffix("_scalar") in ("add", "mul", "matmul", "cat"):
        given = [*args, kwargs["dim"]] if "dim" in kwargs else args
        return FloatCall(getattr(torch, op.removesuffix("_scalar")), given[:2])
    named = dict(zip((each.name for each in func.default._schema.arguments), args, strict=False)) | dict(kwargs)
    plain = {key: value for key, value in list(named.items())[1:] if key not in SCALES}
    if op.startswith("batch_norm"):
        plain["running_mean"], plain["running_var"] = plain.pop("mean"), plain.pop("var")
        return FloatCall(functional.batch_norm, args[:1], plain)
    return FloatCall(getattr(functional, op), args[:1], plain) if op in _BY_NAME else None


def _layer(op: str, args: Sequence[Any], weights: list[torch.Tensor]) -> FloatCall | None:
    if op in ("embedding_byte", "embedding_4bit"):
        return FloatCall(functional.embedding, [args[1], weights[0]])
    data, packed, *_ = args
    operands = [data, *weights, None][:3]
    if op == "linear":
        return FloatCall(functional.linear, operands)
    if not re.fullmatch(r"conv(_transpose)?\dd", op):
        return None
    names = ["stride", "padding", "dilation", *(["output_padding"] if "transpose" in op else [])]
    settings = {name: getattr(packed, name)()[-int(op[-2]) :] for name in names}  # a conv1d is packed as a conv2d
    return FloatCall(getattr(functional, op), operands, {**settings, "groups": packed.groups()})
