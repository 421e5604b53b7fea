"""Judge a port: whether the new model gives the old results once the weights are converted."""

import dataclasses

from msgspec.structs import replace

from graphdiff.compare.agreement import Agreement
from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Comparison, Results
from graphdiff.compare.portability import loads_as_it_is
from graphdiff.compare.ported import comparable_modules, compare_ported_runs, ported_probes
from graphdiff.compare.results import Judge
from graphdiff.compare.run_caveats import RunCaveat
from graphdiff.compare.scenario_results import Answer
from graphdiff.compare.tolerance import further_tolerance
from graphdiff.graph.probe import GuardKind, Probe, Trace, Variation
from graphdiff.weights import steps
from graphdiff.weights.classifying import moves_of
from graphdiff.weights.conversion import Port


def judge_port(comparison: Comparison, port: Port, old: Probe, new: Probe) -> Results | None:
    """Return the verdict on converted weights, or None if the weights have to be judged as they load."""
    conversion, notes = port.conversion, comparison.notes
    before, after = ported_probes(port, old, new)
    if conversion.kept:  # a new branch is meant to start closed
        after = replace(after, idle_guards=tuple(each for each in after.idle_guards if each.kind is not GuardKind.ZERO))
    versions = [
        dataclasses.replace(side, probe=probe) for side, probe in ((comparison.old, before), (comparison.new, after))
    ]
    trial = dataclasses.replace(comparison, old=versions[0], new=versions[1], notes=[])
    if (failed_in := port.runs[""][1].failed_in) is not None:
        notes.append(Note(RunCaveat.CONVERTED_RUN_FAILS, ("", failed_in or ".")))
        return None
    results = _PortJudge(trial, port, before, after).results()
    if old.kept != new.kept and not results.runs_agree:  # indices that were drawn may be all that differs
        return None
    is_verified = results.answer is Answer.SAME and not conversion.unreached
    if is_verified:
        comparison.port = port
    loads = loads_as_it_is(comparison.old.graph, comparison.new.graph) and not port.is_given
    if loads and not (is_verified and conversion.is_plain_load):  # an untied weight is loaded in both places
        if is_verified:
            notes.append(Note(RunCaveat.CONVERSION_OFFERED, comparison.model))
        return None
    lost_a_head = conversion.drops_only_a_head and results.diverges_at  # which a later layer cannot explain
    if conversion.unreached or (conversion.left_over and not results.runs_agree and not lost_a_head):
        caveat = RunCaveat.LEFT_OVER if conversion.left_over else RunCaveat.WEIGHTS_UNREACHED
        notes.append(Note(caveat, conversion.left_over or conversion.unreached))
        plain = Judge(comparison, old, new).results()
        may_be_folded = plain.answer is Answer.DIFFERENT and old.constants != new.constants  # as a pruning mask is
        return Results() if not plain.by_name and (conversion.unreached or may_be_folded) else plain
    comparison.old.probe, comparison.new.probe = before, after
    notes += trial.notes
    if loads:
        return results
    comparison.moves = moves_of(conversion)
    if conversion.left_over and results.runs_agree:
        notes.append(Note(RunCaveat.NOT_NEEDED, conversion.left_over))
    if conversion.kept:
        notes.append(Note(RunCaveat.KEPT_AS_BUILT, conversion.kept))
    is_computed = port.is_given or not all(isinstance(s, steps.Key | steps.Initial) for s in conversion.values.values())
    if results.answer is Answer.DIFFERENT and is_computed and not port.is_given and not conversion.kept:
        notes.append(Note(RunCaveat.NO_CONVERSION_HELPS))
    return results._replace(by_name=False, is_converted=True, is_given=port.is_given)


class _PortJudge(Judge):
    def __init__(self, comparison: Comparison, port: Port, old: Probe, new: Probe) -> None:
        super().__init__(comparison, old, new)
        self._is_comparable, self._crowded = comparable_modules(port.conversion), port.crowded

    def results(self) -> Results:
        results = super().results()
        if results.runs_agree and self._crowded:
            found = self.compared(*self._crowded, further_tolerance(self.tolerance, Variation.VARIED))
            if not found.is_same:
                return Results(Answer.DIFFERENT, found.diverges_at, differing=found.differing, profile=found.profile)
        return results

    def compared(self, old: Trace, new: Trace, tolerance: float) -> Agreement:
        return compare_ported_runs(old, new, self.pairs, tolerance, self._is_comparable)
