"""Kept nodes read other inputs: operands or outputs in another order, a moved skip, another source."""

from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.wiring import (
    Operands,
    OtherInputs,
    OtherOperand,
    OutputsReordered,
    ReadsAnother,
    Rewired,
    SkipRewired,
)
from graphdiff.edits.place import After, Fixed, Module, NthLayer, Place
from graphdiff.edits.regions import Region
from graphdiff.edits.skips import skips_to
from graphdiff.edits.steps import Op, op_at, steps_of
from graphdiff.graph.model import OUTPUT
from graphdiff.graph.names import stem
from graphdiff.graph.ops import ADD, JOINS


def recognise(region: Region) -> EditDraft | None:
    if not (changes := region.rewired):
        return None
    context, change, nodes = region.context, changes[0], [each.new for each in changes]
    graph, places = context.new.graph, context.new_places
    lost, gained = context.comparison.traded(change)
    op, place = op_at(graph, change.new), places.of(change.new)
    if all(graph.nodes[b].role == OUTPUT for b in nodes) and (len(changes) > 1 or not (lost or gained)):
        return EditDraft(OutputsReordered(), [Fixed.OUTPUTS])
    if not lost and not gained and len(changes) == 1:
        counts = len(context.old.nodes[change.old].inputs), len(graph.nodes[change.new].inputs)
        return EditDraft(Operands(op, *counts), [place])
    if len(changes) > 1 and not all(graph.nodes[b].op == ADD for b in nodes):
        ops = tuple(dict.fromkeys(op_at(graph, b) for b in nodes))
        return context.moves.draft(nodes) or EditDraft(OtherInputs(ops), list(map(places.of, nodes)))
    was, now = tuple(map(context.old_places.mention, lost)), tuple(map(places.mention, gained))
    is_skip = any(skips_to(context.old.graph, a, change.old) for a in lost)
    if op.name in JOINS and graph.shows.ops and (is_skip or any(skips_to(graph, b, change.new) for b in gained)):
        if len(changes) > 1 and all(all(context.comparison.traded(each)) for each in changes):
            return EditDraft(SkipRewired(), list(map(places.of, nodes)))
        return EditDraft(SkipRewired(op, was, now), [place])
    if len(changes) > 1:
        return EditDraft(OtherInputs((op,)), list(map(places.of, nodes)))
    is_trade = len(lost) == len(gained) == 1 and graph.shows.ops
    return EditDraft(
        Rewired(op, was, now, _other_source(context, op, place, lost[0], gained[0]) if is_trade else None), [place]
    )


def recognise_other_operand(region: Region) -> EditDraft | None:
    """Recognise an op that reads another op now, where one of the two is only in one version because of that."""
    part = region.added or region.removed
    if len(region.rewired) != 1 or region.replaced or (region.added and region.removed) or not part.graph.shows.ops:
        return None
    context, change = region.context, region.rewired[0]
    lost, gained = context.comparison.traded(change)
    if len(part.ops) != 1 or part.state or part.ends or len(lost) != 1 or len(gained) != 1:
        return None
    was, now = steps_of(context.old.graph, lost), steps_of(context.new.graph, gained)
    if part.ops != (gained if part.is_new else lost) or was == now:
        return None
    return EditDraft(OtherOperand(op_at(context.new.graph, change.new), was, now), [context.new_places.of(change.new)])


def _other_source(context: Context, op: Op, place: Place, lost: int, gained: int) -> ReadsAnother:
    """Return a description of the exchanged source that fits every repeated block."""
    is_earlier = gained < context.old.partner[lost]
    nearer = op_at(context.old.graph, lost) if is_earlier else op_at(context.new.graph, gained)
    return ReadsAnother(op, is_earlier, nearer, _without_numbers(place))


def _without_numbers(place: Place) -> Place:
    if isinstance(place, After):
        return After(_without_numbers(place.landmark))
    if isinstance(place, NthLayer):
        return NthLayer(0, place.op)
    return Module(stem(place.path)) if isinstance(place, Module) else place
