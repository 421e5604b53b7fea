"""How far apart two tensors are. Every comparison of values goes through `distance`.

It takes two sketches, two NumPy arrays or two torch tensors, and so uses only what the two libraries spell alike.
"""

import math
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import Any

from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.probe import Sketch

# Channels this many times larger than the next would hide an error of 20% in those behind a distance of 0.01.
_UNLIKE_SCALE = 20
# A few small channels are chance, as among nearly dead units, and would only enlarge rounding errors.
_FEWEST_VALUES, _LEAST_SHARE = 3, 0.1
_AROUND_ZERO = 1e-5  # of the largest channel; float32 leaves a hundredth of this where the true value is 0


class Incomparable(Enum):
    """Why two tensors have no distance."""

    OTHER_SHAPE = auto()
    NOT_FINITE = auto()  # one has NaN or an infinity where the other has something else
    NO_VALUES = auto()  # they hold only NaN, which shows neither that they agree nor that they differ


Distance = float | Incomparable


def distance(old: Any, new: Any) -> Distance:
    """Return the length of the difference as a share of the old tensor's length.

    Places that both mask are left out. If some channels dwarf the others, the others are measured by themselves
    too, and the larger distance counts.
    """
    if isinstance(old, Sketch):
        return _estimate(old, new)
    if tuple(old.shape) != tuple(new.shape):
        return Incomparable.OTHER_SHAPE
    if not math.prod(old.shape):
        return 0.0
    old, new = _as_float64(old), _as_float64(new)
    lowest = min(float(old.min()), float(new.min()))
    ends = [float(abs(old).max()), float(abs(new).max())]
    if lowest < MASKED_BELOW or not all(map(math.isfinite, ends)):
        both_nan = (old != old) & (new != new)
        if both_nan.all():
            return Incomparable.NO_VALUES
        left_out = both_nan | masked(old, new) | ((old == new) & (abs(old) == math.inf))
        old[left_out] = 0
        new[left_out] = 0
        ends = [float(abs(old).max()), float(abs(new).max())]
        if not all(map(math.isfinite, ends)):
            return Incomparable.NOT_FINITE
    largest = max(ends)
    if not largest:
        return 0.0
    old, new = old / largest, new / largest  # so that no square overflows or vanishes
    errors, sizes = (new - old) ** 2, old**2
    whole = relative_length(float(errors.sum()), float(sizes.sum()), float((new**2).sum()))
    return max([whole, *_distances_of_small_channels(errors, sizes)])


def gap(old: Any, new: Any) -> float:
    """Return the distance, or infinity if there is none, for a caller that only holds it against a tolerance."""
    measured = distance(old, new)
    return math.inf if isinstance(measured, Incomparable) else measured


def relative_length(error_square: float, old_square: float, new_square: float) -> float:
    """Return the distance from sums of squares. Where the old tensor is all zeros, the new one gives the scale."""
    scale = old_square or new_square
    return math.sqrt(error_square / scale) if scale else 0.0


def _estimate(old: Sketch, new: Sketch) -> Distance:
    """Return the distance as a share of the larger tensor. A sketch holds logarithms, so no channel drowns another."""
    if old.count != new.count or len(old.marks) != len(new.marks) or not old.marks:
        return Incomparable.OTHER_SHAPE
    size = max(old.size, new.size)
    if not size:
        return 0.0
    before = [mark * (old.size / size) for mark in old.marks]
    after = [mark * (new.size / size) for mark in new.marks]
    return max(math.dist(before, after) / math.sqrt(len(before)), abs(old.size - new.size) / size)


def _as_float64(values: Any) -> Any:
    """Return a copy in float64 with at least one axis."""
    values = values.reshape(tuple(values.shape) or (1,))
    return values.astype("float64") if hasattr(values, "astype") else values.detach().double().clone()


def masked(old: Any, new: Any) -> Any:
    """Return the places that both tensors mask. Low values are data if they are not far below the others."""
    low = (old < MASKED_BELOW) & (new < MASKED_BELOW)
    if not low.any():
        return low
    others = old[(old >= MASKED_BELOW) & (old < math.inf)]
    if not len(others):
        return low & False
    floor = -_UNLIKE_SCALE * float(abs(others).max())
    return low & ((old == new) | ((old < floor) & (new < floor)))


def _distances_of_small_channels(errors: Any, sizes: Any) -> Iterator[float]:
    """Yield the distance of each set of channels that lies far below the rest, along any axis. Both are squares."""
    count = math.prod(sizes.shape)
    for axis, length in enumerate(sizes.shape):
        by_channel = _sums_along(sizes, axis)
        if max(by_channel) <= min(by_channel) * _UNLIKE_SCALE**2:
            continue
        channels = sorted(zip(by_channel, _sums_along(errors, axis), strict=True))
        noise = channels[-1][0] * _AROUND_ZERO**2
        channels = [channel for channel in channels if channel[0] > noise]
        fewest = max(_FEWEST_VALUES * length / count, _LEAST_SHARE * len(channels))
        size = error = 0.0
        for taken, (channel, following) in enumerate(pairwise(channels), 1):
            size += channel[0]
            error += channel[1]
            if taken >= fewest and following[0] > channel[0] * _UNLIKE_SCALE**2:
                yield relative_length(error, size, 0.0)


def _sums_along(values: Any, axis: int) -> list[float]:
    """Return the sum at each position of one axis."""
    others = tuple(other for other in range(values.ndim) if other != axis)
    sums: list[float] = (values.sum(others) if others else values).tolist()
    return sums
