"""Judge the forward passes of two probes: whether the models compute the same, and where they first differ."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Comparison, Judgement, Results, Version
from graphdiff.compare.outcomes import Answer, Different, Doubt, Inapplicable, Outcome, Pass, Same, Unknown, verdict
from graphdiff.compare.runs.agreement import Agreement, compare_runs
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.runs.initial_weights import other_unsaved_draw
from graphdiff.compare.runs.obstacles import unknown_results
from graphdiff.compare.runs.portability import checkpoint_names, has_other_layout
from graphdiff.compare.runs.tolerance import further_tolerance, tolerance_of
from graphdiff.compare.runs.unexercised import unexercised_edits, without_doubts
from graphdiff.compare.structure.module_pairs import module_pairs
from graphdiff.graph import details
from graphdiff.graph.model import INPUT, OP, STATE_ROLES
from graphdiff.graph.names import is_within, parent, prefixes
from graphdiff.graph.probe import Probe, Trace, Variation
from graphdiff.graph.scenarios import Scenario

_ON_THE_EXAMPLE = (Variation.GIVEN, Variation.RANGE)


class Judge:
    """Holds the runs of two probes against each other."""

    def __init__(self, comparison: Comparison, old: Probe, new: Probe) -> None:
        self.comparison, self.old, self.new = comparison, old, new
        self.pairs, self.tolerance = module_pairs(comparison), tolerance_of(comparison, old, new)
        self.has_all_runs = not (old.has_only_first_run or new.has_only_first_run)
        lacking = _not_carried(old, comparison.new, new) + _not_carried(new, comparison.old, old)
        # A constant that became a placeholder, as a mask does when it loses its `tril`, is an edit and no new weight.
        edited = {
            comparison.node_of(c).name for c in comparison.changes if any(s.key == details.VALUES for s in c.settings)
        }
        self.lacking = [name for name in dict.fromkeys(lacking) if name not in edited]
        self.removed: tuple[str, ...] = ()
        if _are_removed(self.lacking, comparison):  # the new model then runs on the weights that remain
            self.removed, self.lacking = tuple(self.lacking), []
        self.by_name = not self.lacking or not _is_only_renamed(comparison, old, new)
        self.first_runs = [_first_run(probe, self.by_name) for probe in (old, new)]

    def judgement(self) -> Judgement:
        if self.has_all_runs and self.old.kept != self.new.kept:
            return unknown_results(Note(RunCaveat.OTHER_INDICES))
        before, after = self.first_runs
        has_same_inputs = before.inputs == after.inputs if self.has_all_runs else self.old.example == self.new.example
        if self.lacking and self.by_name:
            return self._as_far_as_weights_go() if has_same_inputs else unknown_results(self._not_carried_note())
        found = {"": self.compared(before, after, self.tolerance)} if has_same_inputs else {}
        further = list(self._further_outcomes(found))
        run = next((run for run, agreement in found.items() if not agreement.is_same), None)
        judged = self._earned(found, further) if run is None else self._different(run, found, further)
        results = _with_distance(judged.results, next(iter(found.values()), None) if run is None else found[run])
        notes = [Note(RunCaveat.WEIGHTS_REMOVED, self.removed)] if self.removed else []
        return judged._replace(results=_with_profiles(results, found), notes=[*judged.notes, *notes])

    def compared(self, old: Trace, new: Trace, tolerance: float) -> Agreement:
        return compare_runs(old, new, self.pairs, tolerance)

    def _further_outcomes(self, found: dict[str, Agreement]) -> Iterator[Outcome]:
        """Yield the outcome of each further run that either side made, and add those that were compared to `found`."""
        before = self._further_runs(self.old, self.first_runs[0])
        after = self._further_runs(self.new, self.first_runs[1])
        for variation in Variation:
            if variation not in self.old.further and variation not in self.new.further:
                continue
            was, now = before.get(variation), after.get(variation)
            if variation is Variation.AGAIN and (was or now):  # a model without state gives the same in every call
                was, now = was or self.first_runs[0], now or self.first_runs[1]
            if omitted := self._omitted(variation, was, now):
                yield omitted
                continue
            assert was and now
            if was.digits != now.digits:
                was, now = (trace if trace.digits < 8 else trace.shortened(Trace((), (), ())) for trace in (was, now))
            found[variation.value] = own = self.compared(was, now, further_tolerance(self.tolerance, variation))
            yield Same(variation) if own.is_same else Different(variation, own.diverges_at)

    def _omitted(self, variation: Variation, was: Trace | None, now: Trace | None) -> Unknown | Inapplicable | None:
        """Return why a further run cannot be compared, or None if it can."""
        if not self.has_all_runs:
            return Unknown(variation, Doubt.OLDER_SNAPSHOT)
        has_same_inputs = was and now and was.inputs == now.inputs
        # An example may be random. Equal values tie, and each machine may break a tie in its own way.
        is_tied = self.new.is_lazy and not self.comparison.changes
        if variation in _ON_THE_EXAMPLE and (is_tied or not has_same_inputs):
            return Inapplicable(variation, Doubt.OTHER_INPUTS)
        if variation is Variation.GIVEN and was and was.failed_in is not None:
            return Unknown(variation, RunCaveat.FURTHER_RUN_LACKING)  # it was recorded on these, so the fault is ours
        if was and (was.failed_in is not None or (variation is Variation.LARGE and not was.is_finite)):
            return Inapplicable(variation, Doubt.NEVER_HELD)
        if not now or not has_same_inputs:
            is_one_method = self.old.has_method_of(self.new)
            return Unknown(variation, RunCaveat.FURTHER_RUN_LACKING if is_one_method else Doubt.OLDER_SNAPSHOT)
        if now.failed_in is not None:
            return Unknown(variation, RunCaveat.FURTHER_RUN_FAILS, now.failed_in or ".")
        if variation is Variation.LARGE and not now.is_finite:
            return Unknown(variation, RunCaveat.FURTHER_RUN_LACKING)
        return None

    def _further_runs(self, probe: Probe, first: Trace) -> Mapping[str, Trace]:
        return (
            {name: trace.restored(first) for name, trace in probe.further.items()}
            if self.by_name
            else probe.further_by_order
        )

    def _different(self, run: str, found: Mapping[str, Agreement], further: list[Outcome]) -> Judgement:
        if self.old.has_only_first_run != self.new.has_only_first_run and not self.comparison.changes:
            return unknown_results(Note(RunCaveat.OTHER_METHOD))
        if not self.by_name and has_other_layout(self.comparison.old.graph, self.comparison.new.graph):
            return unknown_results(self._not_carried_note())
        worst, agreeing = found[run], frozenset[str]()
        if worst.calls:
            agreeing = frozenset.intersection(*(each.agreeing for each in found.values() if each.calls)) - {""}
            agreeing = self._verified(agreeing, found)
        results = Results(Answer.DIFFERENT, worst.diverges_at, agreeing, worst.differing, self.by_name, run=run)
        if not run:
            made = [each for each in further if not isinstance(each, Unknown)]  # the others could add nothing
            return Judgement(results, [Different(Pass.DRAWN_WEIGHTS, worst.diverges_at), *made])
        first = Same(Pass.DRAWN_WEIGHTS) if "" in found else Inapplicable(Pass.DRAWN_WEIGHTS, Doubt.OTHER_INPUTS)
        return Judgement(results, [first, *further], [Note(RunCaveat.ONLY_IN_FURTHER_RUN, (run,))])

    def _other_example_note(self) -> Note:
        """Return the note on examples that differ. It names the first input that does, where that is known."""
        graphs = self.comparison.old.graph, self.comparison.new.graph
        before, after = ([graph.nodes[index] for index in graph.having(INPUT)] for graph in graphs)
        if len(before) != len(after):
            return Note(RunCaveat.OTHER_EXAMPLE)
        for place, (was, now) in enumerate(zip(before, after, strict=True)):
            values = {probe.kept_inputs.get(str(place)) for probe in (self.old, self.new)} - {None}
            if was.shape != now.shape or len(values) > 1:
                return Note(RunCaveat.OTHER_INPUT, (now.name or f"#{place}",))
        return Note(RunCaveat.OTHER_EXAMPLE)

    def _verified(self, agreeing: frozenset[str], runs: Collection[str]) -> frozenset[str]:
        """Return the agreeing modules in which these runs exercised every edit."""
        return without_doubts(agreeing, unexercised_edits(self.comparison, agreeing, runs)) if agreeing else agreeing

    def _earned(self, found: Mapping[str, Agreement], further: list[Outcome]) -> Judgement:
        """Return the judgement on runs that agree. They may have left out what tells the two models apart."""
        main_run = next((run for run in ("", *_ON_THE_EXAMPLE) if run in found), None)
        if main_run is None or (main_run and self.new.is_lazy):
            return unknown_results(self._other_example_note())
        if main_run:  # the example's own values stand in for the first run, and for those made from it
            further = [each for each in further if not isinstance(each, Unknown)]
        if name := other_unsaved_draw(self.comparison, self.old, self.new):
            results = Results(Answer.DIFFERENT, parent(name), by_name=self.by_name)
            note = Note(RunCaveat.OTHER_UNSAVED_DRAW, (name,))
            return Judgement(results, [Different(Pass.DRAWN_WEIGHTS, parent(name)), *further], [note])
        agreeing = found[main_run].agreeing
        runs: set[str] = set(found)
        if self.by_name and _ran_other_sizes(self.old) and _ran_other_sizes(self.new):
            runs.add(Scenario.SIZES)
        if doubts := unexercised_edits(self.comparison, agreeing, runs):
            sure = without_doubts(agreeing, doubts)
            judged = unknown_results(doubts[0].note, Results(agreeing=sure, by_name=self.by_name, runs_agree=True))
            return judged._replace(outcomes=[*judged.outcomes, *further])
        if self.new.not_finite_in is not None and self.first_runs[1].is_coarse:
            return unknown_results(Note(RunCaveat.ALL_NOT_FINITE))
        outcomes = [Same(Pass.DRAWN_WEIGHTS), *further]
        has_edits = any(self.comparison.node_of(change).role == OP for change in self.comparison.changes)
        answer = verdict([each for each in outcomes if not (isinstance(each, Unknown) and each.is_excused)], has_edits)
        if answer is Answer.UNKNOWN:
            return Judgement(Results(), outcomes, [_lacking_note(next(o for o in further if isinstance(o, Unknown)))])
        return Judgement(Results(answer, agreeing=agreeing, by_name=self.by_name, runs_agree=True), outcomes)

    def _as_far_as_weights_go(self) -> Judgement:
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
        profile = found.profile._replace(distances=self._comparable_distances(found))
        agreeing = self._verified(found.agreeing, ())
        results = Results(agreeing=agreeing, differing=found.differing, differs_in=differs_in, profile=profile)
        judged = unknown_results(self._not_carried_note(), results)
        if differs_in is None and found.agreeing:
            return judged._replace(notes=[*judged.notes, Note(RunCaveat.MODULES_AGREE, number=len(found.agreeing))])
        return judged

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


def _lacking_note(run: Unknown) -> Note:
    assert isinstance(run.reason, RunCaveat)
    return Note(run.reason, (str(run.check), run.about))


def _with_distance(results: Results, agreement: Agreement | None) -> Results:
    """Return the results with the distance of a run, without the digits that are only rounding."""
    if results.answer is Answer.UNKNOWN or not agreement or not math.isfinite(agreement.distance):
        return results
    if results.answer is Answer.DIFFERENT and agreement.is_same:  # no run measured this difference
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


def _are_removed(names: list[str], comparison: Comparison) -> bool:
    """Return True if all these are learned tensors of the old model, and the new one has none under their names."""
    learned = {node.name for node in comparison.old.nodes if node.role in STATE_ROLES and not node.details.judged}
    held = {node.name or node.details.attribute for node in comparison.new.nodes}
    held.update(name for node in comparison.new.nodes for name in checkpoint_names(node))
    return learned.issuperset(names) and held.isdisjoint(names)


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
