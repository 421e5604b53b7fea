"""A model changed, and a check that applies to it was not made."""

from graphdiff.compare.outcomes import Answer, Pass
from graphdiff.compare.runs.caveats import OLD_UNKNOWN
from graphdiff.edits.facts.values import BatchSize, DataShapes
from graphdiff.graph.fingerprint import fingerprint
from graphdiff.graph.probe import digest
from graphdiff.rules import checkpoint_break
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.results_changed import results_subject
from graphdiff.rules.rule import Breach, Rule, detail_subjects
from graphdiff.rules.violation import ERROR
from graphdiff.wording.scenarios import names_text


def check(evidence: Evidence) -> Breach | None:
    if any(note.caveat in OLD_UNKNOWN for note in evidence.comparison.notes):
        message = "the old version does not run or cannot be read, so it is not known what changed"
        return Breach(message, results_subject(evidence.new))
    unchecked = [each.check for each in evidence.comparison.unchecked if not each.is_excused]
    were_run = (evidence.old.graph.probe and evidence.new.graph.probe) or evidence.comparison.drift
    if not unchecked or not were_run:
        return None
    of_model = ((edit, own) for edit, own in evidence.edits if not isinstance(edit.fact, BatchSize | DataShapes))
    changes = [change for _, own in of_model for change in own]
    is_code_alone = evidence.comparison.has_other_model and not evidence.changes
    if not (changes or is_code_alone) or checkpoint_break.check(evidence):
        return None
    subjects = {"graph": fingerprint(evidence.new.graph), **detail_subjects(evidence.new, changes)}
    if is_code_alone and (code := evidence.new.graph.code):
        subjects["code"] = digest(" ".join(each.digests for each in code.definitions))
    if evidence.comparison.results.answer is Answer.UNKNOWN:
        message = "old checkpoints load, and it is not known whether they give the same outputs"
    else:
        further = [check for check in unchecked if not isinstance(check, Pass)]
        message = f"the model changed, and this was not checked: {names_text(further)}"
        subjects |= dict.fromkeys(map(str, further), "unchecked")
    return Breach(message, subjects, evidence.line(changes))


RULE = Rule("results-unverified", ERROR, "The trained model may silently be another.", check)
