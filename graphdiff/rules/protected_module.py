"""Something changed in a module that was meant to stay as it is."""

from graphdiff.compare.comparison import RESHAPED, Change
from graphdiff.edits.edit import Edit
from graphdiff.edits.facts.idioms import IdiomChanged
from graphdiff.edits.facts.values import LayerResized, Reshaped
from graphdiff.graph.fingerprint import fingerprint
from graphdiff.graph.model import OP, OUTPUT
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import ABSENT, Breach, Rule, detail_subjects
from graphdiff.rules.violation import ERROR
from graphdiff.wording.titles import quoted


def check(evidence: Evidence) -> Breach | None:
    patterns = evidence.policy.protected_modules
    if not patterns or not evidence.old.nodes or not evidence.edits:
        return None
    graphs = [version.graph for version in (evidence.old, evidence.new) if version.nodes]
    if not all(graph.has_names() or graph.shows.modules for graph in graphs):
        message = "the graph changed, and without parameter names the protected modules cannot be found in it"
        return Breach(message, {"graph": fingerprint(evidence.new.graph)})
    own = [(edit, change) for edit, changes in evidence.edits for change in changes if _is_own(evidence, edit, change)]
    said, subjects, touched = [], {}, []
    for pattern in patterns:
        inside = [(e, c) for e, c in own if any(evidence.touches(e, c, [pattern]))]
        if inside:
            edits = dict.fromkeys(edit for edit, _ in inside)
            said.append(f"{pattern} is protected ({quoted(edits)})")
            members = [b for b in range(len(evidence.new.nodes)) if evidence.lies_in(evidence.new, b, [pattern])]
            subjects[pattern] = fingerprint(evidence.new.graph.keeping(members)) if members else ABSENT
            touched += [change for _, change in inside]
    return (
        Breach("; ".join(said), subjects | detail_subjects(evidence.new, touched), evidence.line(touched))
        if said
        else None
    )


def _is_own(evidence: Evidence, edit: Edit, change: Change) -> bool:
    """Return True if the node itself was edited, and did not only get another size from an edit elsewhere."""
    if change.kind != RESHAPED or evidence.new.nodes[change.new].role not in (OP, OUTPUT):
        return True
    return isinstance(edit.fact, IdiomChanged | LayerResized | Reshaped) and evidence.changes[edit.changes[0]] == change


RULE = Rule("protected-module", ERROR, "Others depend on that part, as with a pretrained backbone.", check)
