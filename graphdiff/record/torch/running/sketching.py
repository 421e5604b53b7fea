"""Reduce a tensor to a sketch: the few numbers that stand for it in a snapshot."""

import ctypes
import functools
import math

import torch

from graphdiff.graph.masks import ENDLESS, MASKED_IN_SKETCHES
from graphdiff.graph.probe import Sketch
from graphdiff.record.torch.running import noise

_STRETCH = 1 << 14  # values that are projected at once, and that a sample holds at most
_MOST_MARKS = 8
_MOST_AT_ONCE = 1 << 15
# torch has no vector kernel for asinh. Its formula is three times as quick, and off by up to 2e-16 in each value.
_FEWEST_IN_STEPS, _LEAST_IN_STEPS = 1 << 11, 0.01
_MASKED = math.asinh(MASKED_IN_SKETCHES)


@functools.cache
def _directions() -> torch.Tensor:
    with torch.inference_mode(False):
        return noise.uniform("directions", (_MOST_MARKS, _STRETCH), math.sqrt(3))


def as_reals(tensor: torch.Tensor) -> torch.Tensor:
    """Return a dense tensor of real numbers with the same content."""
    tensor = tensor.detach()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor
    if tensor.is_nested:
        tensor = torch.cat([part.flatten() for part in tensor.unbind()])
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def compressed(tensor: torch.Tensor) -> torch.Tensor:
    """Return large values by their logarithm, and masked ones smaller still, so that they do not drown the rest."""
    if tensor.numel() > _MOST_AT_ONCE:  # each step below makes a copy
        whole = torch.empty(tensor.shape, dtype=torch.float64, device="cpu")
        for place, part in zip(
            whole.view(-1).split(_MOST_AT_ONCE), tensor.reshape(-1).split(_MOST_AT_ONCE), strict=True
        ):
            place.copy_(compressed(part.detach()))
        return whole
    values = tensor.cpu().double()
    largest = _largest(values) if values.numel() else 0.0
    if not largest < -MASKED_IN_SKETCHES:
        values = values.nan_to_num(ENDLESS / 7).clamp_(-ENDLESS, ENDLESS).asinh_()
        return values.where(values > _MASKED, values / 50)
    if values.numel() < _FEWEST_IN_STEPS or largest < _LEAST_IN_STEPS:
        return values.asinh()
    return (values * values).add_(1).sqrt_().add_(values.abs()).log_().copysign_(values)


def _largest(values: torch.Tensor) -> float:
    lowest, highest = torch.aminmax(values)
    return max(-lowest.item(), highest.item())


def sketch(tensor: torch.Tensor, marks: int = _MOST_MARKS) -> Sketch:
    flat = as_reals(tensor).reshape(-1)
    return _projected(flat, len(flat), marks)


def sketch_of_sample(tensor: torch.Tensor) -> Sketch:
    """Return a sketch of values that are spread over the tensor, which is quick for any size."""
    reals = as_reals(tensor)
    if (count := reals.numel()) <= _STRETCH:
        return _projected(reals.reshape(-1), count, 3)
    return _projected(reals.take(_sampled_places(count)), count, 3)


@functools.lru_cache(maxsize=64)
def _sampled_places(count: int) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.arange(_STRETCH, device="cpu") * 2_654_435_761 % count  # a prime step meets every row and column


@functools.lru_cache(maxsize=64)
def _factors(stretches: int, marks: int) -> torch.Tensor:
    with torch.inference_mode(False):
        return noise.uniform("stretches", (stretches, marks), 0.5).add_(1)


def _projected(flat: torch.Tensor, count: int, marks: int) -> Sketch:
    values, taken = compressed(flat), flat.numel()
    if not taken or not (largest := _largest(values)):
        return Sketch(count, 0.0, (0.0,) * marks)
    values /= largest  # tiny values would underflow when squared
    if taken <= _STRETCH:
        sums = _directions()[:marks, :taken].mv(values).mul_(_factors(1, marks)[0])
    else:
        parts = [_directions()[:marks, : part.numel()].mv(part) for part in values.split(_STRETCH)]
        sums = torch.stack(parts).mul_(_factors(len(parts), marks)).sum(0)
    length = math.sqrt(values.dot(values))
    size = length * largest / math.sqrt(taken)
    return Sketch(count, float(f"{size:.8g}"), tuple([round(mark / length, 8) + 0.0 for mark in sums.tolist()]))


def exact_bytes(tensor: torch.Tensor) -> bytes:
    """Return the bytes of a tensor's values, which NumPy need not be installed for."""
    values = as_reals(tensor).cpu().contiguous()
    return ctypes.string_at(values.data_ptr(), values.nbytes) if values.numel() else b""


def with_rank(summary: Sketch, rank: int) -> Sketch:
    """Return a sketch whose count also holds the tensor's rank, in its last digit."""
    return Sketch(summary.count * 10 + rank % 10, summary.size, summary.marks)
