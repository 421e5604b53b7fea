"""Compute those convolutions in float64 on which torch wastes time or memory.

It loops over the channels of a depthwise one, and copies the data once for each place in the kernel.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_MOST_COPIED = 1 << 23  # values, which take 64 MB; for four volumes of 64³ with 16 channels, torch would copy 3.6 GB


class _Convolution(NamedTuple):
    """The arguments in the order in which torch's layers pass them."""

    data: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor | None
    strides: tuple[int, ...]
    paddings: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int

    @property
    def spans(self) -> list[int]:
        """Along each axis, the number of places at which the kernel fits."""
        settings = zip(self.data.shape[2:], self.weight.shape[2:], self.paddings, self.dilations, strict=True)
        return [size + 2 * padding - dilation * (taps - 1) for size, taps, padding, dilation in settings]

    def is_usual(self) -> bool:
        """Return False for a call that torch refuses, or whose result it would lay out in another way."""
        data, weight, bias = self.data, self.weight, self.bias
        operands = (data, weight) if bias is None else (data, weight, bias)
        if not all(type(each) in _PLAIN and each.dtype == torch.float64 for each in operands):
            return False
        if not data.dim() == weight.dim() > 2 or data.size(1) != weight.size(1) * self.groups:
            return False
        settings = (self.strides, self.paddings, self.dilations)
        if not all(type(each) is tuple and len(each) == data.dim() - 2 for each in settings):
            return False
        if min(*self.spans, *self.strides, *self.dilations, weight.numel()) < 1 or min(self.paddings) < 0:
            return False
        has_layout = data.dim() == 3 or data.is_contiguous() or data.is_contiguous(memory_format=torch.channels_last)
        return has_layout and (bias is None or bias.shape == weight.shape[:1])


def convolved(func: Callable[..., torch.Tensor], args: Sequence[Any]) -> torch.Tensor:
    """Return `func(*args)`, which is a convolution."""
    if len(args) != len(_Convolution._fields):
        return func(*args)
    call = _Convolution(*args)
    taps = math.prod(call.weight.shape[2:])
    if 1 < taps <= call.groups and call.weight.shape[:2] == (call.groups, 1):
        return _depthwise(call) if call.is_usual() else func(*args)
    if taps > 1 and call.data.numel() * taps > _MOST_COPIED and call.is_usual():
        return _in_slabs(func, call, call.data.numel() * taps // math.prod(call.strides) // call.groups)
    return func(*args)


def _depthwise(call: _Convolution) -> torch.Tensor:
    """Return the sum of the shifted data, with a loop over the kernel."""
    kernel = call.weight.shape[2:]
    data = call.data.contiguous() if len(kernel) == 1 else call.data
    padded = F.pad(data, [side for padding in reversed(call.paddings) for side in (padding, padding)])
    windows = [
        [slice(tap * dilation, tap * dilation + span, stride) for tap in range(taps)]
        for taps, span, stride, dilation in zip(kernel, call.spans, call.strides, call.dilations, strict=True)
    ]
    per_channel = (call.groups, *[1] * len(kernel))
    shifted = [padded[(slice(None), slice(None), *window)] for window in product(*windows)]
    factors = call.weight.reshape(call.groups, -1).T.reshape(-1, *per_channel).unbind()
    result = shifted[0] * factors[0]
    for values, factor in zip(shifted[1:], factors[1:], strict=True):
        result.addcmul_(values, factor)
    return result if call.bias is None else result + call.bias.view(per_channel)


def _in_slabs(func: Callable[..., torch.Tensor], call: _Convolution, copied: int) -> torch.Tensor:
    """Return the result, made a few rows at a time."""
    if copied <= _MOST_COPIED:
        return func(*call)
    stride, span = call.strides[0], call.spans[0]
    padded = F.pad(call.data, [0, 0] * (call.data.dim() - 3) + [call.paddings[0]] * 2)
    step = stride * max(span // stride * _MOST_COPIED // copied, 1)
    overlap = padded.size(2) - span
    slabs = (padded[:, :, start : start + step + overlap] for start in range(0, span, step))
    return torch.cat([func(*call._replace(data=slab, paddings=(0, *call.paddings[1:]))) for slab in slabs], 2)
