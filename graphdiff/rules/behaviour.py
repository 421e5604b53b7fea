"""What the rules on behaviour share."""

from collections.abc import Iterator

from graphdiff.behaviour.mixing import inputs_by_name
from graphdiff.graph.model import Graph, Shape
from graphdiff.graph.probe import Flow, Probe
from graphdiff.rules.evidence import Evidence


def probes(evidence: Evidence) -> tuple[Probe, Probe] | None:
    """Return both probes, or None if the old behaviour is not known or all edits are in ignored modules."""
    old, new = evidence.old.probe, evidence.new.probe
    same_mode = evidence.old.graph.facts.mode == evidence.new.graph.facts.mode
    return (old, new) if old and new and old.by_name and same_mode and not evidence.ignores_all_edits else None


def paired_flows(evidence: Evidence) -> Iterator[tuple[Flow, Flow]]:
    """Yield the old and new flow along each axis that means the same on both sides."""
    if not (both := probes(evidence)):
        return
    earlier = {(flow.input, flow.axis, flow.output): flow for flow in both[0].flows}
    for flow in both[1].flows:
        before, after = (input_shape(version.graph, flow.input) for version in (evidence.old, evidence.new))
        is_alike = before == after or (len(before) == len(after) and sorted(before) != sorted(after))
        if is_alike and (was := earlier.get((flow.input, flow.axis, flow.output))):
            yield was, flow


def input_shape(graph: Graph, name: str) -> Shape:
    index = inputs_by_name(graph).get(name)
    return () if index is None else graph.nodes[index].shape or ()
