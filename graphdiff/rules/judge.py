"""Run every rule on one comparison."""

from collections.abc import Sequence
from importlib import import_module

from graphdiff.compare.comparison import Comparison
from graphdiff.edits.edit import Group
from graphdiff.errors import GraphdiffError
from graphdiff.graph.model import Graph
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.policy import Policy
from graphdiff.rules.rule import Rule
from graphdiff.rules.violation import LEVELS, OFF, Violation

# Each is a file here with a `RULE`. Violations of one severity are told in this order.
_FILES = (
    "checkpoint_break",
    "output_changed",
    "gradient_lost",
    "parameter_budget",
    "compute_budget",
    "distance_budget",
    "protected_module",
    "causality_lost",
    "batch_mixing",
    "random_in_eval",
    "not_finite",
    "weights_missing",
    "parameter_unregistered",
    "results_changed",
    "results_unverified",
    "init_changed",
    "training_changed",
    "gradients_changed",
    "cache_mismatch",
    "padding_leak",
    "other_sizes_changed",
    "precision_lost",
    "skip_removed",
    "nonlinearity_removed",
    "normalization_removed",
    "weight_tying_changed",
    "graph_changed",
)
RULES: list[Rule] = [import_module(f"graphdiff.rules.{name}").RULE for name in _FILES]


def severities(policy: Policy) -> dict[str, str]:
    return {rule.id: policy.rules.get(rule.id, rule.severity) for rule in RULES}


def judge(comparison: Comparison, groups: Sequence[Group], policy: Policy) -> list[Violation]:
    """Return the violations, at most one for each rule, the gravest first."""
    has_evidence = comparison.changes or comparison.drift or (comparison.weights and comparison.weights.has_faults)
    if not has_evidence and not (comparison.old.probe and comparison.new.probe):
        return []
    evidence, levels = Evidence(comparison, groups, policy), severities(policy)
    breaches = ((rule.id, rule.check(evidence)) for rule in RULES if levels[rule.id] != OFF)
    violations = [Violation(rule, levels[rule], *breach) for rule, breach in breaches if breach]
    return sorted(violations, key=lambda violation: -LEVELS.index(violation.severity))


def refuse_if_blank(graph: Graph) -> Graph:
    """Return the graph. Raise if it has no ops, since every later change would be compared with nothing."""
    if graph.is_blank():
        advice = "" if not graph.shows.ops else "; make it again outside no_grad, and without detach()"
        raise GraphdiffError(f"has no operations, so it would blind the check{advice}", graph.source)
    return graph
