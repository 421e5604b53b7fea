"""The model is larger, or has grown more, than the team allows."""

from graphdiff.graph.model import PARAMETER
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.counts import amount


def check(evidence: Evidence) -> Breach | None:
    most, growth = evidence.policy.max_parameters, evidence.policy.max_growth
    if most is None and growth is None:
        return None
    before, after = (
        sum(n.parameters for n in side.nodes if n.role == PARAMETER) for side in (evidence.old, evidence.new)
    )
    said = []
    if most is not None and after > most:
        said.append("{} parameters, over the budget of {}".format(*_told_apart(after, most)))
    if growth is not None and evidence.old.nodes:
        allowed = growth.allowed_from(before)
        if after - before > allowed:
            grown, limit = _told_apart(after - before, allowed)
            limit = f"{growth.amount:g}% ({limit})" if growth.is_percent else limit
            said.append(f"grew by {grown} parameters, more than the {limit} allowed")
    return Breach("; ".join(said), {"parameters": f"{after:,}"}) if said else None


def _told_apart(count: int, limit: int) -> tuple[str, str]:
    return (amount(count), amount(limit)) if amount(count) != amount(limit) else (f"{count:,}", f"{limit:,}")


RULE = Rule("parameter-budget", ERROR, "Memory and latency creep up one change at a time.", check)
