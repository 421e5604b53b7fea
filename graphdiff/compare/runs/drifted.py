"""Add a run with the models' own weights to what the probe showed."""

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Judgement, Results
from graphdiff.compare.outcomes import Answer, Different, Outcome, Pass, Same, Unknown, verdict
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.graph.drift import Drift

_ANSWERED = (RunCaveat.WEIGHTS_UNREAD, RunCaveat.CANNOT_RUN, RunCaveat.WEIGHTS_NOT_CARRIED, RunCaveat.MODULES_AGREE)


def with_own_weights(probed: Judgement, drift: Drift) -> Judgement:
    """Return the judgement of both. The probe counts only where it found in the code what these weights hide."""
    found, notes = probed.results, [note for note in probed.notes if note.caveat not in _ANSWERED]
    is_in_the_code = found.answer is Answer.DIFFERENT and (found.by_name or bool(drift.obstacle))
    outcomes: list[Outcome] = list(probed.outcomes) if is_in_the_code or found.runs_agree else []
    results = found
    if drift.obstacle:
        side, reason = drift.obstacle
        caveat = RunCaveat.RUN_FAILED if side else RunCaveat.RUNTIME_ENDED
        outcomes.append(Unknown(Pass.OWN_WEIGHTS, caveat))
        notes.append(Note(caveat, (side, reason)))
        results = found if is_in_the_code else Results()
    elif not drift.is_same:
        outcomes.append(Different(Pass.OWN_WEIGHTS, drift.diverges_at))
        results = Results(diverges_at=drift.diverges_at, agreeing=found.agreeing, by_name=is_in_the_code)
        results = results._replace(profile=found.profile, distance=drift.distance)
    else:
        outcomes.append(Same(Pass.OWN_WEIGHTS))
        if is_in_the_code:
            notes.append(Note(RunCaveat.HIDDEN_BY_WEIGHTS))
        else:
            results = found._replace(diverges_at=None, differs_in=None, is_converted=False, distance=drift.distance)
    if drift.unpaired_outputs:
        notes.append(Note(RunCaveat.OUTPUTS_UNPAIRED, drift.unpaired_outputs))
    results = results._replace(answer=verdict(outcomes, has_changed=False))
    return probed._replace(results=results, outcomes=outcomes, notes=notes)
