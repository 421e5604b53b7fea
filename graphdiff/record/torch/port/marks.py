"""Describe the layer that a call is, with a few numbers for what it read. The order of the samples does not count."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from graphdiff.weights import steps
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Layer, LayerKind

MOST_SAMPLES = 4096


class Product(NamedTuple):
    parts: list[Layer]  # several for a stack of matrices
    row_shape: tuple[int, ...]  # how their rows lie in the result


def of_product(args: Sequence[Any], data: torch.Tensor, weight: Step) -> Product:
    """Describe a matrix product, or a batch of them, with the weight on either side."""
    is_right, count = data is args[0], data.size(0) if data.dim() == 3 else 1
    read = _bent(data if is_right else data.mT).reshape(count, -1, weight.shape[-2 if is_right else -1])
    cuts = [steps.take(weight, 0, [place]) for place in range(count)] if data.dim() == 3 else [weight]
    if len(set(cuts)) == 1:  # one matrix for all the batch
        cuts, read = cuts[:1], read.flatten(0, 1)[None]
    matrices = [steps.permute(steps.reshape(cut, weight.shape[-2:]), (1, 0) if is_right else (0, 1)) for cut in cuts]
    parts = [
        Layer(LayerKind.PRODUCT, matrix, column_means=own.mean(0).tolist(), sample_means=_samples(own))
        for matrix, own in zip(matrices, read, strict=True)
    ]
    rows = (1, parts[0].rows) if is_right else (parts[0].rows, 1)
    return Product(parts, (len(parts), *rows) if data.dim() == 3 else rows)


def of_convolution(args: Sequence[Any], weight: Step) -> Product:
    """Describe a convolution as the product of its kernel with the patches that it reads."""
    data, _, _, stride, padding, dilation, is_transposed, _, groups = args
    kernel, bent = weight.shape[2:], _bent(data).mean(0, keepdim=True)
    if is_transposed:
        channels, each = weight.shape[0] // groups, weight.shape[1]
        weight = steps.permute(steps.reshape(weight, (groups, channels, each, math.prod(kernel))), (0, 2, 1, 3))
        rows, places = groups * each, torch.arange(math.prod(kernel))  # the places tell a channel's columns apart
        read = bent.reshape(groups, channels, -1).mean((0, 2))[:, None] + places
    else:
        rows, ones = weight.shape[0], bent.new_ones(groups, *weight.shape[1:])
        places = torch.ones_like(torch.ops.aten.convolution(bent, ones, None, *args[3:]))
        settings = stride, padding, dilation, False, args[7], groups, [False, True, False]
        read = torch.ops.aten.convolution_backward(places, bent, ones, None, *settings)[1].sum(0) / places.numel()
    matrix = steps.reshape(weight, (rows, steps.size(weight) // rows))
    layer = Layer(LayerKind.PRODUCT, matrix, column_means=read.flatten().tolist(), kernel=kernel)
    return Product([layer], (rows, *[1] * len(kernel)))


def of_scale(data: torch.Tensor, weight: torch.Tensor, by_channel: bool) -> Layer:
    """Describe a factor for each feature. The caller fills in its weight."""
    sizes = [size if stride else 1 for size, stride in zip(weight.shape, weight.stride(), strict=True)]
    shape = (*sizes, *[1] * (data.dim() - 2)) if by_channel else tuple(sizes)
    bent = _bent(data).expand(torch.broadcast_shapes(data.shape, shape))
    read = bent.sum_to_size(shape) * (math.prod(shape) / bent.numel())
    return Layer(LayerKind.SCALE, steps.fill(0), column_means=read.flatten().tolist())


def _bent(data: torch.Tensor) -> torch.Tensor:
    """Return a bounded function of the values, whose mean a norm does not fix as it does their own."""
    return data.double().nan_to_num().asinh().mul_(3).sin_()


def _samples(read: torch.Tensor) -> list[float]:
    return sorted(read.mean(1).tolist()) if len(read) <= MOST_SAMPLES else []
