"""Turn two probes into a verdict: whether the models compute the same, and where they first differ."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING

from graphdiff.compare.agreement import Agreement, compare_runs
from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Comparison, Results, Version
from graphdiff.compare.module_pairs import module_pairs
from graphdiff.compare.portability import has_other_layout
from graphdiff.compare.run_caveats import RunCaveat
from graphdiff.compare.scenario_results import Answer
from graphdiff.compare.tolerance import further_tolerance, tolerance_of
from graphdiff.compare.unexercised import unexercised_edits
from graphdiff.graph import details
from graphdiff.graph.model import OP, STATE_ROLES
from graphdiff.graph.names import is_within, prefixes
from graphdiff.graph.probe import PROBE_VERSION, Obstacle, Probe, Trace, Variation
from graphdiff.graph.scenarios import Scenario

if TYPE_CHECKING:
    from graphdiff.weights.conversion import Port

_ON_THE_EXAMPLE = (Variation.GIVEN, Variation.RANGE)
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
    return Note(_OBSTACLES[probe.obstacle or Obstacle.FAILED], (side, probe.about))


def judge_results(comparison: Comparison, port: "Port | None" = None) -> Results:
    """Return the verdict, and add a note to the comparison wherever the answer is unknown.

    Where the verdict is that of the port, the comparison's probes become the port's.
    """
    old, new = comparison.old.probe, comparison.new.probe
    if obstacle := _obstacle(comparison):
        if old and new and old.random_in is None and new.obstacle is Obstacle.UNSTEADY and not old.obstacle:
            return Results(Answer.DIFFERENT, new.random_in, by_name=True)
        comparison.notes.append(obstacle)
        return Results()
    assert old and new
    if port and port.graphs == (old.graph, new.graph):
        from graphdiff.compare.port_verdict import judge_port

        if results := judge_port(comparison, port, old, new):
            return results
    return Judge(comparison, old, new).results()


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


class Judge:
    """Holds the runs of two probes against each other."""

    def __init__(self, comparison: Comparison, old: Probe, new: Probe) -> None:
        self.comparison, self.old, self.new = comparison, old, new
        self.pairs, self.tolerance = module_pairs(comparison), tolerance_of(comparison, old, new)
        self.is_current = min(old.version, new.version) >= PROBE_VERSION
        lacking = _not_carried(old, comparison.new, new) + _not_carried(new, comparison.old, old)
        # A constant that became a placeholder, as a mask does when it loses its `tril`, is an edit and no new weight.
        edited = {
            comparison.node_of(c).name for c in comparison.changes if any(s.key == details.VALUES for s in c.settings)
        }
        self.lacking = [name for name in dict.fromkeys(lacking) if name not in edited]
        self.by_name = not self.lacking or not _is_only_renamed(comparison, old, new)
        self.first_runs = [_first_run(probe, self.by_name) for probe in (old, new)]

    def results(self) -> Results:
        if self.is_current and self.old.kept != self.new.kept:
            return self._unknown(Note(RunCaveat.OTHER_INDICES))
        before, after = self.first_runs
        has_same_inputs = before.inputs == after.inputs if self.is_current else self.old.example == self.new.example
        if self.lacking and self.by_name:
            return self._as_far_as_weights_go() if has_same_inputs else self._unknown(self._not_carried_note())
        found = {"": self.compared(before, after, self.tolerance)} if has_same_inputs else {}
        found |= self._further()
        run = next((run for run, agreement in found.items() if not agreement.is_same), None)
        if run is None:
            results = _with_distance(self._earned(found), next(iter(found.values()), None))
        else:
            results = _with_distance(self._different(run, found), found[run])
        return _with_profiles(results, found)

    def compared(self, old: Trace, new: Trace, tolerance: float) -> Agreement:
        return compare_runs(old, new, self.pairs, tolerance)

    def _further(self) -> Iterator[tuple[str, Agreement]]:
        """Yield the comparison of each further run that both sides made on the same inputs."""
        before, after = (
            self._further_runs(probe, first) for probe, first in zip((self.old, self.new), self.first_runs, strict=True)
        )
        for variation in Variation if self.is_current else ():
            was, now = before.get(variation), after.get(variation)
            if variation is Variation.AGAIN and (was or now):  # a model without state gives the same in every call
                was, now = was or self.first_runs[0], now or self.first_runs[1]
            if not was or not now or was.inputs != now.inputs or was.failed_in is not None or now.failed_in is not None:
                continue
            if variation is Variation.LARGE and not (was.is_finite and now.is_finite):
                continue
            if variation in _ON_THE_EXAMPLE and self.new.is_lazy and not self.comparison.changes:
                continue  # equal values tie, and each machine may break a tie in its own way
            if was.digits != now.digits:
                was, now = (trace if trace.digits < 8 else trace.shortened(Trace((), (), ())) for trace in (was, now))
            yield variation.value, self.compared(was, now, further_tolerance(self.tolerance, variation))

    def _further_runs(self, probe: Probe, first: Trace) -> Mapping[str, Trace]:
        return (
            {name: trace.restored(first) for name, trace in probe.further.items()}
            if self.by_name
            else probe.further_by_order
        )

    def _different(self, run: str, found: Mapping[str, Agreement]) -> Results:
        if self.old.version != self.new.version and not self.comparison.changes:
            return self._unknown(Note(RunCaveat.OTHER_METHOD))
        if not self.by_name and has_other_layout(self.comparison.old.graph, self.comparison.new.graph):
            return self._unknown(self._not_carried_note())
        if run:
            self.comparison.notes.append(Note(RunCaveat.ONLY_IN_FURTHER_RUN, (run,)))
        agreeing = (
            frozenset.intersection(*(each.agreeing for each in found.values() if each.calls))
            if found[run].calls
            else frozenset()
        )
        return Results(
            Answer.DIFFERENT, found[run].diverges_at, agreeing - {""}, found[run].differing, self.by_name, run=run
        )

    def _earned(self, found: Mapping[str, Agreement]) -> Results:
        """Return "same" for runs that agree, unless they left something out that could tell the two models apart."""
        main_run = next((run for run in ("", *_ON_THE_EXAMPLE) if run in found), None)
        if main_run is None or (main_run and self.new.is_lazy):
            return self._unknown(Note(RunCaveat.OTHER_EXAMPLE))
        agreeing = found[main_run].agreeing
        has_edits = any(self.comparison.node_of(change).role == OP for change in self.comparison.changes)
        if has_edits and self.is_current and (note := self._lacking_run(found)):
            return self._unknown(note)
        runs = {
            *found,
            *([Scenario.SIZES] if self.by_name and all(map(_ran_other_sizes, (self.old, self.new))) else []),
        }
        if doubts := list(unexercised_edits(self.comparison, agreeing, runs)):
            self.comparison.notes.append(doubts[0].note)
            sure = (module for module in agreeing if not any(is_within(each.module, module) for each in doubts))
            return Results(agreeing=frozenset(sure), by_name=self.by_name, runs_agree=True)
        if self.new.not_finite_in is not None and self.first_runs[1].is_coarse:
            return self._unknown(Note(RunCaveat.ALL_NOT_FINITE))
        if has_edits and not self.is_current:
            self.comparison.notes.append(Note(RunCaveat.FIRST_RUN_ONLY))
        return Results(Answer.SAME, agreeing=agreeing, by_name=self.by_name, runs_agree=True)

    def _lacking_run(self, found: Mapping[str, Agreement]) -> Note | None:
        """Return why a further run that one side needed could not be compared, if there is such a run."""
        before, after = self.old.further, self.new.further
        for variation in (Variation.VARIED, Variation.AGAIN, Variation.LARGE):
            was, now = before.get(variation), after.get(variation)
            if was and now and was.inputs == now.inputs and was.failed_in is None and now.failed_in is not None:
                return Note(RunCaveat.FURTHER_RUN_FAILS, (variation.value, now.failed_in or "."))
            if variation is not Variation.LARGE and (was or now) and variation not in found and "" in found:
                if not (was and now and was.failed_in is not None):
                    return Note(RunCaveat.FURTHER_RUN_LACKING, (variation.value,))
        return None

    def _as_far_as_weights_go(self) -> Results:
        """Compare the modules that run before the first weight which cannot be carried over."""
        before, after = self.first_runs
        found = compare_runs(before, after, self.pairs, self.tolerance, self.lacking)
        differs_in = found.diverges_at
        for call in found.calls if differs_in is None else ():
            if self.pairs.holds_any(call.module, self.lacking):
                break
            if call.output_gap > self.tolerance and self._runs_before_those_weights(call.module):
                differs_in = call.module
                break
        self.comparison.notes.append(self._not_carried_note())
        if differs_in is None and found.agreeing:
            self.comparison.notes.append(Note(RunCaveat.MODULES_AGREE, number=len(found.agreeing)))
        results = Results(agreeing=found.agreeing, differing=found.differing, differs_in=differs_in)
        return results._replace(profile=found.profile._replace(distances=self._comparable_distances(found)))

    def _comparable_distances(self, found: Agreement) -> tuple[tuple[str, float], ...]:
        """Return the distances up to the first module that holds a weight which cannot be carried over."""
        holders = {module for name in self.lacking for module in prefixes(name)}
        calls = takewhile(
            lambda call: call.module and holders.isdisjoint((self.pairs.former_name(call.module), call.module)),
            found.calls,
        )
        return tuple((call.module, call.output_gap) for call in calls)

    def _runs_before_those_weights(self, module: str) -> bool:
        """Return True if none of the weights that cannot be carried over is read before the module's last op."""
        if module in self.pairs.moved_borders:
            return False
        for version, name in (
            (self.comparison.new, module),
            (self.comparison.old, self.pairs.former_names.get(module, module)),
        ):
            last = max((i for i, node in enumerate(version.nodes) if is_within(node.module or "", name)), default=0)
            if any((node.name or node.details.attribute) in self.lacking for node in version.nodes[:last]):
                return False
        return True

    def _not_carried_note(self) -> Note:
        return Note(RunCaveat.WEIGHTS_NOT_CARRIED, tuple(self.lacking))

    def _unknown(self, why: Note) -> Results:
        self.comparison.notes.append(why)
        return Results()


def _with_distance(results: Results, agreement: Agreement | None) -> Results:
    """Return the results with the distance of a run, without the digits that are only rounding."""
    if results.answer is Answer.UNKNOWN or not agreement or not math.isfinite(agreement.distance):
        return results
    return results._replace(distance=round(float(f"{agreement.distance:.2g}"), 6))


def _with_profiles(results: Results, found: Mapping[str, Agreement]) -> Results:
    """Return the results with the profiles of their runs, unless other weights or methods explain a difference."""
    if not found or (results.answer is Answer.UNKNOWN and not all(each.is_same for each in found.values())):
        return results
    first = next(iter(found))
    further = found[results.run].profile if results.run and results.run != first else None
    return results._replace(profile=found[first].profile, further_profile=further)


def _ran_other_sizes(probe: Probe) -> bool:
    return Scenario.SIZES in probe.scenarios and not probe.scenarios[Scenario.SIZES].omission


def _first_run(probe: Probe, by_name: bool) -> Trace:
    trace = probe.by_name if by_name else probe.by_order
    assert trace
    return trace


def _not_carried(probe: Probe, other: Version, other_probe: Probe) -> list[str]:
    """Return the weights that one model used and the other could not supply. It may hold them without using them."""
    forms = {drawn.name: drawn.form for drawn in other_probe.weights}
    idle = {node.name for node in other.nodes if node.role in STATE_ROLES and node.attr("unused")} - forms.keys()
    return [drawn.name for drawn in probe.weights if forms.get(drawn.name) != drawn.form and drawn.name not in idle]


def _is_only_renamed(comparison: Comparison, old: Probe, new: Probe) -> bool:
    """Return True if drawing by order gave the same values to the tensors that the matching paired."""
    before, after = _ranks(old), _ranks(new)
    pairs = ((comparison.old.nodes[a], comparison.new.nodes[b]) for a, b in enumerate(comparison.old.partner) if b >= 0)
    names = ((x.name or "", y.name or "") for x, y in pairs if x.role in STATE_ROLES)
    is_consistent = all(before[x] == after[y] for x, y in names if x in before and y in after)
    return is_consistent and set(before.values()) == set(after.values())


def _ranks(probe: Probe) -> dict[str, tuple[str, int]]:
    """Return each weight's form, and its place among the weights of that form."""
    counts: Counter[str] = Counter()
    ranks = {}
    for drawn in probe.weights:
        counts[drawn.form] += 1
        ranks[drawn.name] = drawn.form, counts[drawn.form]
    return ranks
