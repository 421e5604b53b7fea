"""Split torch's fused layers into a product or a normalisation, a scale and a shift, so that all spellings agree."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

aten = torch.ops.aten


def decomposed(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], call: Callable[..., Any]) -> Any:
    """Make a fused call in parts through `call`, and return its result. Return None for any other call."""

    def by_channel(vector: torch.Tensor | None, like: torch.Tensor) -> Any:
        return None if vector is None else call(aten.view.default, vector, [-1, *[1] * (like.dim() - 2)])

    def affine(result: torch.Tensor, weight: Any, bias: Any) -> Any:
        result = result if weight is None else call(aten.mul.Tensor, result, weight)
        return result if bias is None else call(aten.add.Tensor, result, bias)

    if name in ("addmm", "baddbmm") and kwargs.get("beta", 1) in (0, 1):
        result = call(aten.mm.default if name == "addmm" else aten.bmm.default, *args[1:])
        return affine(result, kwargs.get("alpha"), args[0] if kwargs.get("beta", 1) else None)
    if name == "convolution" and args[2] is not None:
        result = call(aten.convolution.default, *args[:2], None, *args[3:])
        return affine(result, None, by_channel(args[2], result))
    if name == "native_layer_norm" and _has_any(args[2:4]):
        result, *statistics = call(aten.native_layer_norm.default, *args[:2], None, None, args[4])
        return affine(result, *args[2:4]), *statistics
    if name == "_fused_rms_norm" and args[2] is not None:
        result, *statistics = call(aten._fused_rms_norm.default, *args[:2], None, *args[3:])
        return affine(result, args[2], None), *statistics
    if name in ("native_group_norm", "native_batch_norm") and _has_any(args[1:3]):
        result, *statistics = call(getattr(aten, name).default, args[0], None, None, *args[3:])
        return affine(result, *(by_channel(each, result) for each in args[1:3])), *statistics
    return None


def _has_any(tensors: Sequence[torch.Tensor | None]) -> bool:
    return any(each is not None for each in tensors)
