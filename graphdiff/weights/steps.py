"""The steps by which a tensor is made from a checkpoint's tensors. The functions build them, and cancel what they can.

>>> q, k = key("q", (4, 8)), key("k", (2, 8))
>>> take(join([q, k], 0), 0, range(4, 6)) == k
True
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

Shape: TypeAlias = tuple[int, ...]


class _Step(Struct, frozen=True, tag=True, cache_hash=True, array_like=True):
    shape: Shape  # of the result
    operands: tuple[Step, ...]


class Key(_Step, frozen=True):
    """A tensor of the checkpoint."""

    name: str


class Initial(_Step, frozen=True):
    """A tensor of the new model, as that is built."""

    name: str


class Fill(_Step, frozen=True):
    value: float


class Permute(_Step, frozen=True):
    axes: tuple[int, ...]


class Reshape(_Step, frozen=True):
    pass


class Broadcast(_Step, frozen=True):
    pass


class Take(_Step, frozen=True):
    axis: int
    indices: tuple[int, ...]


class Join(_Step, frozen=True):
    axis: int


class Add(_Step, frozen=True):
    pass


class Multiply(_Step, frozen=True):
    pass


class MatMul(_Step, frozen=True):
    pass


class Power(_Step, frozen=True):
    exponent: float


class Diagonal(_Step, frozen=True):
    """The square matrix with a vector on its diagonal."""


class Length(_Step, frozen=True):
    """The Euclidean norm over each axis on which the result has size 1."""


class WeightNorm(_Step, frozen=True):
    """The directions of the first operand, at the lengths that the second gives."""


Step: TypeAlias = (
    Key | Initial | Fill | Permute | Reshape | Broadcast | Take | Join
    | Add | Multiply | MatMul | Power | Diagonal | Length | WeightNorm
)  # fmt: skip


def key(name: str, shape: Sequence[int]) -> Key:
    return Key(tuple(shape), (), name)


def fill(value: float, shape: Sequence[int] = ()) -> Fill:
    return Fill(tuple(shape), (), float(value))


def size(step: Step) -> int:
    return math.prod(step.shape)


def walk(step: Step) -> Iterator[Step]:
    """Yield a step and all that it is made from."""
    yield step
    for operand in step.operands:
        yield from walk(operand)


def keys_in(step: Step) -> list[Key]:
    """Return the checkpoint's tensors that a step is made from, each once."""
    return list(dict.fromkeys(each for each in walk(step) if isinstance(each, Key)))


def permute(step: Step, axes: Iterable[int]) -> Step:
    order = tuple(axes)
    shape = tuple(step.shape[axis] for axis in order)
    if isinstance(step, Permute):
        return permute(step.operands[0], (step.axes[axis] for axis in order))
    moved = [axis for axis in order if step.shape[axis] > 1]
    return reshape(step, shape) if moved == sorted(moved) else Permute(shape, (step,), order)


def reshape(step: Step, shape: Sequence[int]) -> Step:
    if isinstance(step, Reshape):
        step = step.operands[0]
    if isinstance(step, Fill):
        return fill(step.value, shape)
    return step if step.shape == tuple(shape) else Reshape(tuple(shape), (step,))


def flat(step: Step) -> Step:
    return reshape(step, (size(step),))


def broadcast(step: Step, shape: Sequence[int]) -> Step:
    step = reshape(step, _with_rank(step.shape, len(shape)))
    return step if step.shape == tuple(shape) else Broadcast(tuple(shape), (step,))


def take(step: Step, axis: int, indices: Iterable[int]) -> Step:
    chosen = tuple(indices)
    shape = _resized(step.shape, axis, len(chosen))
    if chosen == tuple(range(step.shape[axis])):
        return step
    if isinstance(step, Fill):
        return fill(step.value, shape)
    if isinstance(step, Take) and step.axis == axis:
        return take(step.operands[0], axis, map(step.indices.__getitem__, chosen))
    if isinstance(step, Broadcast) and step.operands[0].shape[axis] == 1:
        return broadcast(step.operands[0], shape)
    if isinstance(step, Join) and step.axis == axis and chosen:
        lowest, highest = min(chosen), max(chosen)
        start = 0
        for part in step.operands:
            if start <= lowest and highest < start + part.shape[axis]:
                return take(part, axis, (index - start for index in chosen))
            start += part.shape[axis]
    return Take(shape, (step,), axis, chosen)


def join(parts: Sequence[Step], axis: int) -> Step:
    takes = [part for part in parts if isinstance(part, Take) and part.axis == axis]
    if len(takes) == len(parts) and len({part.operands for part in takes}) == 1:
        return take(takes[0].operands[0], axis, (index for part in takes for index in part.indices))
    shape = _resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return parts[0] if len(parts) == 1 else Join(shape, tuple(parts), axis)


def padded(step: Step, axis: int, before: int, after: int) -> Step:
    """Return the step with so many zeros before and after it along an axis."""
    parts = [step]
    if before:
        parts.insert(0, fill(0, _resized(step.shape, axis, before)))
    if after:
        parts.append(fill(0, _resized(step.shape, axis, after)))
    return join(parts, axis)


def add(first: Step, second: Step) -> Step:
    if isinstance(first, Fill):
        first, second = second, first
    shape = _shared_shape(first, second)
    if isinstance(first, Fill) and isinstance(second, Fill):
        return fill(first.value + second.value, shape)
    if isinstance(second, Fill) and first.shape == shape:
        if isinstance(first, Add) and isinstance(earlier := first.operands[1], Fill):
            return add(first.operands[0], fill(earlier.value + second.value))
        if not second.value:
            return first
    return Add(shape, (first, second))


def multiply(first: Step, second: Step) -> Step:
    if isinstance(first, Fill):
        first, second = second, first
    shape = _shared_shape(first, second)
    if isinstance(first, Fill) and isinstance(second, Fill):
        return fill(first.value * second.value, shape)
    if isinstance(second, Fill) and not second.value:
        return fill(0, shape)
    if isinstance(second, Fill) and first.shape == shape:
        if isinstance(first, Multiply) and isinstance(earlier := first.operands[1], Fill):
            return multiply(first.operands[0], fill(earlier.value * second.value))
        if math.isclose(second.value, 1, rel_tol=1e-12):
            return first
    return Multiply(shape, (first, second))


def power(step: Step, exponent: float) -> Step:
    if isinstance(step, Fill) and step.value > 0:
        return fill(step.value**exponent, step.shape)
    return Power(step.shape, (step,), float(exponent))


def matmul(first: Step, second: Step) -> Step:
    shape = (first.shape[0], second.shape[1])
    is_zero = any(isinstance(each, Fill) and not each.value for each in (first, second))
    return fill(0, shape) if is_zero else MatMul(shape, (first, second))


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _shared_shape(first: Step, second: Step) -> Shape:
    """Return the shape that the two broadcast to."""
    rank = max(len(first.shape), len(second.shape))
    return tuple(map(max, _with_rank(first.shape, rank), _with_rank(second.shape, rank)))


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
