"""Whether a changed model computes the same is unknown, though old checkpoints load or the old version is unusable."""

from graphdiff.compare.run_caveats import OLD_UNKNOWN
from graphdiff.compare.scenario_results import Answer
from graphdiff.edits.facts.values import BatchSize, DataShapes
from graphdiff.graph.fingerprint import fingerprint
from graphdiff.graph.probe import Obstacle
from graphdiff.rules import checkpoint_break
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.results_changed import results_subject
from graphdiff.rules.rule import Breach, Rule, detail_subjects
from graphdiff.rules.violation import ERROR


def check(evidence: Evidence) -> Breach | None:
    if any(note.caveat in OLD_UNKNOWN for note in evidence.comparison.notes):
        message = "the old version does not run or cannot be read, so it is not known what changed"
        return Breach(message, results_subject(evidence.new))
    old, new = evidence.old.probe, evidence.new.probe
    if evidence.comparison.results.answer is not Answer.UNKNOWN or not (old and new and old.by_name):
        return None
    of_model = ((edit, own) for edit, own in evidence.edits if not isinstance(edit.fact, BatchSize | DataShapes))
    changes = [change for _, own in of_model for change in own]
    if new.obstacle is Obstacle.OFF or not changes or checkpoint_break.check(evidence):
        return None
    subjects = {"graph": fingerprint(evidence.new.graph), **detail_subjects(evidence.new, changes)}
    message = "old checkpoints load, and it is not known whether they give the same outputs"
    return Breach(message, subjects, evidence.line(changes))


RULE = Rule("results-unverified", ERROR, "The trained model may silently be another.", check)
