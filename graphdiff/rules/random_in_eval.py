"""Two runs in eval mode now differ."""

from graphdiff.rules.behaviour import probes
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.results import module_text


def check(evidence: Evidence) -> Breach | None:
    if not (both := probes(evidence)) or evidence.new.graph.facts.mode != "eval":
        return None
    if both[0].random_in is not None or (module := both[1].random_in) is None:
        return None
    message = f"two runs in eval mode now differ, first in {module_text(module)}"
    return Breach(message, {"random": module}, evidence.line_in(module))


RULE = Rule("random-in-eval", ERROR, "Every prediction and every metric gets noise.", check)
