"""Hold a fresh snapshot against a test's stored one, or write that."""

import os
import warnings

from graphdiff import api, shell
from graphdiff.analysis import Analysis, analyse
from graphdiff.behaviour import behaviour_of
from graphdiff.compare.comparison import Comparison
from graphdiff.compare.outcomes import Answer
from graphdiff.config.loading import nearest_config
from graphdiff.errors import GraphdiffError, GraphdiffWarning
from graphdiff.files import read_bytes
from graphdiff.formats import unboxed
from graphdiff.formats.digraph import DiGraph, from_digraph
from graphdiff.graph.model import Graph
from graphdiff.graph.probe import Obstacle
from graphdiff.record.staleness import staleness_of, stored_graph
from graphdiff.report import formats
from graphdiff.report.inert import printable
from graphdiff.report.summary import Summary
from graphdiff.rules import code_unreached
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.first_version import warnings_of
from graphdiff.rules.judge import judge, refuse_if_blank, severities
from graphdiff.rules.policy import Policy
from graphdiff.rules.violation import OFF, WARNING, Violation, reaches


def failure_against(path: str, fresh: DiGraph, command: str, everything: bool) -> str | None:
    """Return the report if the test must fail. `command` writes the snapshot."""
    if not (analysis := _analysed(path, fresh)):
        state = "is damaged" if os.path.isfile(path) else "does not exist"
        return f"{printable(shell.relative(path))} {state}.\nTo write it: {printable(command, None)}"
    policy = nearest_config(os.path.dirname(path)).policy_on_disk(path)
    violations = judge(analysis, policy)
    if not any(reaches(each.severity, policy.fail_on) for each in violations):
        violations += [each for each in _unproven(analysis, policy) if each.rule not in {v.rule for v in violations}]
    failures = [each for each in violations if reaches(each.severity, policy.fail_on)]
    told = [each for each in violations if each in failures or reaches(each.severity, WARNING)]
    lines = [_line(each, everything) for each in told]
    if not failures:
        places = [f"\n{printable(f'{row.source}: {row.one_line()}', 600)}" for row in Summary(analysis).unreached]
        for each, line in zip(told, lines, strict=True):
            text = line + "".join(places) if each.rule == code_unreached.RULE.id else line
            warnings.warn(text, GraphdiffWarning, stacklevel=3)
        return None
    report = formats.render(Summary(analysis), "text", False, everything)
    # The violations come first, since pytest's short summary shows only the first line.
    return "\n".join([*lines, "", report, f"If this is intended: {printable(command, None)}"])


def update(path: str, fresh: DiGraph) -> bool:
    """Write the snapshot unless it is current, so that another machine's rounding changes no file."""
    analysis = _analysed(path, fresh)
    if analysis and not _is_outdated(analysis.comparison) and not judge(analysis, Policy()):
        return False
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except OSError as error:
        raise GraphdiffError(f"its folder cannot be made: {error.strerror}", shell.relative(path)) from None
    api.save(fresh, path)
    if not analysis:
        policy = nearest_config(os.path.dirname(path)).policy_on_disk(path)
        for each in warnings_of(behaviour_of(unboxed(from_digraph(fresh))), policy):
            if reaches(each.severity, WARNING):
                warnings.warn(_line(each, False), GraphdiffWarning, stacklevel=3)
    return True


def _line(violation: Violation, everything: bool) -> str:
    return f"{violation.severity}  {violation.rule}  {printable(violation.message, None if everything else 600)}"


def _analysed(path: str, fresh: DiGraph) -> Analysis | None:
    """Return the change from the stored snapshot to the fresh one, or None if that is missing or damaged."""
    new, shown = refuse_if_blank(unboxed(from_digraph(fresh))), shell.relative(path)
    old = stored_graph(read_bytes(path), shown) if os.path.isfile(path) else None
    return analyse(old, new, f"{shown} → this test's model") if old else None


def _is_outdated(comparison: Comparison) -> bool:
    return bool(staleness_of(comparison)) or (_was_run(comparison.new.graph) and not _was_run(comparison.old.graph))


def _was_run(graph: Graph) -> bool:
    return bool(graph.probe and graph.probe.by_name)


def _unproven(analysis: Analysis, policy: Policy) -> list[Violation]:
    """Return a violation if an outdated snapshot does not show the same results, as after a change of the example.

    The rules let that pass, since a commit renews its snapshot. A test that passed would compare nothing from then on.
    """
    comparison = analysis.comparison
    answer, probe = comparison.results.answer, comparison.new.probe
    if answer is Answer.SAME or not probe or probe.obstacle is Obstacle.OFF or not _is_outdated(comparison):
        return []
    rule = "results-changed" if answer is Answer.DIFFERENT else "results-unverified"
    severity = severities(policy)[rule]
    if severity == OFF or Evidence(comparison, analysis.groups, policy).ignores_all_edits:
        return []
    return [Violation(rule, severity, "the stored snapshot does not show that the results are the same")]
