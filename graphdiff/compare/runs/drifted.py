"""Add the outcome of a run with the models' own weights to those of the probe."""

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Comparison, Judgement, Results
from graphdiff.compare.outcomes import Answer, Different, Outcome, Pass, Same, Unknown, verdict
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.runs.unexercised import unexercised_with_own_weights
from graphdiff.graph.drift import Drift

_ANSWERED = (RunCaveat.WEIGHTS_UNREAD, RunCaveat.CANNOT_RUN, RunCaveat.WEIGHTS_NOT_CARRIED, RunCaveat.MODULES_AGREE)


def with_own_weights(comparison: Comparison, probed: Judgement, drift: Drift) -> Judgement:
    """Return the judgement of both. The probe counts only where it found in the code what these weights hide."""
    found = probed.results
    is_in_the_code = found.answer is Answer.DIFFERENT and (found.by_name or bool(drift.obstacle))
    outcomes = [*probed.outcomes] if is_in_the_code or found.runs_agree else []
    outcome = _outcome(drift)
    notes = [note for note in probed.notes if note.caveat not in _ANSWERED] + _notes(drift, is_in_the_code)
    is_unjudged = isinstance(outcome, Same) and not outcomes  # else the probe has judged what was exercised
    if is_unjudged and (doubts := unexercised_with_own_weights(comparison)):
        notes.append(doubts[0].note)
        outcome = Unknown(Pass.OWN_WEIGHTS, doubts[0].caveat)
    outcomes.append(outcome)
    results = _results(found, drift, is_in_the_code)._replace(answer=verdict(outcomes, has_changed=False))
    return probed._replace(results=results, outcomes=outcomes, notes=notes)


def _outcome(drift: Drift) -> Outcome:
    if drift.obstacle:
        return Unknown(Pass.OWN_WEIGHTS, _caveat(drift.obstacle))
    if not drift.is_same:
        return Different(Pass.OWN_WEIGHTS, drift.diverges_at)
    if drift.untried_tables:
        return Unknown(Pass.OWN_WEIGHTS, RunCaveat.WEIGHTS_UNREACHED)
    return Same(Pass.OWN_WEIGHTS)


def _caveat(obstacle: tuple[str, str]) -> RunCaveat:
    side, _ = obstacle
    return RunCaveat.RUN_FAILED if side else RunCaveat.RUNTIME_ENDED


def _notes(drift: Drift, is_in_the_code: bool) -> list[Note]:
    notes = []
    if drift.obstacle:
        notes.append(Note(_caveat(drift.obstacle), drift.obstacle))
    elif drift.is_same and is_in_the_code:
        notes.append(Note(RunCaveat.HIDDEN_BY_WEIGHTS))
    if drift.unpaired_outputs:
        notes.append(Note(RunCaveat.OUTPUTS_UNPAIRED, drift.unpaired_outputs))
    return notes


def _results(found: Results, drift: Drift, is_in_the_code: bool) -> Results:
    """Return the place and the distance that a report gives."""
    if drift.obstacle:
        return found if is_in_the_code else Results()
    if not drift.is_same:
        results = Results(diverges_at=drift.diverges_at, agreeing=found.agreeing, by_name=is_in_the_code)
        return results._replace(profile=found.profile, distance=drift.distance)
    if is_in_the_code:
        return found
    return found._replace(diverges_at=None, differs_in=None, is_converted=False, distance=drift.distance)
