"""Measure how far two models' outputs are apart, whether that is rounding, and where it starts."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from graphdiff.compare.runs.divergence import CallPair, first_divergence
from graphdiff.compare.runs.pairing import paired_outputs
from graphdiff.graph import tolerances
from graphdiff.graph.distance import Incomparable, distance
from graphdiff.graph.drift import Drift, Mismatch
from graphdiff.record.backend import AS_SHIPPED, OWN_WEIGHTS, Backend, ModelError, Observation
from graphdiff.record.shipped.activations import Array, Arrays
from graphdiff.record.shipped.locating import RELATED, PairedRuns
from graphdiff.record.shipped.padding import Padding
from graphdiff.record.shipped.trials import Trial

# A backend, or what a model in another process showed in each trial.
Side = Backend | list[Observation | ModelError]

_CLEARLY_WORSE = 2  # a further trial is told in the place of the first if it is so many times further apart


def measure(old: Side, new: Side, trials: Sequence[Trial]) -> Drift:
    """Return the drift in the first trial, or in a further one that shows a fault more clearly."""
    first = _Measurement(old, new, trials[0], 0)
    chosen = first.compared()
    if chosen.obstacle:
        return chosen
    chosen = first.located(chosen)
    modules, largest, failed_trial = chosen.modules, chosen.distance or 0.0, 0
    made, not_run = [trials[0].sizes], []
    for place, trial in enumerate(trials[1:], 1):
        if chosen.mismatch:
            break
        measurement = _Measurement(old, new, trial, place)
        drift = measurement.compared()
        if drift.obstacle:
            not_run.append((trial.sizes, drift.obstacle[1]))
            continue
        made.append(trial.sizes)
        largest = max(largest, drift.distance or 0.0)
        if _is_news(drift, chosen):
            drift = measurement.located(drift)
            if chosen.is_same or not drift.is_same:
                chosen, failed_trial = drift, len(made) - 1
    return replace(
        chosen,
        distance=largest if chosen.is_same else chosen.distance,
        largest_distance=largest,
        trials=tuple(made),
        failed_trial=0 if chosen.is_same else failed_trial,
        not_run=tuple(not_run),
        is_drawn=all(trial.is_drawn for trial in trials),
        modules=chosen.modules or modules,
    )


def _is_news(drift: Drift, known: Drift) -> bool:
    """Return True if a further trial shows a difference that the known one does not account for."""
    if drift.is_same:
        return False
    if drift.distance is None or known.distance is None or drift.distance <= tolerances.OWN_WEIGHTS:
        return known.is_same or drift.distance is None
    if known.is_same and (not known.rounding or drift.distance > tolerances.ALL_MODULES[known.rounding]):
        return True
    return drift.distance > _CLEARLY_WORSE * known.distance


class _Measurement:
    """One trial of both models."""

    def __init__(self, old: Side, new: Side, trial: Trial, place: int) -> None:
        self._old, self._new, self._trial, self._place = old, new, trial, place
        self._padding = Padding(trial.inputs, trial.attention_masks)
        self._has_other_whole_numbers = False

    def compared(self) -> Drift:
        """Return the drift of the outputs, with no place."""
        try:
            before = self._run(self._old).outputs
        except ModelError as error:
            return Drift(("old", error.reason))
        try:
            after = self._run(self._new).outputs
        except ModelError as error:
            return Drift(mismatch=Mismatch.FAILS, about=error.reason) if self._place else Drift(("new", error.reason))
        return self._outputs_compared(before, after)

    def located(self, drift: Drift) -> Drift:
        """Return the drift with its place and each module's distance, or as it is if a runtime does not show those."""
        if drift.mismatch is Mismatch.FAILS:
            return drift
        try:
            runs = PairedRuns(*(self._run(side, notes_ops=True).activations for side in (self._old, self._new)))
        except ModelError:
            return drift
        drift = replace(drift, modules=_shortened(runs.module_distances()))
        if drift.is_same:
            return drift
        tolerance = min(tolerances.OWN_WEIGHTS, max((drift.distance or 1) / 20, tolerances.RUNTIME_NOISE))
        drift = replace(drift, diverges_at=runs.diverges_at(tolerance))
        errors = self._added_errors(runs)
        if not drift.distance or not errors:
            return drift
        dtypes = {each.dtype for each in (*runs.old, *runs.new)}
        dtype = next((name for name in tolerances.ONE_MODULE if name in dtypes), "float32")
        faults = {module: error for module, error in errors.items() if error > tolerances.ONE_MODULE[dtype]}
        if not faults and drift.distance <= tolerances.ALL_MODULES[dtype] and not self._has_other_whole_numbers:
            return replace(drift, is_same=True, diverges_at=None, rounding=dtype)
        if faults and dtype != "float32":  # every module drifts a little, so the first that drifts says nothing
            calls = [CallPair(module, 0, error) for module, error in faults.items()]
            drift = replace(drift, diverges_at=first_divergence(calls, tolerances.ONE_MODULE[dtype]))
        return replace(drift, added_errors=tuple(sorted(_shortened(faults), key=lambda each: -each[1])))

    def _run(self, side: Side, notes_ops: bool = False, forced: Arrays | None = None) -> Observation:
        if not isinstance(side, list):
            inputs = {**self._trial.inputs, **(forced or {})}
            return side.run(OWN_WEIGHTS, inputs, AS_SHIPPED._replace(notes_ops=notes_ops))
        observed = side[self._place]
        if isinstance(observed, ModelError):
            raise observed
        return observed

    def _outputs_compared(self, old: Arrays, new: Arrays) -> Drift:
        names = paired_outputs(*({name: each.shape for name, each in side.items()} for side in (old, new)))
        if not names:
            return Drift(mismatch=Mismatch.OTHER_SHAPE, about=f"{_shapes(*old.values())} → {_shapes(*new.values())}")
        distances = [0.0]
        for name, new_name in names.items():
            before, after = self._padding.left_out(old[name], new[new_name])
            apart = distance(before, after)
            if apart is Incomparable.OTHER_SHAPE:
                return Drift(mismatch=Mismatch.OTHER_SHAPE, about=f"{_shapes(before)} → {_shapes(after)}")
            if apart is Incomparable.NOT_FINITE:
                return Drift(mismatch=Mismatch.NOT_FINITE, about=_side_not_finite(before, after))
            if not isinstance(apart, Incomparable):
                distances.append(apart)
            if before.dtype.kind in "biu" and not np.array_equal(before, after):
                self._has_other_whole_numbers = True
        if not any(np.isfinite(old[name]).any() for name in names):
            return Drift(("old", "its outputs are all NaN or infinity"))
        unpaired = [name for name in old if name not in names] + [name for name in new if name not in names.values()]
        is_same = max(distances) <= tolerances.OWN_WEIGHTS and not self._has_other_whole_numbers
        return Drift(is_same=is_same, distance=max(distances), unpaired_outputs=tuple(unpaired))

    def _added_errors(self, runs: PairedRuns) -> dict[str, float]:
        """Return the error of each new module when it gets the old run's values, which leaves out what it inherits."""
        references, forced = {}, {}
        for place, reference in runs.counterparts.items():
            each = runs.new[place]
            if each.name and reference.values is not None:
                references[each.name] = reference._replace(values=reference.values.reshape(each.values.shape))
                forced[each.name] = _cast(references[each.name].values, each.values.dtype)
        try:
            activations = self._run(self._new, notes_ops=True, forced=forced).activations if forced else ()
        except ModelError:
            return {}
        errors: dict[str, float] = {}
        for each in activations:
            if each.name in references:
                module = references[each.name].module or each.module
                apart = distance(*self._padding.left_out(references[each.name].values, each.values))
                error = 1.0 if isinstance(apart, Incomparable) else apart
            elif each.is_output and each.sketch:  # it has drifted too far to be paired
                module, error = each.module, RELATED
            else:
                continue
            errors[module] = max(error, errors.get(module, 0))
        return errors


def _cast(values: Array, dtype: np.dtype[np.floating]) -> Array:
    """Return floats in another format. A wider format's mask stays finite, or a row of it would become NaN."""
    narrowed: Array = values.astype(np.float64).clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    return narrowed


def _side_not_finite(old: Array, new: Array) -> str:
    """Return the one side that holds NaN or infinity, or "" if both do."""
    if np.isfinite(old).all():
        return "new"
    return "old" if np.isfinite(new).all() else ""


def _shapes(*tensors: Array) -> str:
    return ", ".join(f"({', '.join(map(str, values.shape))})" for values in tensors)


def _shortened(distances: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    return tuple((module, float(f"{apart:.3g}")) for module, apart in distances.items() if math.isfinite(apart))
