"""The sentences about scenarios."""

from collections.abc import Mapping, Sequence

from graphdiff.compare.scenario_results import Answer, Difference, Doubt, Fault, ScenarioResult
from graphdiff.graph.scenarios import NOT_FINITE, InitialValues, Omission, Scenario
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.results import first_in

ScenarioResults = Mapping[Scenario, ScenarioResult]

NAMES = {
    Scenario.INITIAL_WEIGHTS: "initial weights",
    Scenario.TRAINING: "training",
    Scenario.GRADIENTS: "gradients",
    Scenario.DECODING: "decoding",
    Scenario.PADDING: "padding",
    Scenario.SIZES: "other sizes",
    Scenario.PRECISION: "half precision",
}
WHERE = {
    Scenario.INITIAL_WEIGHTS: "in its initial weights",
    Scenario.TRAINING: "in training",
    Scenario.GRADIENTS: "in its gradients",
    Scenario.DECODING: "with a cache",
    Scenario.PADDING: "with padding",
    Scenario.SIZES: "at other sizes",
    Scenario.PRECISION: "in half precision",
}
_REASONS: dict[Doubt | Omission, str] = {
    Omission.TOO_COSTLY: "over the limit; `snapshot --scenario-limit {}`, or that key in the configuration, raises it",
    Omission.FAILED: "{}; GRAPHDIFF_DEBUG=1 shows why",
    Omission.OWN_FAULT: "graphdiff itself failed, with {}; GRAPHDIFF_DEBUG=1 shows where",
    Omission.TOO_SHORT: "the example has under 4 positions",
    Omission.NO_RECIPE: "a bare module may be trained; give a recipe",
    Omission.NOT_FOUND: "it is not clear how to use `{}`; the recipe can say so, as docs/scenarios.md shows",
    Doubt.OTHER_RESULTS: "the plain runs are not known to agree on weights of the same names",
    Doubt.OTHER_INPUTS: "the two ran on other inputs, or train other parameters",
    Doubt.NEVER_HELD: "the old version does not pass it either",
    Doubt.OTHER_DRAWS: "the two draw random numbers in other ways, which have no mean to compare",
    Doubt.ONE_SIDE: "the old snapshot does not hold it",
}


def exceptions_text(results: ScenarioResults) -> str:
    """Return where the model behaves otherwise, such as "with a cache", or "" if no scenario differs."""
    return places_text([name for name, result in results.items() if result.differences])


def places_text(scenarios: Sequence[Scenario]) -> str:
    places = [WHERE[name] for name in scenarios]
    return " or ".join(filter(None, [", ".join(places[:-1]), *places[-1:]]))


def checked_text(results: ScenarioResults, is_also: bool) -> str:
    """Return the line that lists the scenarios which are the same, or "" if there are none."""
    same = [NAMES[name] for name, result in results.items() if result.answer is Answer.SAME]
    return f"{'Also the same' if is_also else 'As before'}: {', '.join(same)}" if same else ""


def reason_text(result: ScenarioResult) -> str | None:
    return (
        _REASONS[result.why_unknown].format(result.about)
        if result.answer is Answer.UNKNOWN and result.why_unknown
        else None
    )


def omission_notes(results: ScenarioResults, has_edits: bool) -> list[str]:
    """Return a note for each reason why scenarios did not run. Without edits, only the limit is worth a note."""
    omitted: dict[object, list[Scenario]] = {}
    for name, result in results.items():
        is_costly = result.why_unknown is Omission.TOO_COSTLY
        is_avoidable = isinstance(result.why_unknown, Omission) or result.why_unknown is Doubt.OTHER_DRAWS
        if result.answer is Answer.UNKNOWN and (is_costly or (has_edits and is_avoidable)):
            omitted.setdefault(result.why_unknown if is_costly else reason_text(result), []).append(name)
    dearest = (
        max((results[name] for name in names), key=lambda each: (len(each.about), each.about))
        for names in omitted.values()
    )
    return [
        f"Not checked: {', '.join(NAMES[name] for name in names)} ({reason_text(result)})."
        for names, result in zip(omitted.values(), dearest, strict=True)
    ]


def differences_text(scenario: Scenario, differences: Sequence[Difference]) -> str:
    """Return the evidence of the first difference, and how many more there are."""
    first, more = differences[0], len(differences) - 1
    if first.starts:
        before, after = first.starts
        now, then = _start_text(after, before, "starts", "is"), _start_text(before, after, "started", "was")
        text = f"{after.name} {now}, and {then}"
        return text + (f"; {plural(more, 'more parameter')} too" if more else "")
    others = [each.trial for each in differences[1:] if each.trial]
    return _difference_text(scenario, first) + first_in(first.module) + (f"; also: {listing(others)}" if others else "")


def _difference_text(scenario: Scenario, difference: Difference) -> str:
    trial, (before, after) = difference.trial, difference.amounts or (0.0, 0.0)
    when = (
        {
            Scenario.DECODING: f"decoding in {trial}",
            Scenario.PADDING: f"padding {trial}",
            Scenario.SIZES: f"at {trial}",
            Scenario.PRECISION: f"under {trial}" if trial.startswith("autocast") else f"in {trial}",
        }.get(scenario)
        if trial
        else None
    )
    when, error = when or WHERE[scenario], "NaN or infinity" if after >= NOT_FINITE else f"{after:.2g}"
    if difference.fault is Fault.RAISES:
        return f"{when} fails" if trial and scenario in (Scenario.DECODING, Scenario.PADDING) else f"fails {when}"
    if difference.fault is Fault.OTHER_ERROR:
        return {
            Scenario.DECODING: f"{when} no longer agrees with a whole pass (off by {error})",
            Scenario.PADDING: f"{when} now changes a sample's outputs (by {error})",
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
