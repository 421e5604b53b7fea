"""Judge a port: whether the new model gives the old results once the weights are converted."""

from collections.abc import Iterator

from msgspec.structs import replace

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Comparison, Judgement, Results
from graphdiff.compare.outcomes import Answer, Different, Pass
from graphdiff.compare.runs.agreement import Agreement
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.runs.obstacles import unknown_results
from graphdiff.compare.runs.portability import loads_as_it_is
from graphdiff.compare.runs.ported import comparable_modules, compare_ported_runs, ported_probes
from graphdiff.compare.runs.results import Judge
from graphdiff.compare.runs.tolerance import further_tolerance
from graphdiff.graph.names import prefixes
from graphdiff.graph.probe import GuardKind, Probe, Trace, Variation
from graphdiff.weights import steps
from graphdiff.weights.classifying import moves_of
from graphdiff.weights.conversion import Port
from graphdiff.weights.move import Move, MoveKind


def judge_port(comparison: Comparison, port: Port, old: Probe, new: Probe) -> Judgement:
    """Return the judgement on converted weights, or on the weights as they load if that is the one that counts."""

    def as_loaded(*notes: Note, verified: Port | None = None) -> Judgement:
        plain = Judge(comparison, old, new).judgement()
        return plain._replace(notes=[*notes, *plain.notes], port=verified)

    if (failed_in := port.runs[""][1].failed_in) is not None:
        return as_loaded(Note(RunCaveat.CONVERTED_RUN_FAILS, ("", failed_in or ".")))
    conversion, judged = port.conversion, _on_converted_weights(comparison, port, old, new)
    results = judged.results
    if old.kept != new.kept and not results.runs_agree:  # indices that were drawn may be all that differs
        return as_loaded()
    verified = port if results.answer is Answer.SAME and not conversion.unreached else None
    loads = loads_as_it_is(comparison.old.graph, comparison.new.graph) and not port.is_given
    if loads and not verified:
        return as_loaded()
    if loads and not conversion.is_plain_load:  # an untied weight is loaded in both places
        return as_loaded(Note(RunCaveat.CONVERSION_OFFERED, comparison.model), verified=verified)
    lost_a_head = conversion.drops_only_a_head and results.diverges_at  # which a later layer cannot explain
    if conversion.unreached or (conversion.left_over and not results.runs_agree and not lost_a_head):
        caveat = RunCaveat.LEFT_OVER if conversion.left_over else RunCaveat.WEIGHTS_UNREACHED
        plain = as_loaded(why := Note(caveat, conversion.left_over or conversion.unreached))
        may_be_folded = plain.results.answer is Answer.DIFFERENT and old.constants != new.constants  # as a mask is
        if not plain.results.by_name and (conversion.unreached or may_be_folded):
            return unknown_results(why)._replace(notes=plain.notes)
        return plain
    if loads:
        return judged._replace(port=verified)
    moves = moves_of(conversion)
    told = [move for move in moves if not _is_refuted_fold(move, results)]
    is_deletion = told != moves and all(move.kind is MoveKind.RENAMED for move in told)
    if is_deletion and (plain := as_loaded()).results.answer is Answer.DIFFERENT:
        return plain
    return judged._replace(
        results=results._replace(by_name=False, is_converted=True, is_given=port.is_given),
        notes=[*judged.notes, *([] if is_deletion else _conversion_notes(port, results))],
        port=verified,
        moves=told,
    )


def _is_refuted_fold(move: Move, results: Results) -> bool:
    """Return True for a fold that no run bears out. The search folds whatever is gone, a deleted norm included."""
    if move.kind is not MoveKind.FOLDED or results.runs_agree:
        return False
    return any(results.agreeing.isdisjoint(prefixes(name)) for name in move.new)


def _on_converted_weights(comparison: Comparison, port: Port, old: Probe, new: Probe) -> Judgement:
    before, after = ported_probes(port, old, new)
    if port.conversion.kept:  # a new branch is meant to start closed
        after = replace(after, idle_guards=tuple(each for each in after.idle_guards if each.kind is not GuardKind.ZERO))
    judge = _PortJudge(comparison.with_probes(before, after), port, before, after)
    return judge.judgement()._replace(probes=(before, after))


def _conversion_notes(port: Port, results: Results) -> Iterator[Note]:
    conversion = port.conversion
    if conversion.left_over and results.runs_agree:
        yield Note(RunCaveat.NOT_NEEDED, conversion.left_over)
    if conversion.kept:
        yield Note(RunCaveat.KEPT_AS_BUILT, conversion.kept)
    is_computed = not all(isinstance(step, steps.Key | steps.Initial) for step in conversion.values.values())
    if results.answer is Answer.DIFFERENT and is_computed and not port.is_given and not conversion.kept:
        yield Note(RunCaveat.NO_CONVERSION_HELPS)


class _PortJudge(Judge):
    def __init__(self, comparison: Comparison, port: Port, old: Probe, new: Probe) -> None:
        super().__init__(comparison, old, new)
        self._is_comparable, self._enlarged_batch = comparable_modules(port.conversion), port.enlarged_batch

    def judgement(self) -> Judgement:
        judged = super().judgement()
        if not (judged.results.runs_agree and self._enlarged_batch):
            return judged
        found = self.compared(*self._enlarged_batch, further_tolerance(self.tolerance, Variation.VARIED))
        if found.is_same:
            return judged
        results = Results(Answer.DIFFERENT, found.diverges_at, differing=found.differing, profile=found.profile)
        return Judgement(results, [Different(Pass.DRAWN_WEIGHTS, found.diverges_at)])

    def compared(self, old: Trace, new: Trace, tolerance: float) -> Agreement:
        return compare_ported_runs(old, new, self.pairs, tolerance, self._is_comparable)
