"""A run of reshapes and transposes, in the one form that all its spellings share.

The source is cut into stretches of (size, stride). A reshape only cuts them finer, and a transpose reorders them.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from graphdiff.graph.model import Shape

Stretch = tuple[int, int]
Order = tuple[Stretch, ...]
Step = tuple[Shape, tuple[int, ...] | None]  # the result's shape, and for a transpose its order


class View(Struct, frozen=True):
    """The result of a node, with the reshapes and transposes that have not become nodes yet."""

    source: int  # a node
    shape: Shape | None
    dtype: int = 0
    order: Order = ()  # empty while the values stand in the source's order
    natural: Shape | None = None  # the shape after the last transpose

    def reshaped(self, shape: Shape) -> "View":
        return replace(self, shape=shape)

    def transposed(self, axes: Sequence[int]) -> "View | None":
        """Return the view with its axes in this order, or None if they cut across the stretches."""
        assert self.shape is not None
        moved = _transposed(self.shape, self.order, tuple(axes))
        return moved and replace(moved, source=self.source, dtype=self.dtype)

    def steps(self, start: Shape) -> Sequence[Step]:
        """Return the fewest ops that lead here from the source, whose shape is `start`."""
        assert self.shape is not None
        if not self.order:
            return [] if start == self.shape else [(self.shape, None)]
        return _steps_with_transpose(start, self.shape, self.order)


# Each layer of a model moves its axes as the one before it does, so the next two functions keep their answers.
@lru_cache(maxsize=256)
def _transposed(shape: Shape, order: Order, axes: tuple[int, ...]) -> View | None:
    if (groups := _grouped(order or ((math.prod(shape), 1),), shape)) is None:
        return None
    order, shape = _merged([part for axis in axes for part in groups[axis]]), tuple(shape[axis] for axis in axes)
    return View(0, shape, order=order, natural=shape) if len(order) > 1 else View(0, shape)


@lru_cache(maxsize=256)
def _steps_with_transpose(start: Shape, end: Shape, order: Order) -> Sequence[Step]:
    steps = _transpose_last(order, end) or _transpose_first(order, start)
    steps = steps or _transpose_last(order, tuple(size for size, _ in order)) or []
    steps = steps[1:] if steps[0] == (start, None) else steps
    return steps if steps[-1][0] == end else [*steps, (end, None)]


def _transpose_last(order: Order, shape: Shape) -> list[Step] | None:
    """Return a reshape and then a transpose that end in this shape, or None if there are none."""
    groups = _grouped(order, shape)
    if groups is None or any(len(group) > 1 for group in groups):
        return None
    moving = [axis for axis, group in enumerate(groups) if group]  # axes of size 1 stay where they are
    places = dict(zip(sorted(moving, key=lambda axis: -groups[axis][0][1]), moving, strict=True))
    axes = tuple(places.get(axis, axis) for axis in range(len(shape)))
    return [(tuple(shape[axes.index(axis)] for axis in range(len(shape))), None), (shape, axes)]


def _transpose_first(order: Order, start: Shape) -> list[Step] | None:
    """Return one transpose of the source that gives this order, or None if there is none."""
    own = [(size, math.prod(start[axis + 1 :])) for axis, size in enumerate(start)]
    moving = [axis for axis, size in enumerate(start) if size > 1]

    def place(axis: int) -> tuple[int, int]:
        stride = own[axis][1]
        return next((n for n, (size, step) in enumerate(order) if step <= stride < step * size), 0), -stride

    places = dict(zip(moving, sorted(moving, key=place), strict=True))
    axes = tuple(places.get(axis, axis) for axis in range(len(start)))
    is_enough = _merged([own[axis] for axis in axes if start[axis] > 1]) == order
    return [(tuple(start[axis] for axis in axes), axes)] if is_enough else None


def _grouped(order: Sequence[Stretch], shape: Shape) -> list[list[Stretch]] | None:
    """Return the stretches that make up each axis, or None if an axis cuts across one."""
    pending, groups = [part for part in reversed(order) if part[0] > 1], list[list[Stretch]]()
    for size in shape:
        groups.append([])
        while size != 1:
            if not pending or not size:
                return None
            length, stride = pending.pop()
            if length > size and length % size == 0:
                pending.append((length // size, stride))
                length, stride = size, stride * (length // size)
            if size % length:
                return None
            groups[-1].append((length, stride))
            size //= length
    return groups


def _merged(parts: Sequence[Stretch]) -> Order:
    """Join neighbouring stretches that are contiguous in the source."""
    merged: list[Stretch] = []
    for size, stride in parts:
        if merged and merged[-1][1] == size * stride:
            size *= merged.pop()[0]
        merged.append((size, stride))
    return tuple(merged)
