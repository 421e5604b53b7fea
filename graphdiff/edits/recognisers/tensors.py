"""Parameters, buffers, inputs or outputs were added, removed or replaced."""

from graphdiff.compare.comparison import Setting
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Bias, ComputedTensor, OtherTensors, Registration, Tensors, Why
from graphdiff.edits.part import RegionPart
from graphdiff.edits.regions import Region
from graphdiff.edits.steps import op_at, steps_of
from graphdiff.graph.model import PARAMETER
from graphdiff.graph.names import last
from graphdiff.graph.operands import state_of, weight_of
from graphdiff.graph.ops import CONSTANT, PASS_THROUGH

# By the `bias` setting of a layer that shows no such parameter.
_WHY = {"none": Why.EXISTS, "constant": Why.TRAINS}


def recognise_bias(part: RegionPart) -> EditDraft | None:
    """Return the edit if a kept layer gained or lost its bias."""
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


def recognise_tensors(part: RegionPart) -> EditDraft | None:
    """Return the edit if only tensors were added or removed, while all ops stayed."""
    if part.ops:
        return None
    if not part.state:
        return EditDraft(Tensors(part.is_new, part.nodes[part.ends[0]].role), part.where())
    holders, tensors = part.holders(), [part.nodes[index] for index in part.state]
    role = tensors[0].role
    if len(holders) == 1 and len(tensors) > 1 and (settings := _changed_settings(part, holders[0])):
        fact = Tensors(part.is_new, role, layer=op_at(part.graph, holders[0]), settings=settings)
        return EditDraft(fact, [part.places.of(holders[0])])
    names = tuple(dict.fromkeys(last(node.name) for node in tensors if node.name))
    is_unused = role == PARAMETER and all(node.attr("unused") for node in tensors)
    count = min(len(tensors), 2) if names else len(tensors)
    return EditDraft(Tensors(part.is_new, role, names, count, is_unused), list(map(part.places.of, part.state)))


def _changed_settings(part: RegionPart, layer: int) -> tuple[Setting, ...]:
    numbers = part.context.by_new_node.get(layer if part.is_new else part.version.partner[layer], ())
    return tuple(setting for number in numbers for setting in part.context.changes[number].settings)


def recognise_replacement(region: Region) -> EditDraft | None:
    """Return the edit if a stored tensor gave way to another, to a constant or to ops, or the reverse."""
    removed, added = region.removed, region.added
    if removed and added and not (removed.ops or added.ops):
        return EditDraft(OtherTensors(_tensor_names(removed), _tensor_names(added)), added.where())
    return _stored_or_computed(removed, added) or _stored_or_computed(added, removed)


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
