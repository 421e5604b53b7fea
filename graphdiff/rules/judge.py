"""Run every rule on one comparison."""

from dataclasses import replace

from graphdiff.analysis import Analysis
from graphdiff.compare.comparison import JudgedVariant
from graphdiff.compare.outcomes import Different
from graphdiff.errors import GraphdiffError
from graphdiff.graph.lines import SourceLine
from graphdiff.graph.model import Graph
from graphdiff.rules import (
    batch_mixing,
    causality_lost,
    checkpoint_break,
    code_unreached,
    compute_budget,
    distance_budget,
    gradient_lost,
    graph_changed,
    nonlinearity_removed,
    normalization_removed,
    not_finite,
    output_changed,
    parameter_budget,
    parameter_unregistered,
    protected_module,
    random_in_eval,
    results_changed,
    results_unverified,
    scenario,
    skip_removed,
    weight_tying_changed,
    weights_missing,
)
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.first_version import warnings_of
from graphdiff.rules.policy import Policy
from graphdiff.rules.rule import Rule
from graphdiff.rules.violation import LEVELS, OFF, Violation

# Violations of one severity are told in this order.
RULES: list[Rule] = [
    checkpoint_break.RULE,
    output_changed.RULE,
    gradient_lost.RULE,
    parameter_budget.RULE,
    compute_budget.RULE,
    distance_budget.RULE,
    protected_module.RULE,
    causality_lost.RULE,
    batch_mixing.RULE,
    random_in_eval.RULE,
    not_finite.RULE,
    weights_missing.RULE,
    parameter_unregistered.RULE,
    results_changed.RULE,
    results_unverified.RULE,
    *scenario.RULES,
    code_unreached.RULE,
    skip_removed.RULE,
    nonlinearity_removed.RULE,
    normalization_removed.RULE,
    weight_tying_changed.RULE,
    graph_changed.RULE,
]


def severities(policy: Policy) -> dict[str, str]:
    return {rule.id: policy.rules.get(rule.id, rule.severity) for rule in RULES}


def judge(analysis: Analysis, policy: Policy) -> list[Violation]:
    """Return the violations, at most one for each rule and variant, the gravest first."""
    comparison = analysis.comparison
    has_evidence = comparison.changes or comparison.drift or (comparison.weights and comparison.weights.has_faults)
    if not has_evidence and not (comparison.old.probe and comparison.new.probe):
        return []
    evidence, levels = Evidence(comparison, analysis.groups, policy), severities(policy)
    breaches = ((rule.id, rule.check(evidence)) for rule in RULES if levels[rule.id] != OFF)
    sources = {code_unreached.RULE.id: _first_unreached_line(analysis)}
    violations = [Violation(rule, levels[rule], *breach, sources.get(rule)) for rule, breach in breaches if breach]
    violations += warnings_of(analysis.behaviour, policy)
    known = {violation.rule for violation in violations}
    for variant in comparison.variants:
        violations += [each for each in _of_variant(analysis, variant, policy) if each.rule not in known]
    return sorted(violations, key=lambda violation: -LEVELS.index(violation.severity))


def _of_variant(analysis: Analysis, variant: JudgedVariant, policy: Policy) -> list[Violation]:
    """Return the violations that the variant would give as an example, each marked with what it sets."""
    source = _first_unreached_line(analysis)
    if own := analysis.variants.get(variant.what):
        found = judge(own, policy)
        edits = sorted(zip(own.groups, own.source_lines, strict=True), key=lambda each: each[0].keeps_results)
        source = next((line for _, line in edits if line), None)
    elif isinstance(variant.outcome, Different) and variant.outcome.regressions:
        rule = results_changed.RULE.id
        found = [
            Violation(rule, severities(policy)[rule], f"the model now fails: {variant.fault}", {"results": "fails"})
        ]
    else:
        found = []
    return [
        replace(
            each,
            message=f"with {variant.what}, {each.message}",
            subjects={f"{subject} with {variant.what}": value for subject, value in each.subjects.items()},
            line=None,
            source=source,
            former_subjects=None,
        )
        for each in found
        if each.severity != OFF and each.rule not in (code_unreached.RULE.id, graph_changed.RULE.id)
    ]


def _first_unreached_line(analysis: Analysis) -> SourceLine | None:
    found = zip(analysis.comparison.unreached, analysis.unreached_lines, strict=True)
    return min((SourceLine(each.file, line) for each, line in found if line), default=None)


def refuse_if_blank(graph: Graph) -> Graph:
    """Return the graph. Raise if it has no ops, since every later change would be compared with nothing."""
    if graph.is_blank():
        advice = "" if not graph.shows.ops else "; make it again outside no_grad, and without detach()"
        raise GraphdiffError(f"has no operations, so it would blind the check{advice}", graph.source)
    return graph
