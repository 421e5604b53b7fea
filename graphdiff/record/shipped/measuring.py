"""Measure how far two runners' outputs are apart, whether that is rounding, and where it starts."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from graphdiff.graph.drift import Drift, Mismatch
from graphdiff.record.shipped.runner import Activation, Array, Arrays, RunError, Runner, Trial
from graphdiff.record.shipped.twins import RELATED, counterparts, first_drift, module_distances

# Faithful float32 exports were at most 3e-6 from their models, and ONNX Runtime's fusions 2e-6 from the plain file.
_SAME, _LEAST_NOISE = 1e-4, 5e-6
# What one op's rounding may add: eight times the format's precision, since sums are rounded on the way too.
_ROUNDING = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 1e-5}
_MOST_FROM_ROUNDING = {"bfloat16": 0.1, "float16": 0.02, "float32": 1e-3}


def measure(old: Runner, new: Runner, trials: Sequence[Trial]) -> Drift:
    """Return the drift in the first trial in which the results differ, or else in that with the largest distance."""
    found: list[tuple[Drift, Trial]] = []
    for trial in trials:
        try:
            before = old.outputs(trial)
        except RunError as error:
            if not found:
                return Drift(("old", str(error)))
            continue  # the old model need not take another size
        try:
            found.append((_compared(before, new.outputs(trial)), trial))
        except RunError as error:
            if not found:
                return Drift(("new", str(error)))
            found.append((Drift(mismatch=Mismatch.FAILS, about=str(error)), trial))
    drifts: list[Drift] = []
    for drift, trial in found:
        drifts.append(drift if drift.is_same and drifts else _located(drift, old, new, trial))
        if not drifts[-1].is_same:
            break
    place = None if drifts[-1].is_same else len(drifts) - 1
    chosen = drifts[place] if place is not None else max(drifts, key=lambda drift: drift.distance or 0)
    sizes = tuple("×".join(map(str, next(iter(trial.inputs.values()), np.empty(())).shape)) for _, trial in found)
    modules = chosen.modules or drifts[0].modules
    return replace(chosen, trials=sizes, failed_trial=place or 0, is_drawn=trials[0].is_drawn, modules=modules)


def _compared(old: Arrays, new: Arrays) -> Drift:
    pairs = _paired(old, new)
    unpaired = (*(name for name in old if name not in pairs), *(name for name in new if name not in pairs.values()))
    if not pairs:
        return Drift(
            mismatch=Mismatch.OTHER_SHAPE, about=" → ".join(", ".join(map(_shape, s.values())) for s in (old, new))
        )
    for before, after in ((old[x], new[y]) for x, y in pairs.items()):
        if before.shape != after.shape:
            return Drift(mismatch=Mismatch.OTHER_SHAPE, about=f"{_shape(before)} → {_shape(after)}")
        if (np.isfinite(before) != np.isfinite(after)).any():
            return Drift(mismatch=Mismatch.NOT_FINITE, about="new" if np.isfinite(before).all() else "old")
    if not any(np.isfinite(old[name]).any() for name in pairs):
        return Drift(("old", "its outputs are all NaN or infinity"))
    distance = max(_distance(old[x], new[y]) for x, y in pairs.items())
    is_exact = all(np.array_equal(old[x], new[y]) for x, y in pairs.items() if old[x].dtype.kind in "biu")
    return Drift(is_same=distance <= _SAME and is_exact, distance=distance, unpaired_outputs=unpaired)


def _paired(old: Arrays, new: Arrays) -> dict[str, str]:
    """Return each old output's partner: by name, or in order, or of unequally many the next one of its shape."""
    if len(old) == len(new):
        return dict(zip(old, old if old.keys() == new.keys() else new, strict=True))
    pairs = {name: name for name in old if name in new and not name.startswith("#")}
    for name in (name for name in old if name not in pairs):
        if alike := [other for other in new if other not in pairs.values() and new[other].shape == old[name].shape]:
            pairs[name] = alike[0]
    return pairs


def _distance(old: Array, new: Array) -> float:
    finite = np.isfinite(old) & np.isfinite(new)
    before, after = (each[finite].astype(np.float64) for each in (old, new))
    # A score that is masked with a huge number on both sides would drown the others.
    before, after = (each[(before > -1e30) | (after > -1e30)] for each in (before, after))
    size = np.linalg.norm(before) or np.linalg.norm(after)
    return min(float(np.linalg.norm(before - after) / size), 1e30) if size else 0.0


def _located(drift: Drift, old: Runner, new: Runner, trial: Trial) -> Drift:
    """Return the drift with its place and each module's distance, or as it is if a runtime does not show those."""
    if drift.obstacle or drift.mismatch is Mismatch.FAILS:
        return drift
    with contextlib.suppress(RunError):
        before, after = old.activations(trial), new.activations(trial)
        last = module_distances(before, after, _SAME)
        drift = replace(drift, modules=tuple((module, _short(own)) for module, own in last.items()))
        if drift.is_same:
            return drift
        tolerance = min(_SAME, max((drift.distance or 1) / 20, _LEAST_NOISE))
        drift = replace(drift, diverges_at=first_drift(before, after, tolerance))
        errors = dict(_added_errors(before, after, new, trial)) if drift.distance else {}
        dtype = next((name for name in _ROUNDING if any(each.dtype == name for each in (*before, *after))), "float32")
        if errors and max(errors.values()) <= _ROUNDING[dtype] and (drift.distance or 0) <= _MOST_FROM_ROUNDING[dtype]:
            return replace(drift, is_same=True, diverges_at=None, rounding=dtype)
        ranked = sorted(((m, _short(e)) for m, e in errors.items() if e > _ROUNDING[dtype]), key=lambda each: -each[1])
        drift = replace(drift, added_errors=tuple(ranked))
        if dtype != "float32" and ranked:  # every module drifts a little, so the first says nothing
            drift = replace(drift, diverges_at=next(module for module in errors if errors[module] > _ROUNDING[dtype]))
    return drift


def _added_errors(
    before: list[Activation], after: list[Activation], new: Runner, trial: Trial
) -> Iterator[tuple[str, float]]:
    """Yield the error of each new module when it gets the old run's values, which leaves out what it inherits."""
    references = {
        each.name: (reference.values.reshape(each.values.shape), reference.module)
        for reference, each in counterparts(before, after)
        if reference.values is not None and each.values is not None and each.name
    }
    if not references:
        return
    dtypes, errors = {each.name: each.dtype for each in after}, dict[str, float]()
    forced = {name: values.astype(dtypes[name]) for name, (values, _) in references.items()}
    for each in new.activations(trial, forced):
        if each.name in references and each.values is not None:
            values, module = references[each.name]
            is_alike = values.shape == each.values.shape
            error = _distance(values, each.values) if is_alike else math.inf
            errors[module or each.module] = max(error, errors.get(module or each.module, 0))
        elif each.is_output and each.marks is not None:  # it has drifted too far to be paired
            errors[each.module] = max(RELATED, errors.get(each.module, 0))
    yield from errors.items()


def _shape(values: Array) -> str:
    return f"({', '.join(map(str, values.shape))})"


def _short(number: float) -> float:
    return float(f"{min(number, 1e30):.3g}")
