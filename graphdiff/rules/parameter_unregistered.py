"""A trainable tensor is now used that `model.parameters()` does not list."""

from graphdiff.compare.comparison import ADDED, MODIFIED, REPLACED
from graphdiff.graph.model import show_shape
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.results import module_text


def check(evidence: Evidence) -> Breach | None:
    if not evidence.shows.details or not evidence.old.nodes:  # a new model gets a warning
        return None
    old, new = evidence.old, evidence.new
    found = [
        change
        for _, change in evidence.of_kind(ADDED, MODIFIED, REPLACED)
        if new.nodes[change.new].details.trainable
        if change.old < 0 or not old.nodes[change.old].details.trainable
    ]
    before, after = (sum(bool(node.details.trainable) for node in side.nodes) for side in (old, new))
    if not found or after <= before:
        return None
    nodes = {new.nodes[c.new]: module_text(new.nodes[c.new].module or "") for c in found}
    names = [node.details.attribute or f"{show_shape(node.shape)} in {module}" for node, module in nodes.items()]
    message = f"model.parameters() lacks {plural(len(nodes), 'trainable tensor')}: {listing(names)}"
    return Breach(message, dict.fromkeys(names, "unregistered"), evidence.line(found))


RULE = Rule("parameter-unregistered", ERROR, "No optimiser trains it, and no checkpoint holds it.", check)
