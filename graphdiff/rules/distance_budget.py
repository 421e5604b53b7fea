"""With their own weights, the two models are further apart than the team allows."""

from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.drift import distance_text, mismatch_text
from graphdiff.wording.results import first_in


def check(evidence: Evidence) -> Breach | None:
    drift, most = evidence.comparison.drift, evidence.policy.max_distance
    if not drift or most is None:
        return None
    if drift.distance is None:
        cause = mismatch_text(drift) or "One of the two could not be run."
        return Breach(f"the distance could not be measured. {cause}", {"distance": "unknown"})
    if drift.distance <= most:
        return None
    apart = distance_text(drift.distance)
    message = f"the outputs are {apart} apart, over the budget of {most:g}{first_in(drift.diverges_at)}"
    return Breach(message, {"distance": f"{drift.distance:.0e}"})  # one digit is the same on any machine


RULE = Rule("distance-budget", ERROR, "An export or a quantisation silently gives other answers.", check)
