"""The data of the page's plot: each run's distances, on one axis of module calls in forward order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from graphdiff.compare.comparison import Comparison
from graphdiff.compare.outcomes import Answer, Different, Unknown
from graphdiff.compare.runs.profile import Profile
from graphdiff.graph.names import is_within
from graphdiff.graph.scenarios import NOT_FINITE, Scenario
from graphdiff.report.inert import printable
from graphdiff.wording.scenarios import NAMES

_APART = "Distance between old and new after each module"
_CAPTIONS = {
    Scenario.TRAINING: f"{_APART}, in train mode",
    Scenario.GRADIENTS: "Distance between the old and the new gradients at each module",
    Scenario.DECODING: "Distance from a whole pass, at the module where it starts",
    Scenario.PADDING: "Distance from the sample alone, at the module where it starts",
    Scenario.HISTORY: "Distance from a fresh model, at the module where it starts",
    Scenario.PRECISION: "Error of the outputs, at the module where it starts",
}
_Call = tuple[str, int]  # a module, and how many of its calls came before


class _Run(NamedTuple):
    name: str
    caption: str
    distances: Sequence[tuple[str, float]]
    differs: bool
    diverges_at: str | None = None
    tolerance: float | None = None
    is_cumulative: bool = True  # each distance carries the earlier ones, so a line joins them


def plot_data(comparison: Comparison) -> dict[str, Any] | None:
    """Return the axis and each run's points on it, or None if nothing was run."""
    if not (runs := [run for run in _runs(comparison) if run.distances]):
        return None
    axis = _merged([_calls(run) for run in runs])
    positions = {call: position for position, call in enumerate(axis)}
    return {
        "axis": [(printable(module), earlier) for module, earlier in axis],
        "runs": [_run_data(run, positions) for run in runs],
    }


def _runs(comparison: Comparison) -> Iterator[_Run]:
    results, drift = comparison.results, comparison.drift
    if drift and drift.modules:
        ends = [] if drift.distance is None else [("", drift.distance)]
        caption = f"{_APART}, each with its own weights"
        yield _Run("own weights", caption, [*drift.modules, *ends], not drift.is_same, drift.diverges_at)
        caption = "Error that each layer adds when its inputs are right"
        yield _Run("error added", caption, drift.added_errors, not drift.is_same, is_cumulative=False)
    weights = f"{_APART}, on {'converted' if results.is_converted else 'the same drawn'} weights"
    first = results.differs_in if results.diverges_at is None else results.diverges_at
    if results.profile:
        has_parted = any(distance > results.profile.tolerance for _, distance in results.profile.distances)
        differs = has_parted and not results.runs_agree and not results.further_profile
        differs = differs and (results.answer is Answer.DIFFERENT or first is not None)
        yield _run("plain run", weights, results.profile, differs, first)
    if results.further_profile:
        yield _run(f"further run: {results.run}", weights, results.further_profile, True, first)
    for variant in comparison.variants:
        own = variant.comparison.results if variant.comparison else None
        if own and (profile := own.further_profile or own.profile):
            setting = f"with {variant.what}"
            yield _run(setting, f"{weights}, {setting}", profile, own.answer is Answer.DIFFERENT, own.diverges_at)
    for name, outcome in comparison.scenarios.items():
        if not isinstance(outcome, Unknown) and outcome.profile:
            differs = isinstance(outcome, Different) and not outcome.is_mending
            module = outcome.diverges_at if isinstance(outcome, Different) else None
            yield _run(NAMES[name], _CAPTIONS.get(name, _APART), outcome.profile, differs, module)


def _run(name: str, caption: str, profile: Profile, differs: bool, diverges_at: str | None) -> _Run:
    caption += f" ({profile.trial})" if profile.trial else ""
    return _Run(name, caption, profile.distances, differs, diverges_at if differs else None, profile.tolerance)


def _calls(run: _Run) -> list[_Call]:
    counts, calls = Counter[str](), []
    for module, _ in run.distances:
        calls.append((module, counts[module]))
        counts[module] += 1
    return calls


def _merged(rows: Iterable[list[_Call]]) -> list[_Call]:
    """Return all calls in the first row's order. Another follows what it holds, or else its row's previous call."""
    axis: list[_Call] = []
    for row in rows:
        known = set(axis)
        if not known:
            axis = list(row)
            continue
        for previous, call in zip([None, *row], row, strict=False):
            if call not in known:
                inner = (place for place, (module, _) in enumerate(axis) if is_within(module, call[0]))
                after = max(inner, default=axis.index(previous) if previous else -1)
                axis.insert(after + 1, call)
    return axis


def _run_data(run: _Run, positions: dict[_Call, int]) -> dict[str, Any]:
    """A distance that is no number, as between tensors of other shapes, becomes None."""
    values = (float(f"{distance:.2g}") if distance < NOT_FINITE else None for _, distance in run.distances)
    return {
        "name": printable(run.name),
        "caption": printable(run.caption, 200),
        "points": sorted(zip(map(positions.__getitem__, _calls(run)), values, strict=True)),
        "differs": run.differs,
        "diverges": run.diverges_at and printable(run.diverges_at),
        "tolerance": run.tolerance,
        "isCumulative": run.is_cumulative,
    }
