"""Compute a depthwise convolution in float64, for which torch has no kernel but a loop over the channels."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def depthwise_convolution(args: Sequence[Any]) -> torch.Tensor | None:
    """Return the convolution with these arguments, as torch's layers pass them, or None if it is left to torch."""
    if len(args) != 7 or not _is_depthwise(args[0], args[1], args[2], args[6]):
        return None
    data, weight, bias, strides, paddings, dilations, channels = args
    kernel = weight.shape[2:]
    if not all(type(each) is tuple and len(each) == len(kernel) for each in (strides, paddings, dilations)):
        return None
    settings = zip(data.shape[2:], kernel, paddings, dilations, strict=True)
    spans = [size + 2 * padding - dilation * (taps - 1) for size, taps, padding, dilation in settings]
    if min(*spans, *strides, *dilations) < 1 or min(paddings) < 0:
        return None
    if data.dim() == 3:
        data = data.contiguous()
    padded = F.pad(data, [side for padding in reversed(paddings) for side in (padding, padding)])
    windows = [
        [slice(tap * dilation, tap * dilation + span, stride) for tap in range(taps)]
        for taps, span, stride, dilation in zip(kernel, spans, strides, dilations, strict=True)
    ]
    per_channel = (channels, *[1] * len(kernel))
    shifted = [padded[(..., *window)] for window in product(*windows)]
    factors = weight.reshape(channels, -1).T.reshape(-1, *per_channel).unbind()
    result = shifted[0] * factors[0]
    for values, factor in zip(shifted[1:], factors[1:], strict=True):
        result.addcmul_(values, factor)
    return result if bias is None else result + bias.view(per_channel)


def _is_depthwise(data: Any, weight: Any, bias: Any, groups: Any) -> bool:
    """Return True if each channel has its own kernel, and a loop over that kernel is the shorter one."""
    operands = (data, weight) if bias is None else (data, weight, bias)
    if groups == 1 or not all(type(each) in _PLAIN and each.dtype == torch.float64 for each in operands):
        return False
    if not data.dim() == weight.dim() > 2 or weight.shape[:2] != (groups, 1) or data.size(1) != groups:
        return False
    # The result has the layout of the data, and torch would choose another for data with any other strides.
    is_usual = data.dim() == 3 or data.is_contiguous() or data.is_contiguous(memory_format=torch.channels_last)
    return is_usual and 0 < math.prod(weight.shape[2:]) <= groups and (bias is None or bias.shape == (groups,))
