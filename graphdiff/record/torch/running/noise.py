"""Random numbers that are the same on every machine and in every torch version."""

import functools
import hashlib
import math
from collections.abc import Sequence

import torch

from graphdiff.record.inputs import Drawer
from graphdiff.record.weights import WeightDraw

_POOL = 1_048_573  # a prime, so that no row of a matrix repeats another
_STEP_IN_A_STACK = 1009  # a prime, so that no row of one matrix is a row of the next
_FEWEST_SHARED, _MOST_SHARED, _MOST_SHARED_BYTES = 1 << 18, 1 << 23, 192 << 20
_MOST_SMALL, _MOST_SMALL_BYTES = 1 << 14, 24 << 20  # a larger weight is drawn as quickly as it is copied


@functools.cache
def _pool() -> torch.Tensor:
    """Return uniform numbers in (-1, 1). Every draw copies a stretch of them, which is quicker than generating."""
    stream = bytearray(hashlib.shake_128(b"graphdiff").digest(4 * _POOL))
    with torch.inference_mode(False):
        return torch.frombuffer(stream, dtype=torch.int32).double().add_(0.5).div_(2**31)


def uniform(seed: str, shape: Sequence[int], spread: float = 1.0) -> torch.Tensor:
    """Return numbers that are uniform between -spread and spread."""
    start, count = _start(seed), math.prod(shape)
    drawn, done = torch.empty(count, dtype=torch.float64, device="cpu"), 0
    while done < count:
        taken = min(count - done, _POOL - start)
        torch.mul(_pool()[start : start + taken], spread, out=drawn[done : done + taken])
        start, done = 0, done + taken
    return drawn.view(tuple(shape))


def rows(seed: str, numbers: torch.Tensor, width: int, spread: float) -> torch.Tensor:
    """Return some rows of what `uniform` gives for a table, without drawing the others."""
    return _pool()[(_start(seed) + numbers.long()[..., None] * width + torch.arange(width)) % _POOL] * spread


def matrices(seed: str, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Return a matrix or a stack of them, uniform between -1 and 1. It is a read-only view, and takes no memory."""
    strides = (_STEP_IN_A_STACK, shape[-1], 1)[-len(shape) :]
    end = _POOL + sum(size * stride for size, stride in zip(shape, strides, strict=True))
    copies = 2 ** math.ceil(math.log2(end / _POOL))
    return _repeated_pool(copies, dtype).as_strided(tuple(shape), strides, _start(seed))


@functools.cache
def _repeated_pool(copies: int, dtype: torch.dtype) -> torch.Tensor:
    with torch.inference_mode(False):
        return _pool().to(dtype).repeat(copies)


def linear(data: torch.Tensor, draw: WeightDraw) -> torch.Tensor:
    """Return `data @ drawn(draw).T` for a plain matrix. Its rows are read from the pool, so it takes no memory."""
    (count, width), pool = draw.shape, _repeated_pool(2, data.dtype)
    step, scaled, parts = _POOL // width, data * draw.spread, []
    for first in range(0, count, step):
        start, taken = (_start(draw.seed) + first * width) % _POOL, min(step, count - first)
        parts.append(scaled @ pool[start : start + taken * width].view(taken, width).T)
    return torch.cat(parts, -1)


def is_wide_matrix(draw: WeightDraw) -> bool:
    """Return True for a weight that is too large to be shared, and that `linear` takes."""
    return len(draw.shape) == 2 and math.prod(draw.shape) >= _MOST_SHARED and draw.shape[1] <= _POOL


def _start(seed: str) -> int:
    return int.from_bytes(hashlib.blake2b(seed.encode(errors="replace"), digest_size=8).digest()) % _POOL


def fractions(seed: str, shape: Sequence[int]) -> torch.Tensor:
    """Return numbers that are uniform between 0 and 1."""
    return uniform(seed, shape, 0.5).add_(0.5)


def normal(seed: str, shape: Sequence[int]) -> torch.Tensor:
    return uniform(seed, shape).erfinv_().mul_(math.sqrt(2))


DRAWER = Drawer(torch, fractions, normal)


def drawn(draw: WeightDraw) -> torch.Tensor:
    """Return the values of a weight without factors."""
    if draw.is_complex:
        return torch.view_as_complex(uniform(draw.seed, (*draw.shape, 2), draw.spread))
    values = uniform(draw.seed, draw.shape, draw.spread)
    values = values.add_(draw.centre) if draw.centre else values
    if not draw.has_either_sign:
        return values
    signs = uniform(f"sign {draw.seed}", draw.shape)
    return values.where(signs > signs.min().clamp(min=-0.5), -values)  # a quarter is negative, and at least one


class SharedDraws:
    """Spares drawing the weights anew in every run. Small ones are kept, and large ones are views of a scaled pool."""

    def __init__(self) -> None:
        self._pools: dict[tuple[float, torch.dtype], torch.Tensor] = {}
        self._small: dict[tuple[WeightDraw, torch.dtype], torch.Tensor] = {}
        self._small_bytes = 0

    def drawn(self, draw: WeightDraw, dtype: torch.dtype, may_be_written: bool) -> torch.Tensor:
        """Return the same values as `drawn`, in this dtype."""
        if (kept := self._small.get((draw, dtype))) is not None:
            return kept.clone()  # a write through `data` would not show in its version
        count, start, key = math.prod(draw.shape), _start(draw.seed), (draw.spread, dtype)
        is_plain = not (draw.centre or draw.is_complex or draw.has_either_sign)
        if may_be_written or not is_plain or not _FEWEST_SHARED < count < _MOST_SHARED:
            values = drawn(draw).to(dtype)
            if count <= _MOST_SMALL and self._small_bytes < _MOST_SMALL_BYTES and not values.is_inference():
                self._small[draw, dtype] = values.clone()
                self._small_bytes += values.nbytes
            return values
        if len(self._pools.get(key, ())) < _POOL + count:
            if sum(pool.nbytes for pool in self._pools.values()) > _MOST_SHARED_BYTES:
                self._pools.clear()
            self._pools[key] = (_pool() * draw.spread).to(dtype).repeat(-(-count // _POOL) + 1)
        return self._pools[key][start : start + count].view(draw.shape)
