"""With their own weights, the two models are further apart than the team allows."""

from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.drift import distance_text, mismatch_text, untried_text
from graphdiff.wording.results import first_in


def check(evidence: Evidence) -> Breach | None:
    drift, most = evidence.comparison.drift, evidence.policy.max_distance
    if not drift or most is None:
        return None
    if drift.distance is None:
        cause = mismatch_text(drift) or "One of the two could not be run."
        return Breach(f"the distance could not be measured. {cause}", {"distance": "unknown"})
    if max(drift.distance, drift.largest_distance) <= most and drift.untried_tables:
        return Breach(f"the distance could not be measured. {untried_text(drift)}", {"distance": "unknown"})
    if max(drift.distance, drift.largest_distance) <= most:
        return None
    distance = drift.distance if drift.distance > most else drift.largest_distance
    apart = distance_text(distance)
    message = f"the outputs are {apart} apart, over the budget of {most:g}{first_in(drift.diverges_at)}"
    return Breach(message, {"distance": f"{distance:.0e}"})  # one digit is the same on any machine


RULE = Rule("distance-budget", ERROR, "An export or a quantisation silently gives other answers.", check)
