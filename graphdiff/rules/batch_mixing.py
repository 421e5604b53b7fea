"""A sample's output now depends on another sample."""

from graphdiff.graph.probe import Flow, Reach
from graphdiff.rules.behaviour import input_shape, paired_flows
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.results import module_text


def check(evidence: Evidence) -> Breach | None:
    apart = ((was, now) for was, now in paired_flows(evidence) if was.reach is Reach.OWN)
    mixed = [now for was, now in apart if now.reach is not Reach.OWN and was.axis == _batch_axis(evidence, was)]
    if not mixed:
        return None
    message = f"a sample's output now depends on other samples, first in {module_text(mixed[0].module)}"
    return Breach(message, {"samples": mixed[0].module}, evidence.line_in(mixed[0].module))


def _batch_axis(evidence: Evidence, flow: Flow) -> int:
    """Return the batch axis: the first, unless the old model mixed along that, as when the sequence comes first."""
    flows = evidence.old.probe.flows if evidence.old.probe else ()
    is_apart = any(other.reach is Reach.OWN for other in flows if other.axis == 0)
    return 0 if is_apart or input_shape(evidence.old.graph, flow.input)[:1] == (1,) else 1


RULE = Rule("batch-mixing", ERROR, "Results change with the batch that a sample happens to be in.", check)
