"""The sentences about scenarios."""

from collections.abc import Iterable, Sequence

from graphdiff.compare.comparison import Comparison, Results
from graphdiff.compare.outcomes import (
    Answer,
    Check,
    Difference,
    Different,
    Doubt,
    Exceptions,
    Fault,
    Inapplicable,
    Reason,
    Same,
    Unknown,
)
from graphdiff.graph.probe import Variation
from graphdiff.graph.scenarios import NOT_FINITE, InitialValues, Omission, Scenario
from graphdiff.graph.tolerances import INCONSISTENT
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.results import converted_text, first_in

NAMES: dict[Check, str] = {
    Scenario.INITIAL_WEIGHTS: "initial weights",
    Scenario.TRAINING: "training",
    Scenario.GRADIENTS: "gradients",
    Scenario.DECODING: "decoding",
    Scenario.PADDING: "padding",
    Scenario.SIZES: "other sizes",
    Scenario.PRECISION: "half precision",
    Scenario.HISTORY: "kept state",
    Variation.VARIED: "varied inputs",
    Variation.LARGE: "large inputs",
    Variation.GIVEN: "the example's own values",
    Variation.RANGE: "values in the example's range",
    Variation.INDICES: "other indices",
    Variation.AGAIN: "a further call",
}
WHERE: dict[Check, str] = {
    Scenario.INITIAL_WEIGHTS: "in its initial weights",
    Scenario.TRAINING: "in training",
    Scenario.GRADIENTS: "in its gradients",
    Scenario.DECODING: "with a cache",
    Scenario.PADDING: "with padding",
    Scenario.SIZES: "at other sizes",
    Scenario.PRECISION: "in half precision",
    Scenario.HISTORY: "in the state that it keeps",
}
_TRIALS_AS_SUBJECTS = (Scenario.TRAINING, Scenario.DECODING, Scenario.PADDING, Scenario.HISTORY)
_REASONS: dict[Reason, str] = {
    Omission.TOO_COSTLY: "over the limit; record with `--scenario-limit {}`",
    Omission.FAILED: "{}; GRAPHDIFF_DEBUG=1 shows why",
    Omission.OWN_FAULT: "graphdiff itself failed, with {}; GRAPHDIFF_DEBUG=1 shows where",
    Omission.TOO_SHORT: "the example has under 4 positions",
    Omission.NO_RECIPE: "a bare module may be trained; give a recipe",
    Omission.NOT_FOUND: "it is not clear how to use `{}`; the recipe can say so, as docs/scenarios.md shows",
    Omission.NOT_CARRIED: "a trained weight comes from a frozen one, or from a converter that autograd cannot follow",
    Omission.NO_SEQUENCE: "the recipe has a function for it, and no input with one axis of positions was found",
    Omission.NOT_AS_PROBED: "{} runs there on its own weights and inputs, but not on graphdiff's drawn ones",
    Omission.NO_KERNEL: "torch has no CPU kernel for an op of {} in that format",
    Doubt.ONE_SIDED: "only one version made the trial '{}'",
    Doubt.OTHER_MASK: "the two take their masks in other forms",
    Doubt.OTHER_RESULTS: "the plain runs are not known to agree on weights of the same names",
    Doubt.OTHER_TRAINING: "the two give other outputs in train mode",
    Doubt.OTHER_INPUTS: "the two ran on other inputs, or train other parameters",
    Doubt.OTHER_DRAWS: "the two draw random numbers in other ways, which have no mean to compare",
    Doubt.NOT_MEASURED: "it is not clear which outputs correspond in the trial '{}'",
    Doubt.UNEXERCISED: "only one version has `{}` there, and no run let it act",
    Doubt.OLD_ONLY: "the old version had this use, and none was found in the new one",
    Doubt.OLDER_SNAPSHOT: "the old snapshot is in an earlier format; `graphdiff snapshot --rewrite` renews it",
}


def with_exceptions(answer: str, results: Results, exceptions: Exceptions) -> str:
    """Return the answer of the forward pass, followed by the checks that differ, were mended or were not made."""
    if results.answer is Answer.SAME and any(exceptions):
        answer = f"Same results in one pass{converted_text(results)}"
    if exceptions.regressed and results.answer is not Answer.DIFFERENT:
        joint = "but not" if results.answer is Answer.SAME else "and not the same"
        answer += f", {joint} {places_text(exceptions.regressed)}"
    if exceptions.mended:
        answer += f"; mended: {names_text(exceptions.mended)}"
    if exceptions.unchecked:
        answer += f"; not checked: {names_text(exceptions.unchecked)}"
    return answer


def names_text(checks: Iterable[Check]) -> str:
    return ", ".join(NAMES[check] for check in checks)


def places_text(checks: Sequence[Check]) -> str:
    """Return where the model behaves otherwise, such as "in training or with a cache"."""
    places = [WHERE[check] for check in checks]
    return " or ".join(filter(None, [", ".join(places[:-1]), *places[-1:]]))


def checked_text(comparison: Comparison) -> str:
    """Return the line that lists the scenarios which are the same, or "" if there are none."""
    same = [name for name, outcome in comparison.scenarios.items() if isinstance(outcome, Same)]
    start = "Also the same" if comparison.results.answer is Answer.SAME else "As before"
    return f"{start}: {names_text(same)}" if same else ""


def mending_lines(comparison: Comparison) -> list[str]:
    """Return a line for each scenario in which a fault of the old version is gone."""
    different = ((name, each) for name, each in comparison.scenarios.items() if isinstance(each, Different))
    return [f"Mended: {_mendings_text(name, each.mendings)}" for name, each in different if each.mendings]


def outcome_text(scenario: Scenario, outcome: Same | Different | Unknown) -> str | None:
    """Return the evidence for a difference, or the reason for a doubt, or None if there is nothing to add."""
    if isinstance(outcome, Unknown):
        return _reason_text(outcome)
    if isinstance(outcome, Different) and outcome.regressions:
        return differences_text(scenario, outcome.regressions)
    if isinstance(outcome, Different) and outcome.mendings:
        return _mendings_text(scenario, outcome.mendings)
    return None


def unchecked_notes(comparison: Comparison) -> list[str]:
    """Return a note for each reason why checks were not made. For an unchanged model, only a limit is worth one."""
    unknown = [each for each in comparison.outcomes if isinstance(each, Unknown)]
    costly = [each for each in unknown if each.reason is Omission.TOO_COSTLY]
    by_reason: dict[str, list[Check]] = {}
    if costly:
        dearest = max(costly, key=lambda each: (len(each.about), each.about))
        by_reason[_reason_text(dearest)] = [each.check for each in costly]
    for each in comparison.unchecked:
        if each.reason in _REASONS and each not in costly:
            by_reason.setdefault(_reason_text(each), []).append(each.check)
    if comparison.changes and Inapplicable(Scenario.INITIAL_WEIGHTS, Omission.NO_RECIPE) in comparison.outcomes:
        by_reason[_REASONS[Omission.NO_RECIPE]] = [Scenario.INITIAL_WEIGHTS]
    return [f"Not checked: {names_text(checks)} ({reason})." for reason, checks in by_reason.items()]


def _reason_text(outcome: Unknown) -> str:
    return _REASONS[outcome.reason].format(outcome.about)


def _mendings_text(scenario: Scenario, mendings: Sequence[Difference]) -> str:
    first, when = mendings[0], trial_text(scenario, mendings[0].trial)
    before, after = map(_error_text, first.amounts or (0.0, 0.0))
    if first.fault is Fault.RAISES:
        is_subject = first.trial and scenario in _TRIALS_AS_SUBJECTS
        text = f"{when} raised an error, and now runs" if is_subject else f"raised an error {when}, and now runs"
    elif first.fault is Fault.NOT_FINITE:
        text = "gradients held NaN or infinity, and are now finite"
    elif first.fault is Fault.NOISE_REDRAWN:
        text = "the backward pass drew other noise than the forward pass, and now draws the same"
    elif first.fault is Fault.NOISE_REPEATED:
        text = "training had the same noise in every step, and now draws it anew"
    elif scenario is Scenario.PRECISION:
        text = f"error {when}: {before} → {after}"
    else:
        text = f"{when} was off by {before}, and " + ("now agrees" if after == "0" else f"is now off by {after}")
    return text + _other_trials_text(mendings)


def _other_trials_text(differences: Sequence[Difference]) -> str:
    others = [each.trial for each in differences[1:] if each.trial]
    return f"; also: {listing(others)}" if others else ""


def _error_text(error: float) -> str:
    return "NaN or infinity" if error >= NOT_FINITE else f"{error:.2g}"


def trial_text(scenario: Scenario, trial: str) -> str:
    """Return a trial as part of a sentence, such as "decoding in single steps" or "in float16"."""
    if not trial:
        return WHERE[scenario]
    return {
        Scenario.DECODING: f"decoding in {trial}",
        Scenario.PADDING: f"padding {trial}",
        Scenario.SIZES: f"at {trial}",
        Scenario.TRAINING: f"the {trial} of training",
        Scenario.HISTORY: f"a call after {trial}",
        Scenario.PRECISION: f"under {trial}" if trial.startswith("autocast") else f"in {trial}",
    }.get(scenario, WHERE[scenario])


def differences_text(scenario: Scenario, differences: Sequence[Difference]) -> str:
    """Return the evidence of the first difference, and how many more there are."""
    first, more = differences[0], len(differences) - 1
    if first.starts:
        before, after = first.starts
        now, then = _start_text(after, before, "starts", "is"), _start_text(before, after, "started", "was")
        if after.copy_of and not before.copy_of:
            now, then = f"starts from the same numbers as {after.copy_of}", "had its own"
        elif before.copy_of and not after.copy_of:
            now, then = "starts from numbers of its own", f"had those of {before.copy_of}"
        text = f"{after.name} {now}, and {then}"
        return text + (f"; {plural(more, 'more parameter')} too" if more else "")
    if first.attribute:
        return _difference_text(scenario, first) + (f"; {plural(more, 'more difference')} too" if more else "")
    return _difference_text(scenario, first) + first_in(first.module) + _other_trials_text(differences)


def _difference_text(scenario: Scenario, difference: Difference) -> str:
    trial, (before, after) = difference.trial, difference.amounts or (0.0, 0.0)
    when, error = trial_text(scenario, trial), _error_text(after)
    if difference.fault is Fault.RAISES:
        return f"{when} fails" if trial and scenario in _TRIALS_AS_SUBJECTS else f"fails {when}"
    if difference.fault is Fault.OTHER_ERROR and scenario is not Scenario.PRECISION and before >= INCONSISTENT:
        return f"{when} was off by {before:.2g}, and is now off by {error}"
    if difference.fault is Fault.OTHER_ERROR:
        return {
            Scenario.DECODING: f"{when} no longer agrees with a whole pass (off by {error})",
            Scenario.PADDING: f"{when} now changes a sample's outputs (by {error})",
            Scenario.HISTORY: f"{when} no longer agrees with a fresh model (off by {error})",
        }.get(scenario, f"error {when}: {before:.2g} → {error}")
    if difference.fault is Fault.OTHER_NOISE:
        amount = "is gone" if not after else "is new" if not before else f"is {after / before:.3g} times what it was"
        return f"noise in training {amount}"
    return {
        Fault.OTHER_OUTPUTS: f"other outputs {when}",
        Fault.OTHER_STATE: "training writes other saved state",
        Fault.OTHER_GRADIENTS: "the same outputs give other gradients",
        Fault.NOT_FINITE: "gradients now hold NaN or infinity",
        Fault.NOISE_REDRAWN: "the backward pass draws other noise than the forward pass did",
        Fault.NOISE_REPEATED: "training has the same noise in every step",
        Fault.OTHER_NEXT_STEP: "the first step of training agrees, and the second gives other outputs",
        Fault.OTHER_BACKWARD_STATE: "the backward pass writes other saved state",
        Fault.OTHER_LEFT_VALUES: f"a call leaves other values in {difference.attribute}",
        Fault.OTHER_LOSS_GRADIENTS: f"the loss in {difference.attribute} gives other gradients",
        Fault.LOSS_GONE: f"a call no longer leaves the loss that was in {difference.attribute}",
    }[difference.fault]


def _start_text(start: InitialValues, other: InitialValues, starts: str, is_: str) -> str:
    if start.is_unwritten:
        return f"{is_} never written"
    if not start.deviation:
        return f"{starts} at {start.mean:g}"
    if start.zeros != other.zeros and start.kurtosis and other.kurtosis and min(start.zeros, other.zeros) == 0:
        return f"{starts} with {plural(start.zeros, 'zero') if start.zeros else 'no zeros'}"
    mean = round(start.mean / start.deviation, 1) * start.deviation if start.samples else start.mean
    shape = {1.8: " (uniform)", 3: " (normal)"}.get(start.kurtosis, "") if not start.samples else ""
    return f"{starts} at {mean + 0.0:.3g} ± {start.deviation:.3g}{shape if start.kurtosis != other.kurtosis else ''}"
