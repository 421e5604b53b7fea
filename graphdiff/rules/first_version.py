"""The rules that need no old version: each warns where a model contradicts itself."""

from collections.abc import Sequence

from graphdiff.behaviour.traits import Fact, Status, Trait
from graphdiff.graph.names import matches
from graphdiff.rules.policy import Policy
from graphdiff.rules.violation import LEVELS, OFF, WARNING, Violation
from graphdiff.wording.behaviour import fact_text

RULE_OF = {
    Trait.STEADY: "random-in-eval",
    Trait.FINITE: "not-finite",
    Trait.CAUSAL: "causality-lost",
    Trait.SAMPLES_APART: "batch-mixing",
    Trait.CACHE: "cache-mismatch",
    Trait.MASK: "padding-leak",
    Trait.TRAINED: "gradient-lost",
    Trait.USED: "gradient-lost",
    Trait.REGISTERED: "parameter-unregistered",
    Trait.FINITE_GRADIENTS: "gradients-changed",
    Trait.INITIALISED: "init-changed",
    Trait.NOISE_REPLAYED: "gradients-changed",
    Trait.NOISE_RENEWED: "training-changed",
    Trait.CURRENT: "state-changed",
    Trait.HALF_PRECISION: "precision-lost",
}


def warnings_of(facts: Sequence[Fact], policy: Policy) -> list[Violation]:
    """Return a violation for each contradiction. None is an error, since nothing that worked has been broken."""
    violations = []
    for fact in (fact for fact in facts if fact.status is Status.CONTRADICTED):
        rule = RULE_OF[fact.trait]
        severity = min(policy.rules.get(rule, WARNING), WARNING, key=LEVELS.index)
        at_fault = fact.names if fact.module is None else (fact.module,)
        places = tuple(place for place in at_fault if not matches(place, policy.ignore_modules))
        if severity == OFF or (at_fault and not places):
            continue
        told = fact._replace(names=places) if fact.module is None else fact
        subjects = {place or "the model": f"not {fact.trait}" for place in places or ("",)}
        violations.append(Violation(rule, severity, fact_text(told), subjects))
    return violations
