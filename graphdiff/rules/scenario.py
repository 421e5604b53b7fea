"""The rules on scenarios: each fires where the new version has a fault that the old one lacks."""

from functools import partial

from graphdiff.compare.outcomes import Difference
from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.scenarios import differences_text

_TABLE = (
    (Scenario.INITIAL_WEIGHTS, "init-changed", "Old checkpoints are fine, and the next training run is another."),
    (Scenario.TRAINING, "training-changed", "Evaluation looks the same, and the model learns something else."),
    (Scenario.GRADIENTS, "gradients-changed", "Nothing fails, and training follows another direction."),
    (Scenario.DECODING, "cache-mismatch", "Training and evaluation pass, and generation is wrong."),
    (Scenario.PADDING, "padding-leak", "Results change with the longest sample in the batch."),
    (Scenario.SIZES, "other-sizes-changed", "The example passes, and real inputs do not."),
    (Scenario.PRECISION, "precision-lost", "Tests in float32 pass, and the deployed model is wrong."),
    (Scenario.HISTORY, "state-changed", "A test on a fresh model passes, and a model in use is wrong."),
)


def breach_in(scenario: Scenario, evidence: Evidence) -> Breach | None:
    """Return the scenario's differences as a breach, apart from those in ignored modules."""
    outcome = evidence.comparison.regressions.get(scenario)
    differences = [each for each in outcome.regressions if not evidence.ignores(each.module)] if outcome else []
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
        filter(None, (difference.trial, difference.attribute or difference.module or "the model"))
    ), difference.fault.name.lower()


RULES = [Rule(name, ERROR, reason, partial(breach_in, scenario)) for scenario, name, reason in _TABLE]
