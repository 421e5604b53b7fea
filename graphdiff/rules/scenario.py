"""What the rules on scenarios share."""

from graphdiff.compare.scenario_results import Difference
from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach
from graphdiff.wording.scenarios import differences_text


def breach_in(scenario: Scenario, evidence: Evidence) -> Breach | None:
    """Return the scenario's differences as a breach, apart from those in ignored modules."""
    result = evidence.comparison.scenarios.get(scenario)
    differences = [each for each in (result.differences if result else ()) if not evidence.ignores(each.module)]
    if not differences or evidence.ignores_all_edits:
        return None
    return Breach(
        differences_text(scenario, differences),
        dict(map(_subject, differences)),
        evidence.line_in(differences[0].module or ""),
    )


def _subject(difference: Difference) -> tuple[str, str]:
    """Return what an acceptance stores. It holds no measured number, which could differ on another machine."""
    if difference.starts:
        start = difference.starts[1]
        is_exact = not start.samples and not start.is_unwritten
        return start.name, f"{start.mean:.2g} ± {start.deviation:.2g}" if is_exact else "other values"
    return " in ".join(
        filter(None, (difference.trial, difference.module or "the model"))
    ), difference.fault.name.lower()
