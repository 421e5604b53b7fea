"""Follow a stored tensor through the transposes and cuts that are worked out when a file is read.

pos (16, 8) → Slice 2:10 → Transpose        is        the cut [2:10] of pos, with its values in transposed order
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from graphdiff.formats.onnx.summaries import exact_text, is_uniform, summary_of
from graphdiff.formats.onnx.views import View
from graphdiff.graph.model import Shape
from graphdiff.graph.stored_values import ValueSummary

MOST_FOLLOWED = 8192  # values; exporters store a part of a weight of up to this size by itself


class StoredTensor(Struct, frozen=True, eq=False):
    """One tensor of the file. Two nodes that have the same one share a weight."""

    shape: Shape
    values: Any = None
    summary: ValueSummary | None = None  # if it is too large to keep its values
    parameters: int = 0  # how many of its values may be trained

    @property
    def is_uniform(self) -> bool:
        return is_uniform(self.values) if self.values is not None else bool(self.summary and self.summary.is_uniform)


class Origin(Struct, frozen=True, eq=False):
    """Where the values of a tensor stand in the file."""

    parts: tuple[StoredTensor, ...] = ()
    places: Any = None  # each value's index in the parts laid end to end; None if they stand in the stored order
    view: View | None = None  # in the place of `places`, for a large tensor
    cut: str = ""  # which values were picked, as a subscript

    def transposed(self, shape: Shape, axes: Sequence[int]) -> "Origin":
        """Return the origin of the transpose of a tensor that has this origin and shape."""
        if self.places is None and math.prod(shape) <= MOST_FOLLOWED:
            return Origin(self.parts, _transposed_places(shape, tuple(axes)), self.view, self.cut)
        if self.places is not None:
            return replace(self, places=self.indices(shape).transpose(axes))
        view = (self.view or View(0, shape)).reshaped(shape).transposed(axes)
        return replace(self, view=view or View(0, shape, order=((0, hash((self.view, shape, tuple(axes)))),)))

    def expanded(self, before: Shape, after: Shape) -> "Origin":
        """Return the origin after broadcasting. One that would be long keeps the order of the first copy."""
        if math.prod(before) == math.prod(after) or math.prod(after) > MOST_FOLLOWED:
            return self
        return replace(self, places=np.broadcast_to(self.indices(before), after))

    def as_constant(self) -> "Origin":
        return replace(self, parts=tuple(replace(part, parameters=0) for part in self.parts))

    def indices(self, shape: Shape) -> Any:
        return (np.arange(math.prod(shape)) if self.places is None else self.places).reshape(shape)

    def summary(self) -> tuple[ValueSummary | None, object]:
        """Return a summary of the values, and what the graph does to their order beyond that."""
        if self.parts and all(part.values is not None for part in self.parts):
            arrays = [part.values.ravel() for part in self.parts]
            values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            if self.view is None:
                return summary_of(values if self.places is None else values[self.places]), ()
        if len(self.parts) != 1 or self.parts[0].values is not None:
            return None, ()
        is_in_order = self.places is None or np.array_equal(self.places.ravel(), np.arange(self.places.size))
        layout = (self.view.order if self.view else ()) if is_in_order else exact_text(self.places)
        return self.parts[0].summary, layout


class LazySummary:
    """The `ValueSource` of a tensor with this origin."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    @cached_property
    def summary(self) -> tuple[ValueSummary | None, object]:
        return self._origin.summary()

    def is_identical_to(self, other: "LazySummary") -> bool:
        first, second = self._origin, other._origin
        if len(first.parts) != 1 or len(second.parts) != 1 or first.view or second.view:
            return False
        own, others = first.parts[0].values, second.parts[0].values
        if own is None or others is None or own.dtype != others.dtype or own.dtype.kind == "O":
            return False
        if first.places is not second.places:
            own, others = (v if p is None else v.take(p) for v, p in ((own, first.places), (others, second.places)))
        return bool(own.tobytes() == others.tobytes())


@lru_cache(maxsize=64)
def _transposed_places(shape: Shape, axes: tuple[int, ...]) -> Any:
    return np.arange(math.prod(shape)).reshape(shape).transpose(axes)


def cut_from(operands: Sequence[tuple[Origin, Shape]], pick: Callable[[list[Any]], Any]) -> Origin:
    """Return the origin of a slice, gather or join. `pick` applies that op to arrays of the operands' shapes."""
    starts: dict[StoredTensor, int] = {}
    arrays, count = [], 0
    for origin, shape in operands:
        for part in origin.parts:
            if part not in starts:
                starts[part], count = count, count + math.prod(part.shape)
        positions = np.concatenate([starts[part] + np.arange(math.prod(part.shape)) for part in origin.parts])
        arrays.append(positions[origin.indices(shape)])
    places, parts = pick(arrays), tuple(starts)
    cut = _subscript(places, parts[0].shape) if len(parts) == 1 else exact_text(places)
    constants = [exact_text(part.values) for part in parts if not part.parameters and part.values is not None]
    return Origin(parts, places, cut=", with ".join([cut, *constants]))


def _subscript(places: Any, shape: Shape) -> str:
    """Return the subscript that picks these places from a tensor, or their list if there is none."""
    if not places.size or not shape:
        return exact_text(places)
    picks = [list(dict.fromkeys(axis.tolist())) for axis in np.unravel_index(places.ravel(), shape)]
    if not np.array_equal(np.ravel_multi_index(np.ix_(*picks), shape).ravel(), places.ravel()):
        return exact_text(places)
    return f"[{', '.join(_range_text(picked, size) for picked, size in zip(picks, shape, strict=True))}]"


def _range_text(picked: list[int], size: int) -> str:
    if picked != list(range(picked[0], picked[0] + len(picked))):
        return exact_text(np.array(picked))
    return ":" if len(picked) == size else f"{picked[0]}:{picked[-1] + 1}"
