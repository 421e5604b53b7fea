"""Weights or outputs now hold NaN or infinity."""

from graphdiff.rules.behaviour import probes
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.counts import listing
from graphdiff.wording.results import module_text


def check(evidence: Evidence) -> Breach | None:
    weights = evidence.comparison.weights
    if names := [name for name in (weights.not_finite if weights else ()) if not evidence.ignores(name)]:
        return Breach(f"weights now hold NaN or infinity: {listing(names)}", dict.fromkeys(names, "not finite"))
    if not (both := probes(evidence)) or both[0].not_finite_in is not None or (module := both[1].not_finite_in) is None:
        return None
    message = f"outputs now hold NaN or infinity, first in {module_text(module)}"
    return Breach(message, {"not finite": module}, evidence.line_in(module))


RULE = Rule("not-finite", ERROR, "One such value spreads to the loss and to every weight.", check)
