"""Pair the activations of two runs by their values, which holds however a tool has fused or renamed the ops."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphdiff.graph.names import common_module, is_within
from graphdiff.record.shipped.runner import Activation

RELATED = 0.5  # unrelated tensors of one size are about 1.4 apart
_TIE, _TIE_AT_ZERO = 1.2, 5e-6  # marks are right to a tenth, and a view has the same values


class Twin(NamedTuple):
    place: int  # of the nearest activation in the other run
    distance: float


def twins_of(own: Sequence[Activation], other: Sequence[Activation]) -> list[Twin]:
    by_size: dict[int, list[int]] = {}
    for place, each in enumerate(other):
        if each.marks is not None:
            by_size.setdefault(each.size, []).append(place)
    tables = {size: np.array([other[place].marks for place in places]) for size, places in by_size.items()}

    def twin(activation: Activation) -> Twin:
        if activation.marks is None or activation.size not in tables:
            return Twin(-1, math.inf)
        distances = np.linalg.norm(tables[activation.size] - activation.marks, axis=1) / np.linalg.norm(
            activation.marks
        )
        return Twin(by_size[activation.size][int(distances.argmin())], float(distances.min()))

    return list(map(twin, own))


def counterparts(old: Sequence[Activation], new: Sequence[Activation]) -> Iterator[tuple[Activation, Activation]]:
    """Yield the old and the new activations that stand for each other, although the values have drifted.

    A name that both runs have decides. Else the two must be each other's nearest, and lie in one module if both
    runs know it: small tensors, such as a norm's variances, look alike in all layers.
    """
    by_name, modules = {each.name: each for each in old if each.name}, {each.module for each in old} - {""}
    backward = twins_of(old, new)
    for each, twin in zip(new, twins_of(new, old), strict=True):
        namesake = by_name.get(each.name)
        if namesake and twins_of([each], [namesake])[0].distance < RELATED:
            yield namesake, each
        elif twin.distance < RELATED and twin.distance <= _TIE * backward[twin.place].distance + _TIE_AT_ZERO:
            if each.module not in modules or old[twin.place].module == each.module or twin.distance < _TIE_AT_ZERO:
                yield old[twin.place], each


def module_distances(old: Sequence[Activation], new: Sequence[Activation], tolerance: float) -> dict[str, float]:
    """Return how far apart each module's last results are, in the order in which the modules end."""
    places = {id(each): place for place, each in enumerate(new)}
    pairs = {places[id(after)]: before for before, after in counterparts(old, new)}
    # Values that have drifted far are not recognised, and their modules matter most. A module that gives results of
    # the same sizes in both runs pairs its last one by position, unless that is only a step to a result that agrees.
    is_right = _confirmed(new, old, tolerance)
    old_results = _results_by_module(old)
    for module, results in _results_by_module(new).items():
        before, place = old_results.get(module, []), places[id(results[-1])]
        if [each.size for each in before] == [each.size for each in results] and not is_right[place]:
            pairs.setdefault(place, before[-1])
    distances: dict[str, float] = {}
    for place in sorted(pairs):
        if module := new[place].module or pairs[place].module:
            distances.pop(module, None)
            distances[module] = twins_of([new[place]], [pairs[place]])[0].distance
    return distances


def _results_by_module(activations: Sequence[Activation]) -> dict[str, list[Activation]]:
    results: dict[str, list[Activation]] = {}
    for each in activations:
        if each.marks is not None:
            results.setdefault(each.module, []).append(each)
    return results


def first_drift(old: Sequence[Activation], new: Sequence[Activation], tolerance: float) -> str | None:
    """Return the module in which the two runs first part, or None if neither names one."""
    before, after = (_first_unconfirmed(*sides, tolerance) for sides in ((old, new), (new, old)))
    if before is None or after is None:
        return after if before is None else before
    if is_within(after, before):
        return after
    is_known = any(each.module == after for each in old)  # else an exporter has named the module otherwise
    return common_module((before, after)) or before if is_known and not is_within(before, after) else before


def _confirmed(own: Sequence[Activation], other: Sequence[Activation], tolerance: float) -> list[bool]:
    """Return for each result whether the other run has it. One that leads to a shared one was fused, and counts."""
    is_right = [twin.distance <= tolerance for twin in twins_of(own, other)]
    for place in reversed(range(len(own))):
        for source in own[place].sources if is_right[place] else ():
            is_right[source] = True
    return is_right


def _first_unconfirmed(own: Sequence[Activation], other: Sequence[Activation], tolerance: float) -> str | None:
    """Return the module of the first result that the other run lacks."""
    is_right = _confirmed(own, other, tolerance)
    wrong = (each for each, right in zip(own, is_right, strict=True) if not right and each.marks is not None)
    return next((each.module for each in wrong), None) if any(each.module for each in own) else None
