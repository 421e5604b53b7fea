"""A comparison as the plain data that `--format json` prints. schema.json describes it."""

from collections.abc import Sequence
from typing import Any

from graphdiff.behaviour.traits import Fact
from graphdiff.compare.comparison import Change, Comparison, JudgedVariant, Version
from graphdiff.compare.outcomes import Different, Same, Unknown
from graphdiff.compare.structure.edges import unmatched_edges
from graphdiff.compare.unreached import Unreached
from graphdiff.compare.weights.checkpoint_keys import key_map
from graphdiff.graph.costs import Cost, Costs
from graphdiff.graph.model import Node
from graphdiff.graph.scenarios import Scenario
from graphdiff.report.finding import Finding
from graphdiff.report.summary import Summary
from graphdiff.report.weights import weights_data
from graphdiff.wording.behaviour import fact_text
from graphdiff.wording.scenarios import outcome_text
from graphdiff.wording.unreached import needs_text, unreached_text

SCHEMA = 1


def to_dict(summary: Summary, matches: bool = False) -> dict[str, Any]:
    comparison = summary.comparison
    old, new = comparison.old, comparison.new
    data: dict[str, Any] = {
        "schema": SCHEMA,
        "identical": not comparison.changes,
        "verdict": comparison.verdict.value,
        "results": comparison.results.answer.value,
        "diverges_at": comparison.results.diverges_at,
        "distance": comparison.results.distance,
        "parameters": {"old": old.trainable, "new": new.trainable},
        "costs": _costs_data(*summary.analysis.costs),
        "findings": [_finding_data(finding) for finding in summary.findings],
        "changes": [_change_data(comparison, change) for change in comparison.changes],
        "edges": {"removed": _edges_data(old, new), "added": _edges_data(new, old)},
        "notes": list(summary.notes),
    }
    if comparison.scenarios:
        data["scenarios"] = {name.value: _scenario_data(name, result) for name, result in comparison.scenarios.items()}
    if summary.analysis.behaviour:
        data["behaviour"] = behaviour_data(summary.analysis.behaviour)
    if comparison.variants:
        data["variants"] = list(map(_variant_data, comparison.variants))
    if comparison.unreached:
        data["unreached"] = list(map(_unreached_data, comparison.unreached, summary.analysis.unreached_lines))
    if (drift := comparison.drift) and not drift.obstacle:
        data["run"] = {
            "inputs": list(drift.trials),
            "not_run": [{"inputs": sizes, "error": reason} for sizes, reason in drift.not_run],
            "rounding": drift.rounding or None,
            "modules": [{"module": module, "distance": distance} for module, distance in drift.modules],
            "added_errors": [{"module": module, "distance": error} for module, error in drift.added_errors],
        }
    if comparison.weights:
        data["weights"] = weights_data(comparison.weights)
    if renamed := key_map(comparison):
        data["key_map"] = renamed
    if matches:
        pairs = ((old.nodes[a], new.nodes[b]) for b, a in enumerate(new.partner) if a >= 0)
        data["matches"] = [{"old": _node_data(x), "new": _node_data(y)} for x, y in pairs]
    return data


def behaviour_data(facts: Sequence[Fact]) -> dict[str, Any]:
    return {
        fact.trait.value: {"status": fact.status.value, "module": fact.module, "message": fact_text(fact)}
        for fact in facts
    }


def _scenario_data(name: Scenario, outcome: Same | Different | Unknown) -> dict[str, Any]:
    return {
        "results": outcome.answer.value,
        "mended": isinstance(outcome, Different) and outcome.is_mending,
        "diverges_at": outcome.diverges_at if isinstance(outcome, Different) else None,
        "message": outcome_text(name, outcome),
    }


def _variant_data(variant: JudgedVariant) -> dict[str, Any]:
    outcome = variant.outcome
    return {
        "what": variant.what,
        "results": outcome.answer.value,
        "diverges_at": outcome.diverges_at if isinstance(outcome, Different) else None,
    }


def _unreached_data(found: Unreached, line: int | None) -> dict[str, Any]:
    needs = needs_text(found.needs)
    return {"file": found.file, "line": line, "where": found.where, "needs": needs, "message": unreached_text(found)}


def _node_data(node: Node) -> dict[str, Any]:
    return {
        "key": node.key,
        "role": node.role,
        "op": node.op,
        "name": node.name,
        "shape": None if node.shape is None else list(node.shape),
        "attrs": None if node.attrs is None else dict(node.attrs),
        "module": node.module,
        "lines": list(node.lines),
    }


def _costs_data(old: Costs | None, new: Costs | None) -> dict[str, Any]:
    names = (*Cost._fields, "kv_cache_bytes")
    before, after = ((*side.total, side.kv_cache_bytes) if side else [None] * len(names) for side in (old, new))
    return {name: {"old": was, "new": now} for name, was, now in zip(names, before, after, strict=True)}


def _finding_data(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "title": finding.title,
        "where": finding.where,
        "parameters": finding.growth,
        "same_results": finding.keeps_results,
        "costs": finding.cost._asdict() if finding.cost else None,
        "source": finding.source._asdict() if finding.source else None,
        "changes": list(finding.changes),
    }


def _change_data(comparison: Comparison, change: Change) -> dict[str, Any]:
    x, y = comparison.nodes_of(change)
    data: dict[str, Any] = {"kind": change.kind, "old": x and _node_data(x), "new": y and _node_data(y)}
    if change.settings:
        data["settings"] = {key: {"old": old, "new": new} for key, old, new in change.settings}
    return data


def _edges_data(own: Version, other: Version) -> list[dict[str, Any]]:
    return [
        {"from": source.key, "to": target.key, "slot": slot} for source, target, slot in unmatched_edges(own, other)
    ]
