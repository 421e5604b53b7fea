"""Let a run with the models' own weights give the verdict."""

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import Comparison, Results
from graphdiff.compare.run_caveats import RunCaveat
from graphdiff.compare.scenario_results import Answer
from graphdiff.graph.drift import Drift

_ANSWERED = (
    RunCaveat.WEIGHTS_UNREAD,
    RunCaveat.CANNOT_RUN,
    RunCaveat.WEIGHTS_NOT_CARRIED,
    RunCaveat.MODULES_AGREE,
    Caveat.ONLY_DATA_PATH,
)


def apply_drift(comparison: Comparison, drift: Drift) -> None:
    """Replace the verdict, unless the probe found in the code what these weights and inputs hide."""
    comparison.drift, probed = drift, comparison.results
    comparison.notes[:] = [note for note in comparison.notes if note.caveat not in _ANSWERED]
    if drift.obstacle:
        side, reason = drift.obstacle
        comparison.notes.append(Note(RunCaveat.RUN_FAILED if side else RunCaveat.RUNTIME_ENDED, (side, reason)))
        comparison.results = probed if probed.answer is Answer.DIFFERENT else Results()
    elif not drift.is_same:
        is_in_the_code = probed.by_name and probed.answer is Answer.DIFFERENT
        results = Results(Answer.DIFFERENT, drift.diverges_at, probed.agreeing, by_name=is_in_the_code)
        comparison.results = results._replace(profile=probed.profile)
    elif probed.answer is Answer.DIFFERENT and probed.by_name:
        comparison.notes.append(Note(RunCaveat.HIDDEN_BY_WEIGHTS))
    elif not (probed.runs_agree and probed.answer is Answer.UNKNOWN):  # else an edit was seen not to be exercised
        comparison.results = probed._replace(answer=Answer.SAME, diverges_at=None, differs_in=None, is_converted=False)
    if drift.is_same == (comparison.results.answer is Answer.SAME) and not drift.obstacle:
        comparison.results = comparison.results._replace(distance=drift.distance)
    if drift.unpaired_outputs:
        comparison.notes.append(Note(RunCaveat.OUTPUTS_UNPAIRED, drift.unpaired_outputs))
