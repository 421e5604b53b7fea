"""Pair the tensors of two runs: the outputs by name or place, and all others by their values."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from graphdiff.graph.distance import gap
from graphdiff.graph.probe import Sketch


def paired_outputs(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """Return the new name of each old output that has one. The arguments give each output's size by its name.

    Equally many pair by name, or else in order. Of unequally many, an unnamed one takes the next of its size.
    """
    if old.keys() == new.keys():
        return {name: name for name in old}
    if len(old) == len(new):
        return dict(zip(old, new, strict=True))
    pairs = {name: name for name in old if name in new and not name.startswith("#")}
    for name in old:
        alike = [other for other in new if other not in pairs.values() and new[other] == old[name]]
        if alike and name not in pairs:
            pairs[name] = alike[0]
    return pairs


class Nearest(NamedTuple):
    place: int  # -1 if no tensor has as many values
    distance: float


class ValueIndex:
    """Finds a run's tensors by their values, which holds however the ops were fused or renamed."""

    def __init__(self, sketches: Sequence[Sketch | None]) -> None:
        self._by_count: dict[int, dict[int, Sketch]] = {}
        self._points: dict[tuple[int, int], dict[tuple[float, ...], int]] = {}
        for place, sketch in enumerate(sketches):
            if sketch:
                self._by_count.setdefault(sketch.count, {})[place] = sketch
                self._points.setdefault((sketch.count, len(sketch.marks)), {}).setdefault(_point(sketch), place)

    def nearest(self, sketch: Sketch | None) -> Nearest:
        """Return the first of the tensors that are nearest to this one."""
        points = self._points.get((sketch.count, len(sketch.marks))) if sketch else None
        if not sketch or not points:
            return Nearest(-1, math.inf)
        place = points[min(points, key=partial(math.dist, _point(sketch)))]
        return Nearest(place, gap(self._by_count[sketch.count][place], sketch))

    def within(self, sketch: Sketch, limit: float) -> set[int]:
        """Return the places of all tensors that are at most so far from this one."""
        return {
            place
            for place, other in self._by_count.get(sketch.count, {}).items()
            if abs(other.size - sketch.size) <= 2 * limit * sketch.size and gap(other, sketch) <= limit
        }


def _point(sketch: Sketch) -> tuple[float, ...]:
    return tuple(mark * sketch.size for mark in sketch.marks)
