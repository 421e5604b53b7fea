"""Weights that changed, folded by module."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphdiff.compare.weights.changes import WeightChange, WeightChanges
from graphdiff.edits.place import Module
from graphdiff.graph.names import last, parent, prefixes, stem
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.places import fold_places

_WIDEST_RANGE = 3  # like modules share a row while their distances lie within this factor, so an outlier stands alone


class WeightRow(NamedTuple):
    where: str
    distance: str
    tensors: str
    tensor_count: int
    first_tensor: str  # of the module that moved furthest


class _ModuleChange(NamedTuple):
    name: str
    distance: float
    changes: list[WeightChange]


def weights_text(weights: WeightChanges | None) -> str:
    """Return what a headline says of the weights, or "" if there is no news."""
    if not weights:
        return ""
    compared = plural(len(weights.changed) + len(weights.unchanged), "tensor")
    parts = {
        f"other weights in {len(weights.changed):,} of {compared}": weights.changed,
        f"NaN or infinity in {plural(len(weights.not_finite), 'tensor')}": weights.not_finite,
        "weights missing": weights.missing,
        "old weights missing": weights.missing_before and not weights.missing,
    }
    return ", ".join(text for text, holds in parts.items() if holds)


def weight_notes(weights: WeightChanges | None) -> list[str]:
    if not weights:
        return []
    sides = (("old", weights.missing_before), ("new", weights.missing))
    notes = [f"The {side} model keeps weights in {listing(names)}, which is missing." for side, names in sides if names]
    if weights.uncompared and not notes:
        notes.append(
            f"The values of {plural(len(weights.uncompared), 'tensor')} were not compared, since one side has them "
            f"folded, quantised or out of reach: {_folded(weights.uncompared)}."
        )
    return notes


def unchanged_text(weights: WeightChanges) -> str:
    """Name what stayed as it was, if that is the smaller part."""
    if not 0 < len(weights.unchanged) < len(weights.changed):
        return ""
    touched = {module for change in weights.changed for module in prefixes(change.name)}
    names = [name if _module_of(name) in touched else _module_of(name) for name in weights.unchanged]
    return f"unchanged: {_patterns(names)}"


def tensor_rows(changes: Sequence[WeightChange]) -> list[WeightRow]:
    return [WeightRow(change.name, percent_text(change.distance), "", 1, change.name) for change in changes]


def module_rows(changes: Sequence[WeightChange]) -> list[WeightRow]:
    """Return a row for each run of like modules that moved about as far, the largest first."""
    by_module = defaultdict[str, list[WeightChange]](list)
    for change in changes:
        by_module[_module_of(change.name)].append(change)
    modules = [_ModuleChange(name, pooled_distance(own), own) for name, own in by_module.items()]
    rows, latest = list[list[_ModuleChange]](), dict[str, list[_ModuleChange]]()
    for module in sorted(modules, key=lambda module: -module.distance):
        row = latest.get(stem(module.name))
        if not row or row[0].distance > _WIDEST_RANGE * module.distance:
            rows.append(row := [])
            latest[stem(module.name)] = row
        row.append(module)
    return list(map(_row, rows))


def _row(modules: list[_ModuleChange]) -> WeightRow:
    ends = dict.fromkeys(percent_text(module.distance) for module in (modules[-1], modules[0]))
    names = [change.name for module in modules for change in module.changes]
    kinds = listing(sorted({last(name) for name in names if parent(name)}, reverse=True))
    return WeightRow(
        fold_places(Module(module.name) for module in modules), " to ".join(ends), kinds, len(names), names[0]
    )


def pooled_distance(changes: list[WeightChange]) -> float:
    """Return the distance of a module's changed tensors, taken as one. A count of steps would drown the others."""
    values = [change for change in changes if not change.is_counter] or changes
    moved, length = math.hypot(*(own.moved for own in values)), math.hypot(*(own.length for own in values))
    return moved / length if length and not math.isnan(moved) else math.inf


def percent_text(distance: float) -> str:
    if not math.isfinite(distance):
        return "unmeasured"
    return f"{distance:,.0%}" if distance >= 0.1 else f"{distance * 100:.2g}%"


def _module_of(name: str) -> str:
    return parent(name) or name


def _folded(tensors: Iterable[str]) -> str:
    return _patterns(map(_module_of, tensors))


def _patterns(names: Iterable[str]) -> str:
    by_stem = defaultdict[str, list[Module]](list)
    for name in names:
        by_stem[stem(name)].append(Module(name))
    return listing(map(fold_places, by_stem.values()))
