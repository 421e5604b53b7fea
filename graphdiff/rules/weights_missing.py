"""External data or a shard is not where the model says."""

from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import ABSENT, Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.counts import listing


def check(evidence: Evidence) -> Breach | None:
    if not (weights := evidence.comparison.weights) or not weights.missing:
        return None
    message = f"the model cannot be loaded without {listing(weights.missing)}, which it names for its weights"
    return Breach(message, dict.fromkeys(weights.missing, ABSENT))


RULE = Rule("weights-missing", ERROR, "The file loads only where its weights were left behind.", check)
