"""Judge each scenario against the old version, so that a model which never had a property cannot lose it."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from graphdiff.compare.comparison import Comparison
from graphdiff.compare.outcomes import (
    Answer,
    Difference,
    Different,
    Doubt,
    Fault,
    Inapplicable,
    Outcome,
    Same,
    Unknown,
    combined,
    regressed,
)
from graphdiff.compare.runs.agreement import Agreement, compare_runs
from graphdiff.compare.runs.initial_weights import other_starts
from graphdiff.compare.runs.left_values import other_left_values, other_state
from graphdiff.compare.runs.profile import Profile
from graphdiff.compare.runs.tolerance import tolerance_of
from graphdiff.compare.structure.module_pairs import module_pairs
from graphdiff.graph import tolerances
from graphdiff.graph.probe import Probe, ScenarioRecord
from graphdiff.graph.scenarios import Consistency, NoiseSource, Omission, Scenario


def judge_scenarios(comparison: Comparison) -> list[Outcome]:
    """Return the outcome of each scenario that either version has."""
    old, new = comparison.old.probe, comparison.new.probe
    if not (old and new and old.by_name and new.by_name):
        return []
    judge = _ScenarioJudge(comparison, old, new)
    return [judge.outcome(name) for name in Scenario if name in old.scenarios or name in new.scenarios]


class _ScenarioJudge:
    def __init__(self, comparison: Comparison, old: Probe, new: Probe) -> None:
        self.comparison, self.old, self.new = comparison, old, new
        self.pairs, self.results = module_pairs(comparison), comparison.results
        self.tolerance = min(
            tolerances.SCENARIO_FACTOR * tolerance_of(comparison, old, new), tolerances.LOOSEST_SCENARIO
        )
        self.is_one_method = old.has_method_of(new)
        self.has_same_draws = old.has_factors == new.has_factors

    def outcome(self, name: Scenario) -> Outcome:
        was, now = self.old.scenarios.get(name), self.new.scenarios.get(name)
        if name in (*self.old.turned_off, *self.new.turned_off):
            return Inapplicable(name, Doubt.TURNED_OFF)
        if any(record and record.omission is Omission.NO_RECIPE for record in (was, now)):
            return Inapplicable(name, Omission.NO_RECIPE)
        if name is Scenario.HISTORY:
            return self._history(was, now)
        if not was:
            return Inapplicable(name, Doubt.NEW_ONLY) if self.is_one_method else Unknown(name, Doubt.OLDER_SNAPSHOT)
        if not now:
            return Inapplicable(name, was.omission) if was.omission else Unknown(name, Doubt.OLD_ONLY)
        if now.guessed and _only_raised(was) and _only_raised(now):
            return Unknown(name, Omission.NOT_FOUND, now.guessed)
        if was.omission or now.omission:
            return self._omitted(name, was, now)
        if name is Scenario.INITIAL_WEIGHTS:
            return regressed(name, list(other_starts(self.comparison, was, now)))
        if name is Scenario.PRECISION and not self.has_same_draws:  # where a format overflows depends on the weights
            return Unknown(name, Doubt.OTHER_INPUTS if self.is_one_method else Doubt.OLDER_SNAPSHOT)
        if name is Scenario.TRAINING:
            return self._training(was, now)
        if name is Scenario.GRADIENTS:
            return self._gradients(was, now)
        trials = self._trials(name, was, now)
        if was.mask_form != now.mask_form:
            trials.append(Unknown(name, Doubt.OTHER_MASK))
        return combined(name, trials)

    def _trials(self, name: Scenario, was: ScenarioRecord, now: ScenarioRecord) -> list[Outcome]:
        """Return the outcome of each trial that either version made or should have made."""
        before, after = ({check.trial: check for check in record.checks} for record in (was, now))
        unmade = {each.trial: each for each in (*was.unmade, *now.unmade)}
        outcomes: list[Outcome] = []
        for trial in dict.fromkeys([*after, *now.traces, *before, *was.traces, *unmade]):
            if trial in unmade:
                outcomes.append(Unknown(name, unmade[trial].omission, unmade[trial].about))
            elif trial in before and trial in after:
                outcomes.append(self._trial(name, before[trial], after[trial]))
            elif trial in was.traces and trial in now.traces:
                outcomes.append(self._size(was, now, trial))
            elif not self.is_one_method:
                outcomes.append(Unknown(name, Doubt.OLDER_SNAPSHOT))
            else:
                outcomes.append(
                    Unknown(name, Doubt.ONE_SIDED if self.results.runs_agree else Doubt.OTHER_RESULTS, trial)
                )
        return outcomes

    def _omitted(self, name: Scenario, was: ScenarioRecord, now: ScenarioRecord) -> Outcome:
        """Return the outcome of a scenario that one version or both did not finish."""
        if {was.omission, now.omission} <= {Omission.FAILED, None}:
            return self._raised(name, "", _failure(was), _failure(now))
        if now.omission:
            return Unknown(name, now.omission, now.about)
        assert was.omission
        return Unknown(name, was.omission, was.about) if self.is_one_method else Unknown(name, Doubt.OLDER_SNAPSHOT)

    def _raised(self, name: Scenario, trial: str, before: str | None, after: str | None) -> Outcome:
        """Return the outcome of a trial in which a version raised an error. Each gives the module that did."""
        if before is None:
            return regressed(name, [Difference(Fault.RAISES, after, trial)])
        if after is None:
            return self._mended(name, Difference(Fault.RAISES, before, trial))
        return Inapplicable(name, Doubt.NEVER_HELD)

    def _mended(self, name: Scenario, fault: Difference) -> Outcome:
        if not self.is_one_method:  # the method of that snapshot may have been at fault
            return Unknown(name, Doubt.OLDER_SNAPSHOT)
        return Different(name, fault.module, mendings=(fault,))

    def _trial(self, name: Scenario, was: Consistency, now: Consistency) -> Outcome:
        """Return the outcome of a trial that holds each version against itself."""
        before, after = was.error, now.error
        if before is None or after is None:
            modules = [check.module or "" if check.error is None else None for check in (was, now)]
            return self._raised(name, now.trial, *modules)
        if not (was.is_measured and now.is_measured):
            return Unknown(name, Doubt.NOT_MEASURED, now.trial)
        usable = tolerances.UNUSABLE if name is Scenario.PRECISION else tolerances.INCONSISTENT
        fault = Difference(Fault.OTHER_ERROR, now.module, now.trial, (before, after))
        profile = Profile(((now.module or "", after),), _most_error(name, before), now.trial)
        if min(before, after) < usable:
            is_worse = after > _most_error(name, before)
        elif name is not Scenario.PRECISION and self.is_one_method and self.results.runs_agree and self.results.by_name:
            is_worse = max(before, after) > min(before, after) * tolerances.OTHER_ERROR_RATIO  # wrong in another way
        else:
            return Inapplicable(name, Doubt.NEVER_HELD)
        if before > _most_error(name, after):
            if name is Scenario.PRECISION and self.results.answer is Answer.DIFFERENT:
                return Different(name, self.results.diverges_at)  # another function has another rounding error
            return self._mended(name, fault._replace(module=was.module))
        return regressed(name, [fault] if is_worse else [], profile)

    def _training(self, was: ScenarioRecord, now: ScenarioRecord) -> Outcome:
        name = Scenario.TRAINING
        if self.results.answer is Answer.DIFFERENT and self.results.by_name:
            found = self._compared(was, now, "step")
            if not isinstance(found, Doubt) and not found.is_same:
                return Different(name, found.diverges_at or "", profile=found.profile)
        step = self._agreement(was, now, "step")
        if isinstance(step, Doubt):
            return Unknown(name, step)
        if not step.is_same:
            return regressed(name, [Difference(Fault.OTHER_OUTPUTS, step.diverges_at)], step.profile)
        first = regressed(name, [*_other_noise(was.noise, now.noise), *self._other_state(was, now)], step.profile)
        if isinstance(first, Different):
            return first
        if not self.is_one_method:
            has_more = any(each.backward_state or each.left or each.repeats_noise for each in (was, now))
            return Unknown(name, Doubt.OLDER_SNAPSHOT) if has_more else first
        return combined(name, [first, self._after_the_step(was, now)])

    def _after_the_step(self, was: ScenarioRecord, now: ScenarioRecord) -> Outcome:
        """Return the outcome of what a step of training leaves behind, and of the step that follows it."""
        name, trial = Scenario.TRAINING, "second step"
        # A model that draws no noise and writes nothing makes no second step, since that would repeat the first.
        was, now = (replace(each, traces={trial: each.traces["step"], **each.traces}) for each in (was, now))
        before, after = was.traces[trial].failed_in, now.traces[trial].failed_in
        if before is not None or after is not None:
            return self._raised(name, trial, before, after)
        if len(now.repeats_noise) > len(was.repeats_noise):
            module = next(each for each in now.repeats_noise if each not in was.repeats_noise)
            return regressed(name, [Difference(Fault.NOISE_REPEATED, module)])
        if len(now.repeats_noise) < len(was.repeats_noise):
            module = next(each for each in was.repeats_noise if each not in now.repeats_noise)
            return self._mended(name, Difference(Fault.NOISE_REPEATED, module))
        differences = self._other_left_values(was, now)
        if not self.results.is_converted:
            tolerance = max(self.tolerance, tolerances.WRITTEN_STATE)
            differences += other_state(was.backward_state, now.backward_state, Fault.OTHER_BACKWARD_STATE, tolerance)
        second = self._compared(was, now, trial)
        if isinstance(second, Doubt):
            return Unknown(name, second)
        if not differences and not second.is_same:
            differences = [Difference(Fault.OTHER_NEXT_STEP, second.diverges_at)]
        return regressed(name, differences)

    def _history(self, was: ScenarioRecord | None, now: ScenarioRecord | None) -> Outcome:
        """Return the outcome of using a model before the example. A version without a record keeps no state."""
        name = Scenario.HISTORY
        if any(not record and probe.is_upgraded for record, probe in ((was, self.old), (now, self.new))):
            return Unknown(name, Doubt.OLDER_SNAPSHOT)
        was, now = was or ScenarioRecord(), now or ScenarioRecord()
        if was.omission or now.omission:
            return self._omitted(name, was, now)
        before, after = ({check.trial: check for check in record.checks} for record in (was, now))
        unmade = {each.trial: Unknown(name, each.omission, each.about) for each in (*was.unmade, *now.unmade)}
        trials = [
            self._trial(name, before.get(trial, Consistency(trial, 0.0)), after.get(trial, Consistency(trial, 0.0)))
            for trial in after | before
            if trial not in unmade
        ]
        trials += unmade.values()
        training = [probe.scenarios.get(Scenario.TRAINING, ScenarioRecord()) for probe in (self.old, self.new)]
        told = [] if any(each.omission for each in training) else self._other_left_values(*training)
        if left := [each for each in self._other_left_values(was, now) if each not in told]:
            trials.append(regressed(name, left))
        outcome = combined(name, trials)
        if isinstance(outcome, Different) and outcome.is_mending and self.results.answer is Answer.DIFFERENT:
            return Different(name, outcome.diverges_at)  # a streaming model that forgets its state is not mended
        return outcome

    def _other_left_values(self, was: ScenarioRecord, now: ScenarioRecord) -> list[Difference]:
        has_same_weights = self.results.is_converted or (self.results.by_name and self.has_same_draws)
        if not self.results.runs_agree or not has_same_weights:
            return []
        # With converted weights, only a loss is sure to keep its layout, and its gradient need not keep its length.
        kept = [replace(each, gradient=None) for each in was.left if each.is_loss]
        return list(other_left_values(kept if self.results.is_converted else was.left, now.left, self.tolerance))

    def _other_state(self, was: ScenarioRecord, now: ScenarioRecord) -> Iterator[Difference]:
        before, after = dict(was.state), dict(now.state)
        is_as_much = sum(each.count for each in before.values()) == sum(each.count for each in after.values())
        if self.results.is_converted and is_as_much:  # the state may have other names, and be converted itself
            return
        yield from other_state(was.state, now.state, Fault.OTHER_STATE, max(self.tolerance, tolerances.WRITTEN_STATE))

    def _gradients(self, was: ScenarioRecord, now: ScenarioRecord) -> Outcome:
        name = Scenario.GRADIENTS
        if was.redrawn_in is None and now.redrawn_in is not None:
            return regressed(name, [Difference(Fault.NOISE_REDRAWN, now.redrawn_in)])
        if was.redrawn_in is not None and now.redrawn_in is None:
            return self._mended(name, Difference(Fault.NOISE_REDRAWN, was.redrawn_in))
        forward, backward = self._agreement(was, now, "forward"), self._agreement(was, now, "backward")
        if not isinstance(forward, Doubt) and not forward.is_same:
            backward = Doubt.OTHER_TRAINING
        elif len(was.traces["forward"].outputs) != len(now.traces["forward"].outputs) and self.results.is_converted:
            return Unknown(name, Doubt.NOT_MEASURED, "backward")  # an output that one side lacks sends gradients too
        if _has_finite_gradients(was) != _has_finite_gradients(now):
            fault = Difference(Fault.NOT_FINITE, None if isinstance(backward, Doubt) else backward.diverges_at)
            return regressed(name, [fault]) if _has_finite_gradients(was) else self._mended(name, fault)
        if isinstance(backward, Doubt):
            return Unknown(name, backward)
        differences = [] if backward.is_same else [Difference(Fault.OTHER_GRADIENTS, backward.diverges_at)]
        return regressed(name, differences, backward.profile)

    def _size(self, was: ScenarioRecord, now: ScenarioRecord, trial: str) -> Outcome:
        name, before, after = Scenario.SIZES, was.traces[trial], now.traces[trial]
        if before.inputs == after.inputs and (before.failed_in is not None or after.failed_in is not None):
            return self._raised(name, trial, before.failed_in, after.failed_in)
        found = self._agreement(was, now, trial)
        if isinstance(found, Doubt):
            return Unknown(name, found)
        profile = found.profile._replace(trial=trial)
        if found.is_same:
            return Same(name, profile)
        return regressed(name, [Difference(Fault.OTHER_OUTPUTS, found.diverges_at, trial)], profile)

    def _agreement(self, was: ScenarioRecord, now: ScenarioRecord, trial: str) -> Agreement | Doubt:
        """Return how far the trial's values agree, which tells something only if those of the plain runs do."""
        if self.results.runs_agree and (self.results.by_name or self.results.is_converted):
            return self._compared(was, now, trial)
        return Doubt.OTHER_RESULTS

    def _compared(self, was: ScenarioRecord, now: ScenarioRecord, trial: str) -> Agreement | Doubt:
        before, after = was.traces.get(trial), now.traces.get(trial)
        if not before or not after or (before.inputs, before.left_out) != (after.inputs, after.left_out):
            return Doubt.OTHER_INPUTS if self.is_one_method else Doubt.OLDER_SNAPSHOT
        if not self.has_same_draws and not self.results.is_converted:
            return Doubt.OTHER_INPUTS if self.is_one_method else Doubt.OLDER_SNAPSHOT
        if was.sampled != now.sampled:
            return Doubt.OTHER_DRAWS if self.is_one_method else Doubt.OLDER_SNAPSHOT
        if self.results.is_converted:
            from graphdiff.compare.runs.ported import compare_ported_runs

            return compare_ported_runs(before, after, self.pairs, self.tolerance)
        return compare_runs(before, after, self.pairs, self.tolerance)


def _only_raised(record: ScenarioRecord) -> bool:
    """Return True if the model raised an error in every trial."""
    return record.omission is Omission.FAILED or (bool(record.checks) and all(c.error is None for c in record.checks))


def _failure(record: ScenarioRecord) -> str | None:
    """Return the module in which a scenario raised an error, or None if it ran."""
    return record.failed_in or "" if record.omission else None


def _has_finite_gradients(record: ScenarioRecord) -> bool:
    """Return False if the backward pass made NaN or infinity of a forward pass that had none."""
    return record.traces["backward"].is_finite or not record.traces["forward"].is_finite


def _most_error(name: Scenario, other: float) -> float:
    """Return the largest error that is as good as the other version's."""
    if name is Scenario.PRECISION:
        return max(tolerances.PRECISION_RATIO * other, tolerances.PRECISION_FLOOR)
    return max(tolerances.INCONSISTENT_RATIO * other, tolerances.INCONSISTENT)


def _other_noise(old: tuple[NoiseSource, ...], new: tuple[NoiseSource, ...]) -> Iterator[Difference]:
    """Yield a difference if the sources of noise are others, unless together they still give the same amount."""
    gone, come = list(old), []
    for source in new:
        alike = [each for each in gone if math.isclose(each.amount, source.amount, rel_tol=tolerances.FOUR_DIGITS)]
        if alike:
            gone.remove(alike[0])
        else:
            come.append(source)
    before, after = (math.hypot(*(each.amount for each in sources)) for sources in (gone, come))
    if not math.isclose(before, after, rel_tol=tolerances.NOISE):
        largest = max(before, after)
        yield Difference(Fault.OTHER_NOISE, (come or gone)[0].module, amounts=(before / largest, after / largest))
