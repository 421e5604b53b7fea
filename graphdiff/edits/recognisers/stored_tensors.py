"""A stored tensor was replaced by another, by a plain attribute or by ops that compute it, or the reverse."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import ComputedTensor, OtherTensors, Registration
from graphdiff.edits.part import RegionPart
from graphdiff.edits.regions import Region
from graphdiff.edits.steps import steps_of
from graphdiff.graph.ops import CONSTANT, PASS_THROUGH


def recognise(region: Region) -> EditDraft | None:
    gone, come = region.removed, region.added
    if gone and come and not (gone.ops or come.ops):
        return EditDraft(OtherTensors(_tensor_names(gone), _tensor_names(come)), come.where())
    return _stored_or_computed(gone, come) or _stored_or_computed(come, gone)


def _tensor_names(part: RegionPart) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.nodes[i].name or part.nodes[i].role for i in part.state + part.ends))


def _stored_or_computed(stored: RegionPart, computed: RegionPart) -> EditDraft | None:
    """Return the edit if one side only stores tensors, and the other makes them from nothing that is kept."""
    if stored.ops or not stored.holders() or not computed.ops or computed.entries():
        return None
    names, where = stored.short_names(stored.state), list(map(stored.places.of, stored.holders()))
    if all(computed.nodes[index].op == CONSTANT for index in computed.ops):
        return EditDraft(Registration(stored.is_new, names), where)
    computing = [index for index in computed.ops if computed.nodes[index].op not in PASS_THROUGH] or computed.ops
    return EditDraft(ComputedTensor(computed.is_new, names, steps_of(computed.graph, computing, sized=False)), where)
