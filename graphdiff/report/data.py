"""A comparison as the plain data that `--format json` prints. schema.json describes it."""

from collections import Counter
from typing import Any

from graphdiff.compare.checkpoint_keys import key_map
from graphdiff.compare.comparison import Change, Comparison, Version
from graphdiff.graph.costs import Cost, Costs
from graphdiff.graph.model import Node
from graphdiff.report.finding import Finding
from graphdiff.report.summary import Summary

SCHEMA = 1


def to_dict(summary: Summary, matches: bool = False) -> dict[str, Any]:
    comparison = summary.comparison
    old, new = comparison.old, comparison.new
    data: dict[str, Any] = {
        "schema": SCHEMA,
        "identical": not comparison.changes,
        "results": comparison.results.answer.value,
        "diverges_at": comparison.results.diverges_at,
        "parameters": {"old": old.trainable, "new": new.trainable},
        "costs": _costs(*summary.analysis.costs),
        "findings": [_finding(finding) for finding in summary.findings],
        "changes": [_change(comparison, change) for change in comparison.changes],
        "edges": {"removed": _lone_edges(old, new), "added": _lone_edges(new, old)},
        "notes": list(summary.notes),
    }
    if renamed := key_map(comparison):
        data["key_map"] = renamed
    if matches:
        pairs = ((old.nodes[a], new.nodes[b]) for b, a in enumerate(new.partner) if a >= 0)
        data["matches"] = [{"old": node_data(x), "new": node_data(y)} for x, y in pairs]
    return data


def node_data(node: Node) -> dict[str, Any]:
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


def _costs(old: Costs | None, new: Costs | None) -> dict[str, Any]:
    names = (*Cost._fields, "kv_cache_bytes")
    before, after = ((*side.total, side.kv_cache_bytes) if side else [None] * len(names) for side in (old, new))
    return {name: {"old": was, "new": now} for name, was, now in zip(names, before, after, strict=True)}


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "title": finding.title,
        "where": finding.where,
        "parameters": finding.growth,
        "same_results": finding.edits[0].keeps_results,
        "costs": finding.cost._asdict() if finding.cost else None,
        "source": finding.source._asdict() if finding.source else None,
        "changes": list(finding.changes),
    }


def _change(comparison: Comparison, change: Change) -> dict[str, Any]:
    x, y = comparison.nodes_of(change)
    data: dict[str, Any] = {"kind": change.kind, "old": x and node_data(x), "new": y and node_data(y)}
    if change.settings:
        data["settings"] = {key: {"old": old, "new": new} for key, old, new in change.settings}
    return data


def _lone_edges(own: Version, other: Version) -> list[dict[str, Any]]:
    """The edges that only this version has, one for each operand."""
    edges = []
    for node, partner in zip(own.nodes, own.partner, strict=True):
        twins = [own.partner[source] for source in node.inputs]
        theirs = other.nodes[partner].inputs if partner >= 0 else []
        if twins == theirs:
            continue
        spare = Counter(theirs)
        for slot, (source, twin) in enumerate(zip(node.inputs, twins, strict=True)):
            spare[twin] -= 1
            if spare[twin] < 0:
                edges.append({"from": own.nodes[source].key, "to": node.key, "slot": slot})
    return edges
