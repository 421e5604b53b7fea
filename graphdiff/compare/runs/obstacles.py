"""Tell why two versions have no forward passes to compare, or else hand them to their judge."""

from typing import TYPE_CHECKING

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Comparison, Judgement, Results
from graphdiff.compare.outcomes import Answer, Different, Doubt, Inapplicable, Pass, Unknown
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.graph.probe import DEFAULT_LIMIT, Obstacle, Probe

if TYPE_CHECKING:
    from graphdiff.weights.conversion import Port

_OBSTACLES = {
    Obstacle.OFF: RunCaveat.PROBE_OFF,
    Obstacle.TOO_LARGE: RunCaveat.PROBE_TOO_LARGE,
    Obstacle.FAILED: RunCaveat.PROBE_FAILED,
    Obstacle.NO_VALUES: RunCaveat.PROBE_NO_VALUES,
    Obstacle.COMPILED: RunCaveat.PROBE_COMPILED,
    Obstacle.QUANTISED: RunCaveat.PROBE_QUANTISED,
    Obstacle.UNSTEADY: RunCaveat.PROBE_UNSTEADY,
    Obstacle.OWN_FAULT: RunCaveat.PROBE_OWN_FAULT,
}


def obstacle_note(probe: Probe, side: str) -> Note:
    if probe.obstacle is Obstacle.TOO_LARGE:
        count = probe.about.replace(",", "")
        needed = int(count) * 11 // 10 if count.isdecimal() and len(count) < 20 else 0  # the other side may be larger
        enough = f"{-(-max(needed, DEFAULT_LIMIT) // 10**9)}B"
        return Note(RunCaveat.PROBE_TOO_LARGE, (side, probe.about, enough))
    return Note(_OBSTACLES[probe.obstacle or Obstacle.FAILED], (side, probe.about))


def judge_results(comparison: Comparison, port: "Port | None" = None) -> Judgement:
    """Return what the forward passes showed, with a note wherever the answer is unknown."""
    old, new = comparison.old.probe, comparison.new.probe
    if obstacle := _obstacle(comparison):
        if old and new and old.random_in is None and new.obstacle is Obstacle.UNSTEADY and not old.obstacle:
            results = Results(Answer.DIFFERENT, new.random_in, by_name=True)
            return Judgement(results, [Different(Pass.DRAWN_WEIGHTS, new.random_in)])
        if obstacle.caveat is RunCaveat.PROBE_OFF:
            return Judgement(Results(), [Inapplicable(Pass.DRAWN_WEIGHTS, Doubt.TURNED_OFF)], [obstacle])
        return unknown_results(obstacle)
    assert old and new
    if port and port.graphs == (old.graph, new.graph):
        from graphdiff.compare.runs.port_verdict import judge_port

        return judge_port(comparison, port, old, new)
    from graphdiff.compare.runs.results import Judge

    return Judge(comparison, old, new).judgement()


def unknown_results(why: Note, results: Results = Results()) -> Judgement:  # noqa: B008
    """Return the judgement on a forward pass that could not be compared."""
    assert isinstance(why.caveat, RunCaveat)
    return Judgement(results, [Unknown(Pass.DRAWN_WEIGHTS, why.caveat)], [why])


def _obstacle(comparison: Comparison) -> Note | None:
    """Return why the two sides have no runs to compare, or None if they have."""
    sides = {"old": comparison.old, "new": comparison.new}
    if any(side.graph.shows.own_weights for side in (comparison.old, comparison.new)):
        return Note(RunCaveat.WEIGHTS_UNREAD)
    modes = {version.graph.facts.mode for version in sides.values()}
    if not comparison.shows.modules or comparison.parameters_only or "" in modes:
        return Note(RunCaveat.CANNOT_RUN)
    for side, version in sides.items():
        if not version.probe:
            return Note(RunCaveat.PROBE_OUTDATED if version.graph.probe else RunCaveat.NO_PROBE, (side,))
        if version.probe.obstacle or not version.probe.by_name or not version.probe.by_order:
            return obstacle_note(version.probe, side)
    return Note(RunCaveat.OTHER_MODE) if len(modes) > 1 else None
