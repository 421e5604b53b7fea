"""Anything changed, or its file was deleted."""

from graphdiff.graph.fingerprint import fingerprint
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import ABSENT, Breach, Rule, detail_subjects
from graphdiff.rules.violation import INFO
from graphdiff.wording.counts import plural


def check(evidence: Evidence) -> Breach | None:
    if not evidence.old.nodes or not evidence.edits:
        return None
    if not evidence.new.nodes:
        return Breach("the dump was deleted, so this model is no longer checked", {"graph": ABSENT})
    counted = {edit for edit, _ in evidence.edits}
    count = sum(not counted.isdisjoint(group.edits) for group in evidence.groups)
    changes = [change for _, changes in evidence.edits for change in changes]
    return Breach(
        f"the graph changed: {plural(count, 'edit')}",
        {"graph": fingerprint(evidence.new.graph), **detail_subjects(evidence.new, changes)},
        evidence.line(changes),
    )


RULE = Rule("graph-changed", INFO, "Raised to an error, it freezes a model.", check)
