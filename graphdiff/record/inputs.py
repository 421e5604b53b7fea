"""Draw inputs and give them other sizes, for any backend.

Recording needs no NumPy and running a file needs no torch, so this uses only what the two libraries spell alike.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple


class Drawer(NamedTuple):
    """Makes the tensors of one library. The same seed gives the same values."""

    library: Any  # the module torch or numpy
    fractions: Callable[[str, Sequence[int]], Any]  # uniform between 0 and 1
    normal: Callable[[str, Sequence[int]], Any]

    def floats(self, seed: str, shape: Sequence[int], is_positive: bool = False) -> Any:
        return self.fractions(seed, shape) if is_positive else self.normal(seed, shape)

    def ids(self, seed: str, shape: Sequence[int], choices: int, compared: Collection[int] = ()) -> Any:
        """Return ids below `choices`. Those that the model compares with are among them, if there is room."""
        drawn = self._below(seed, shape, choices)
        if choices <= 8:
            return drawn
        drawn = drawn % (choices - 4) + 3
        # Padding and the like must occur, or a lost mask would not show. It stands last, where a causal mask copes.
        common = [choices - 1, 2, 1, 0]
        special = common + sorted(value for value in compared if value < choices and value not in common)
        room = min(len(special), shape[-1] // 2 if shape else 0)
        if room:
            drawn.reshape(-1)[-room:] = self.library.asarray(special[-room:])
        return drawn

    def resampled(self, value: Any, shape: list[int]) -> Any:
        """Return data of the same kind in another shape: the values that are there, picked at random."""
        if list(value.shape) == shape:
            return value
        picked = value.flatten()[self._below(f"resized {shape}", shape, math.prod(value.shape))]
        return picked * (0.75 + self.fractions("jitter", shape) / 4) if is_float(value) else picked

    def stretched(self, value: Any, shape: list[int]) -> Any:
        """Return a mask, positions or a setting in another shape, with the pattern kept."""
        arange = self.library.arange
        if is_whole(value) and are_positions(value):
            positions = self.library.zeros(shape, dtype=value.dtype)
            positions[...] = arange(shape[-1]) + int(value.min())
            return positions
        if _is_triangle(value) and shape[-1] == shape[-2]:
            ahead = (arange(shape[-1]) - arange(shape[-1])[:, None]).clip(-1, 1)
            corners = self.library.stack([value[..., 1, 0], value[..., 0, 0], value[..., 0, 1]], -1)
            value = corners[..., ahead + 1]
        for axis, size in enumerate(shape):
            value = taken(value, arange(size) * value.shape[axis] // size, axis)
        return value

    def _below(self, seed: str, shape: Sequence[int], end: int) -> Any:
        return self.library.asarray(self.fractions(seed, shape) * end, dtype=self.library.int64)


def taken(value: Any, places: Any, axis: int) -> Any:
    return value[(*[slice(None)] * axis, places)]


def is_float(value: Any) -> bool:
    return "float" in str(value.dtype)


def is_whole(value: Any) -> bool:
    return "int" in str(value.dtype)


def are_positions(value: Any) -> bool:
    """Return True if each row counts up by one."""
    if getattr(value, "is_meta", False) or not value.ndim or value.shape[-1] <= 3:
        return False
    return bool((value[..., 1:] == value[..., :-1] + 1).all())


def are_lengths(value: Any, batch: int, length: int) -> bool:
    """Return True if an input holds a length for each sample, of which the longest fills the sequence."""
    return is_whole(value) and value.shape == (batch,) and int(value.max()) == length and int(value.min()) > 0


def rescaled_lengths(lengths: Any, old_length: int, new_length: int) -> Any:
    """Return lengths that fill the same share of a sequence, rounded up."""
    return -(-lengths * new_length // old_length)


def _is_triangle(value: Any) -> bool:
    """Return True for a square mask with one value above its diagonal and another below."""
    if value.ndim < 2 or not value.shape[-1] == value.shape[-2] > 2:
        return False
    return bool((value[..., 0, 1:] == value[..., :1, 1]).all() and (value[..., 0, 1] != value[..., 1, 0]).any())
