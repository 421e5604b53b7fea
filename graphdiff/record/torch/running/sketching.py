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
    values = tensor.cpu().double().nan_to_num(ENDLESS / 7).clamp_(-ENDLESS, ENDLESS).asinh_()
    return values.where(values > _MASKED, values / 50)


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


def _projected(flat: torch.Tensor, count: int, marks: int) -> Sketch:
    values = compressed(flat)
    if not len(values) or not (largest := float(values.abs().max())):
        return Sketch(count, 0.0, (0.0,) * marks)
    values /= largest  # tiny values would underflow when squared
    stretches = values.split(_STRETCH)
    factors = noise.uniform("stretches", (len(stretches), marks), 0.5).add_(1)
    sums = torch.stack([_directions()[:marks, : len(part)] @ part for part in stretches]).mul_(factors).sum(0)
    length = float(values.norm())
    size = length * largest / math.sqrt(len(values))
    return Sketch(count, float(f"{size:.8g}"), tuple(round(mark / length, 8) + 0.0 for mark in sums.tolist()))


def exact_bytes(tensor: torch.Tensor) -> bytes:
    """Return the bytes of a tensor's values, which NumPy need not be installed for."""
    values = as_reals(tensor).cpu().contiguous()
    return ctypes.string_at(values.data_ptr(), values.nbytes) if values.numel() else b""


def with_rank(summary: Sketch, rank: int) -> Sketch:
    """Return a sketch whose count also holds the tensor's rank, in its last digit."""
    return Sketch(summary.count * 10 + rank % 10, summary.size, summary.marks)
