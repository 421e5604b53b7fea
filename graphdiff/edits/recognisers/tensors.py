"""Parameters, buffers, inputs or outputs were added or removed, while all ops stayed."""

from graphdiff.compare.comparison import Setting
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Tensors
from graphdiff.edits.part import RegionPart
from graphdiff.edits.steps import op_at
from graphdiff.graph.model import PARAMETER
from graphdiff.graph.names import last


def recognise(part: RegionPart) -> EditDraft | None:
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
