"""A kept layer gained or lost its bias."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Bias, Why
from graphdiff.edits.part import RegionPart
from graphdiff.graph.names import last
from graphdiff.graph.operands import state_of, weight_of

# By the `bias` setting of a layer that shows no such parameter.
_WHY = {"none": Why.EXISTS, "constant": Why.TRAINS}


def recognise(part: RegionPart) -> EditDraft | None:
    holders = part.holders()
    if part.ops or len(part.state) != 1 or not holders or not _is_bias(part, holders[0]):
        return None
    counterpart = part.other.nodes[part.version.partner[holders[0]]]
    why = Why.EXISTS if part.graph.shows.all_state else _WHY.get(counterpart.attr("bias") or "", Why.EITHER)
    return EditDraft(Bias(part.is_new, why), [part.places.of(holders[0])])


def _is_bias(part: RegionPart, holder: int) -> bool:
    node = part.nodes[part.state[0]]
    if node.name:
        return "bias" in last(node.name) and len(state_of(part.graph, holder)) > 1
    return len(node.shape or ()) == 1 and weight_of(part.graph, holder) is not None
