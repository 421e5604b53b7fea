"""Two probes to a verdict: whether the models compute the same, and where they first differ."""

from collections import Counter

from graphdiff.compare.agreement import CallPair, compare_runs
from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Answer, Comparison, Results, Version
from graphdiff.compare.run_caveats import RunCaveat
from graphdiff.graph.model import STATE_ROLES
from graphdiff.graph.names import parent
from graphdiff.graph.probe import Obstacle, Probe, Trace, gap

# Right rewrites differ by 1e-12, or 1e-7 where a constant was made in float32. Real edits differ by 1e-5 or more.
TOLERANCE = 2e-6
_BETWEEN_MACHINES = 1e-3  # for one graph whose constants other kernels computed

_OBSTACLES = {
    Obstacle.OFF: RunCaveat.PROBE_OFF,
    Obstacle.TOO_LARGE: RunCaveat.PROBE_TOO_LARGE,
    Obstacle.FAILED: RunCaveat.PROBE_FAILED,
    Obstacle.NO_VALUES: RunCaveat.PROBE_NO_VALUES,
    Obstacle.COMPILED: RunCaveat.PROBE_COMPILED,
    Obstacle.UNSTEADY: RunCaveat.PROBE_UNSTEADY,
}


def obstacle_note(probe: Probe, side: str) -> Note:
    return Note(_OBSTACLES[probe.obstacle or Obstacle.FAILED], (side, probe.about))


def judge_results(comparison: Comparison) -> Results:
    """Adds a note wherever the answer is unknown."""
    old, new = comparison.old.probe, comparison.new.probe
    if obstacle := _obstacle(comparison):
        if old and new and old.random_in is None and new.obstacle is Obstacle.UNSTEADY and not old.obstacle:
            return Results(Answer.DIFFERENT, new.random_in, by_name=True)
        comparison.notes.append(obstacle)
        return Results()
    assert old and new and old.by_name and new.by_name and old.by_order and new.by_order
    tolerance = _tolerance(comparison)
    lacking = _not_carried(old, comparison.new, new) + _not_carried(new, comparison.old, old)
    if not lacking:
        return _verdict(comparison, old.by_name, new.by_name, tolerance)._replace(by_name=True)
    if _is_only_renamed(comparison, old, new):
        return _verdict(comparison, old.by_order, new.by_order, tolerance)
    found = compare_runs(old.by_name, new.by_name, _former_names(comparison), tolerance, lacking)
    comparison.notes.append(Note(RunCaveat.WEIGHTS_NOT_CARRIED, tuple(dict.fromkeys(lacking))))
    if found.diverges_at is not None:
        comparison.notes.append(Note(RunCaveat.MODULE_DIFFERS, (found.diverges_at,)))
    elif found.agreeing:
        comparison.notes.append(Note(RunCaveat.MODULES_AGREE, number=len(found.agreeing)))
    return Results(agreeing=found.agreeing, differing=found.differing, differs_in=found.diverges_at)


def _obstacle(comparison: Comparison) -> Note | None:
    sides = {"old": comparison.old, "new": comparison.new}
    if comparison.shows.own_weights:
        return Note(RunCaveat.WEIGHTS_UNREAD)
    is_recorded = all(version.graph.facts.mode for version in sides.values())
    if not comparison.shows.modules or comparison.parameters_only or not is_recorded:
        return Note(RunCaveat.CANNOT_RUN)
    for side, version in sides.items():
        if not version.probe:
            return Note(RunCaveat.PROBE_OUTDATED if version.graph.probe else RunCaveat.NO_PROBE, (side,))
        if version.probe.obstacle or not version.probe.by_name or not version.probe.by_order:
            return obstacle_note(version.probe, side)
    examples = {(version.probe and version.probe.example, version.graph.facts.mode) for version in sides.values()}
    return Note(RunCaveat.OTHER_EXAMPLE) if len(examples) > 1 else None


def _tolerance(comparison: Comparison) -> float:
    old, new = comparison.old, comparison.new
    constants = [
        (old.nodes[a].details.values, new.nodes[b].details.values) for a, b in enumerate(old.partner) if b >= 0
    ]
    rounding = max((g for x, y in constants if x and y and (g := gap(x, y)) < TOLERANCE * 5), default=0.0)
    has_constants = any(x for x, _ in constants)
    return _BETWEEN_MACHINES if has_constants and not comparison.changes else max(TOLERANCE, 20 * rounding)


def _not_carried(probe: Probe, other: Version, other_probe: Probe) -> list[str]:
    """The weights that one model used and the other could not supply. It may hold them without using them."""
    forms = {drawn.name: drawn.form for drawn in other_probe.weights}
    idle = {node.name for node in other.nodes if node.role in STATE_ROLES and node.attr("unused")} - forms.keys()
    return [drawn.name for drawn in probe.weights if forms.get(drawn.name) != drawn.form and drawn.name not in idle]


def _is_only_renamed(comparison: Comparison, old: Probe, new: Probe) -> bool:
    """Whether drawing by order gave the same values to the tensors that the matching paired."""

    def ranks(probe: Probe) -> dict[str, tuple[str, int]]:
        seen: Counter[str] = Counter()
        return {drawn.name: (drawn.form, seen.update([drawn.form]) or seen[drawn.form]) for drawn in probe.weights}

    before, after = ranks(old), ranks(new)
    pairs = ((comparison.old.nodes[a], comparison.new.nodes[b]) for a, b in enumerate(comparison.old.partner) if b >= 0)
    names = ((x.name or "", y.name or "") for x, y in pairs if x.role in STATE_ROLES)
    is_consistent = all(before[x] == after[y] for x, y in names if x in before and y in after)
    return is_consistent and set(before.values()) == set(after.values())


def _verdict(comparison: Comparison, old: Trace, new: Trace, tolerance: float) -> Results:
    found = compare_runs(old, new, _former_names(comparison), tolerance)
    if not found.is_same:
        return Results(Answer.DIFFERENT, found.diverges_at or "", found.agreeing - {""}, found.differing)
    if new.is_coarse and _may_hide_a_difference(comparison, found.calls, tolerance):
        comparison.notes.append(Note(RunCaveat.COARSE_OUTPUTS))
        return Results(differing=found.differing)
    return Results(Answer.SAME, agreeing=found.agreeing)


def _may_hide_a_difference(comparison: Comparison, calls: list[CallPair], tolerance: float) -> bool:
    probe = comparison.new.probe
    layers = {parent(drawn.name) for drawn in probe.weights} if probe else set()
    last = next((call for call in reversed(calls) if call.new in layers), None)
    return bool(probe and probe.not_finite_in is not None) or bool(last and last.output_gap > tolerance)


def _former_names(comparison: Comparison) -> dict[str, str]:
    """A renamed module is known by its weights."""
    old, new, found = comparison.old, comparison.new, {}
    for a, b in enumerate(old.partner):
        if b >= 0 and old.nodes[a].role in STATE_ROLES and old.nodes[a].name != new.nodes[b].name:
            before, after = parent(old.nodes[a].name or ""), parent(new.nodes[b].name or "")
            while before and after and after not in found:
                found[after] = before
                before, after = parent(before), parent(after)
    return found
