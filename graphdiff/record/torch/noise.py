"""Random numbers that are the same on every machine and in every torch version."""

import functools
import hashlib
import math
from collections.abc import Sequence

import torch

from graphdiff.record.weights import WeightDraw

_POOL = 1_048_573  # a prime, so that no row of a matrix repeats another


@functools.cache
def _pool() -> torch.Tensor:
    """Return uniform numbers in (-1, 1). Every draw copies a stretch of them, which is quicker than generating."""
    stream = bytearray(hashlib.shake_128(b"graphdiff").digest(4 * _POOL))
    with torch.inference_mode(False):
        return torch.frombuffer(stream, dtype=torch.int32).double().add_(0.5).div_(2**31)


def uniform(seed: str, shape: Sequence[int], spread: float = 1.0) -> torch.Tensor:
    """Return numbers that are uniform between -spread and spread."""
    start = _start(seed)
    pool, drawn, done = _pool(), torch.empty(math.prod(shape), dtype=torch.float64, device="cpu"), 0
    while done < len(drawn):
        stretch = pool[start : start + len(drawn) - done]
        torch.mul(stretch, spread, out=drawn[done : done + len(stretch)])
        start, done = 0, done + len(stretch)
    return drawn.view(tuple(shape))


def rows(seed: str, numbers: torch.Tensor, width: int, spread: float) -> torch.Tensor:
    """Return some rows of what `uniform` gives for a table, without drawing the others."""
    return _pool()[(_start(seed) + numbers.long()[..., None] * width + torch.arange(width)) % _POOL] * spread


def _start(seed: str) -> int:
    return int.from_bytes(hashlib.blake2b(seed.encode(errors="replace"), digest_size=8).digest()) % _POOL


def fractions(seed: str, shape: Sequence[int]) -> torch.Tensor:
    """Return numbers that are uniform between 0 and 1."""
    return uniform(seed, shape, 0.5).add_(0.5)


def normal(seed: str, shape: Sequence[int]) -> torch.Tensor:
    return uniform(seed, shape).erfinv_().mul_(math.sqrt(2))


def drawn(draw: WeightDraw) -> torch.Tensor:
    """Return a weight's values."""
    if draw.is_complex:
        return torch.view_as_complex(uniform(draw.seed, (*draw.shape, 2), draw.spread))
    values = uniform(draw.seed, draw.shape, draw.spread)
    values = values.add_(draw.centre) if draw.centre else values
    return values.where(uniform(f"sign {draw.seed}", draw.shape) > -0.5, -values) if draw.has_either_sign else values
