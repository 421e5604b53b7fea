"""Parameters no longer reach the output, or are no longer used at all."""

from graphdiff.compare.comparison import ADDED, MODIFIED, REMOVED
from graphdiff.edits.facts.values import Flagged
from graphdiff.edits.facts.wiring import Tying
from graphdiff.edits.place import modules
from graphdiff.graph.model import LOST, PARAMETER
from graphdiff.graph.names import is_within
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import ABSENT, Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.counts import plural
from graphdiff.wording.places import fold_places
from graphdiff.wording.titles import quoted


def check(evidence: Evidence) -> Breach | None:
    if not evidence.new.nodes:
        return None
    return _cut_off(evidence) if evidence.shows.all_state else _vanished(evidence)


def _cut_off(evidence: Evidence) -> Breach | None:
    lost = [
        (edit, change)
        for edit, change in evidence.of_kind(MODIFIED)
        if evidence.old.nodes[change.old].learns
        if evidence.new.nodes[change.new].attr("gradient") == LOST or _is_idle_for_good(evidence, change.new)
    ]
    if not lost:
        return None
    members = [change.new for _, change in lost]
    where = fold_places(modules(evidence.new_modules.covering(members, parameters_only=True)))
    causes = quoted((edit for edit, _ in lost if not isinstance(edit.fact, Flagged)), with_remarks=False)
    message = f"no gradient reaches {plural(len(lost), 'parameter')} in {where}" + (f" ({causes})" if causes else "")
    return Breach(
        message, {evidence.new.nodes[b].key: "no gradient" for b in members}, evidence.line(c for _, c in lost)
    )


def _is_idle_for_good(evidence: Evidence, index: int) -> bool:
    """Return True if a parameter is never used. One that a router passed over, or that only trains, still learns."""
    node, graphs = evidence.new.nodes[index], (evidence.old.graph, evidence.new.graph)
    if not node.trainable or not node.attr("unused") or node.details.trains or not evidence.new.graph.shows.details:
        return False
    varying = [module for graph in graphs for module in graph.facts.varies]
    return not any(module == "." or is_within(node.name or "", module) for module in varying)


def _vanished(evidence: Evidence) -> Breach | None:
    old, named = evidence.old, evidence.old.graph.has_names()
    moved = {evidence.new.nodes[change.new].name for _, change in evidence.of_kind(ADDED)} - {None}
    gone = [
        change.old
        for edit, change in evidence.of_kind(REMOVED)
        if (node := old.nodes[change.old]).role == PARAMETER and node.name not in moved
        if not (isinstance(edit.fact, Tying) and edit.fact.is_tied)
        if node.name or not named  # among named parameters, one without a name is an input
    ]
    if not gone:
        return None
    where = fold_places(modules(evidence.old_modules.covering(gone)) or map(evidence.old_places.of, gone))
    verb = "reaches" if len(gone) == 1 else "reach"
    message = f"{plural(len(gone), 'parameter')} no longer {verb} the output (removed, frozen or detached): {where}"
    return Breach(message, {old.nodes[a].key: ABSENT for a in gone})


RULE = Rule("gradient-lost", ERROR, "Training runs without complaint and leaves them as they are.", check)
