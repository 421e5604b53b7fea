"""Code changed that no run reached, or callers lose an option or a default."""

from graphdiff.graph.probe import digest
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import WARNING
from graphdiff.wording.counts import listing
from graphdiff.wording.unreached import advice_text, unreached_count_text


def check(evidence: Evidence) -> Breach | None:
    unreached = evidence.comparison.unreached
    if not unreached:
        return None
    changes: dict[str, list[str]] = {}
    for each in unreached:
        changes.setdefault(each.where, []).append(" ".join([each.change.name, each.digest, *each.about]))
    subjects = {where: digest("\n".join(sorted(own))) for where, own in changes.items()}
    return Breach(f"{unreached_count_text(unreached)}, in {listing(changes)}: {advice_text(unreached)}", subjects)


RULE = Rule("code-unreached", WARNING, "The example passes, and says nothing about that change.", check)
