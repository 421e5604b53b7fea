"""Judge each scenario against the old version, so that a model which never had a property cannot lose it."""

import math
from collections.abc import Iterator

from graphdiff.compare.agreement import Agreement, compare_runs
from graphdiff.compare.comparison import Comparison
from graphdiff.compare.initial_weights import starts_otherwise
from graphdiff.compare.module_pairs import module_pairs
from graphdiff.compare.profile import Profile
from graphdiff.compare.scenario_results import Answer, Difference, Doubt, Fault, ScenarioResult
from graphdiff.compare.tolerance import tolerance_of
from graphdiff.graph.distance import gap
from graphdiff.graph.model import STATE_ROLES
from graphdiff.graph.names import parent
from graphdiff.graph.probe import Probe, ScenarioRecord, Trace
from graphdiff.graph.scenarios import Consistency, NoiseSource, Omission, Scenario

_FACTOR = 50  # on the first run's tolerance, since other lengths and a backward pass enlarge rounding errors
_INCONSISTENT = 1e-4  # a right cache or mask gives under 1e-6
_NOISE_TOLERANCE = 0.01
# Rounding moves the error in a narrow format up to threefold. Above a tenth, the old version was already unusable.
_PRECISION_RATIO, _PRECISION_FLOOR, _USABLE = 8, 0.02, 0.1


def judge_scenarios(comparison: Comparison) -> dict[Scenario, ScenarioResult]:
    """Return the result of each scenario that applies to the new model, if the old one has scenarios at all."""
    old, new = comparison.old.probe, comparison.new.probe
    if not (old and new and old.scenarios and new.scenarios):
        return {}
    judge = _ScenarioJudge(comparison, old, new)
    return {name: judge.result(name) for name in Scenario if name in new.scenarios}


def is_improved(old: Probe, new: Probe) -> bool:
    """Return True if the new model passes a trial that the old one failed, which a stored snapshot has to show."""
    shared = [
        (name, old.scenarios[name], new.scenarios[name])
        for name in Scenario
        if name in old.scenarios.keys() & new.scenarios
    ]
    has_mended_check = any(_worse_checks(name, now, was).differences for name, was, now in shared)
    return has_mended_check or any(any(_failures(now, was)) for _, was, now in shared)


class _ScenarioJudge:
    def __init__(self, comparison: Comparison, old: Probe, new: Probe) -> None:
        self.comparison, self.old, self.new = comparison, old, new
        self.pairs, self.tolerance = module_pairs(comparison), min(_FACTOR * tolerance_of(comparison, old, new), 5e-3)
        results = comparison.results
        self.can_compare_values = results.runs_agree and (results.by_name or results.is_converted)

    def result(self, name: Scenario) -> ScenarioResult:
        was, now = self.old.scenarios.get(name), self.new.scenarios[name]
        if was and not was.omission and now.omission is Omission.FAILED:
            return ScenarioResult((Difference(Fault.RAISES, now.failed_in),))
        if omitted := next((each for each in (now, was) if each and each.omission), None):
            return ScenarioResult((), omitted.omission, omitted.about)
        if not was:
            return ScenarioResult((), Doubt.ONE_SIDE)
        if name is Scenario.INITIAL_WEIGHTS:
            return ScenarioResult(tuple(self._other_starts(was, now)))
        if name in (Scenario.DECODING, Scenario.PADDING, Scenario.PRECISION):
            return _worse_checks(name, was, now)
        return {Scenario.TRAINING: self._training, Scenario.GRADIENTS: self._gradients, Scenario.SIZES: self._sizes}[
            name
        ](was, now)

    def _other_starts(self, was: ScenarioRecord, now: ScenarioRecord) -> Iterator[Difference]:
        old, new = self.comparison.old, self.comparison.new
        before, after = ({each.name: each for each in record.starts} for record in (was, now))
        paired = [
            (old.nodes[a], y) for y, a in zip(new.nodes, new.partner, strict=True) if a >= 0 and y.role in STATE_ROLES
        ]
        resized = {parent(y.name or "") for x, y in paired if x.shape != y.shape}  # a bias follows its layer's fan-in
        names = [(x.name, y.name) for x, y in paired if parent(y.name or "") not in resized]
        # A weight that was tied or untied has a node on one side only, and is still held under its name.
        one_sided = {node.name for node in old.nodes} ^ {node.name for node in new.nodes}
        names += [(name, name) for name in after if name in one_sided]
        if port := self.comparison.port:  # a converted weight rightly starts from other values
            names = [(x, y) for x, y in names if port.conversion.is_copied(x or "", y or "")]
        for x, y in names:
            if x in before and y in after and starts_otherwise(before[x], after[y]):
                yield Difference(Fault.STARTS_OTHERWISE, parent(y), starts=(before[x], after[y]))

    def _training(self, was: ScenarioRecord, now: ScenarioRecord) -> ScenarioResult:
        if self.comparison.results.answer is Answer.DIFFERENT and self.comparison.results.by_name:
            found = self._compared(was, now, "step")
            if not isinstance(found, Doubt) and not found.is_same:
                return ScenarioResult(follows_results_at=found.diverges_at or "", profile=found.profile)
        agreement = self._agreement(was, now, "step")
        if isinstance(agreement, Doubt):
            return ScenarioResult((), agreement)
        if not agreement.is_same:
            return ScenarioResult((Difference(Fault.OTHER_OUTPUTS, agreement.diverges_at),), profile=agreement.profile)
        before, after = dict(was.state), dict(now.state)
        if self.comparison.results.is_converted:  # the state may have other names, and be converted itself
            is_as_much = sum(each.count for each in before.values()) == sum(each.count for each in after.values())
            before = after if is_as_much else before
        written = (
            module
            for module in after | before
            if module not in before.keys() & after or gap(before[module], after[module]) > max(self.tolerance, 1e-4)
        )
        other_state = (Difference(Fault.OTHER_STATE, module) for module in written)
        return ScenarioResult((*_other_noise(was.noise, now.noise), *other_state), profile=agreement.profile)

    def _gradients(self, was: ScenarioRecord, now: ScenarioRecord) -> ScenarioResult:
        if was.redrawn_in is None and now.redrawn_in is not None:
            return ScenarioResult((Difference(Fault.NOISE_REDRAWN, now.redrawn_in),))
        before, after = was.traces.get("backward"), now.traces.get("backward")
        forward, backward = self._agreement(was, now, "forward"), self._agreement(was, now, "backward")
        is_comparable = not isinstance(forward, Doubt) and forward.is_same and not isinstance(backward, Doubt)
        module = backward.diverges_at if is_comparable and not isinstance(backward, Doubt) else None
        if before and after and before.is_finite and not after.is_finite and now.traces["forward"].is_finite:
            return ScenarioResult((Difference(Fault.NOT_FINITE, module),))
        if self.comparison.results.is_converted:
            return ScenarioResult((), Doubt.OTHER_RESULTS)
        if not is_comparable or isinstance(backward, Doubt):
            return ScenarioResult((), backward if isinstance(backward, Doubt) else Doubt.OTHER_RESULTS)
        differences = () if backward.is_same else (Difference(Fault.OTHER_GRADIENTS, module),)
        return ScenarioResult(differences, profile=backward.profile)

    def _sizes(self, was: ScenarioRecord, now: ScenarioRecord) -> ScenarioResult:
        differences, doubts = list(_failures(was, now)), []
        ran = [trial for trial in now.traces if _ran(was.traces.get(trial)) and _ran(now.traces[trial])]
        compared: dict[str, Agreement] = {}
        for trial in ran:
            if isinstance(agreement := self._agreement(was, now, trial), Doubt):
                doubts.append(agreement)
                continue
            compared[trial] = agreement
            if not agreement.is_same:
                differences.append(Difference(Fault.OTHER_OUTPUTS, agreement.diverges_at, trial))
        if not compared:
            return ScenarioResult(tuple(differences), doubts[0] if doubts else Doubt.NEVER_HELD)
        worst = max(compared, key=lambda trial: (not compared[trial].is_same, compared[trial].distance))
        return ScenarioResult(tuple(differences), profile=compared[worst].profile._replace(trial=worst))

    def _agreement(self, was: ScenarioRecord, now: ScenarioRecord, trial: str) -> Agreement | Doubt:
        return self._compared(was, now, trial) if self.can_compare_values else Doubt.OTHER_RESULTS

    def _compared(self, was: ScenarioRecord, now: ScenarioRecord, trial: str) -> Agreement | Doubt:
        before, after = was.traces.get(trial), now.traces.get(trial)
        if not before or not after or before.inputs != after.inputs:
            return Doubt.OTHER_INPUTS
        if was.sampled != now.sampled:
            return Doubt.OTHER_DRAWS
        if self.comparison.results.is_converted:
            from graphdiff.compare.ported import compare_ported_runs

            return compare_ported_runs(before, after, self.pairs, self.tolerance)
        return compare_runs(before, after, self.pairs, self.tolerance)


def _ran(trace: Trace | None) -> bool:
    return trace is not None and trace.failed_in is None


def _failures(was: ScenarioRecord, now: ScenarioRecord) -> Iterator[Difference]:
    """Yield each trial on which the old model ran and the new one raises an error."""
    for trial, trace in now.traces.items():
        if (before := was.traces.get(trial)) and _ran(before) and not _ran(trace) and before.inputs == trace.inputs:
            yield Difference(Fault.RAISES, trace.failed_in, trial)


def _worse_checks(name: Scenario, was: ScenarioRecord, now: ScenarioRecord) -> ScenarioResult:
    """Return the trials in which the old model agreed with itself and the new one does not."""
    usable = _USABLE if name is Scenario.PRECISION else _INCONSISTENT
    held = {check.trial: check.error for check in was.checks if check.error is not None and check.error < usable}
    judged = [(held[check.trial], check) for check in now.checks if check.trial in held]
    differences = tuple(_difference(before, check) for before, check in judged if _is_worse(name, before, check.error))
    profiles = (
        Profile(((check.module or "", check.error),), _most_error(name, before), check.trial)
        for before, check in judged
        if check.error is not None
    )
    worst = max(profiles, key=lambda profile: profile.distances[0][1] / profile.tolerance, default=None)
    return ScenarioResult(differences, None if judged else Doubt.NEVER_HELD, profile=worst)


def _is_worse(name: Scenario, before: float, after: float | None) -> bool:
    return after is None or after > _most_error(name, before)


def _most_error(name: Scenario, before: float) -> float:
    if name is Scenario.PRECISION:
        return max(_PRECISION_RATIO * before, _PRECISION_FLOOR)
    return max(_INCONSISTENT, 10 * before)


def _difference(before: float, check: Consistency) -> Difference:
    if check.error is None:
        return Difference(Fault.RAISES, check.module, check.trial)
    return Difference(Fault.OTHER_ERROR, check.module, check.trial, (before, check.error))


def _other_noise(old: tuple[NoiseSource, ...], new: tuple[NoiseSource, ...]) -> Iterator[Difference]:
    """Yield a difference if the sources of noise are others, unless together they still give the same amount."""
    gone, come = list(old), []
    for source in new:
        twin = next((each for each in gone if math.isclose(each.amount, source.amount, rel_tol=2e-3)), None)
        gone.remove(twin) if twin else come.append(source)
    before, after = (math.hypot(*(each.amount for each in sources)) for sources in (gone, come))
    if not math.isclose(before, after, rel_tol=_NOISE_TOLERANCE):
        largest = max(before, after)
        yield Difference(Fault.OTHER_NOISE, (come or gone)[0].module, amounts=(before / largest, after / largest))
