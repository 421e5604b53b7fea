"""Say which size an author changed: a kernel, the groups, a width, the heads, the batch."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts import values
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.kept_nodes.reshapes import Reshapes, ratio_of
from graphdiff.edits.place import module_at
from graphdiff.edits.steps import layer_at, op_at
from graphdiff.graph import ops
from graphdiff.graph.idioms import idioms_by_node
from graphdiff.graph.names import last
from graphdiff.graph.operands import weight_of
from graphdiff.graph.sizes import Resize


def of_tensors(reshapes: Reshapes, members: list[int]) -> EditDraft:
    """Return the edit that reshaped this group of parameters and buffers."""
    context, new = reshapes.context, reshapes.new
    where = [context.new_places.of(b) for b in members]
    before, after = reshapes.shapes(members[0])
    if reshapes.is_kernel(members[0]):
        return EditDraft(values.Kernel(before[2:], after[2:]), where)
    if groups := reshapes.regrouping(members[0]):
        return EditDraft(_groups_fact(reshapes, new.consumers[members[0]][0], groups), where)
    layers = list(dict.fromkeys(user for b in members for user in new.consumers[b][:1]))
    if len(layers) == 1 and not new.is_alone(layers[0]) and weight_of(new.graph, layers[0]):
        was, now = layer_at(context.old.graph, new.partner[layers[0]]), layer_at(new.graph, layers[0])
        if was != now and now.op.name not in ops.NO_LAYERS:
            return EditDraft(values.LayerResized(was, now), where)
    sizes = tuple(dict.fromkeys(resize for b in members for resize in reshapes.resizes[b]))
    if not sizes or len(members) == 1:
        name = last(new.nodes[members[0]].name or new.nodes[members[0]].role)
        return EditDraft(
            values.Reshaped(None if name == last(module_at(where[0]) or "") else name, before, after), where
        )
    # A width belongs to the layer that produces it, which comes first.
    makers = [place for b, place in zip(members, where, strict=True) if reshapes.has_other_fan_out(b)] or where
    count = len(layers) or len(members) if len(sizes) > 1 else 0
    kernels = (reshapes.shapes(b) for b in members if reshapes.has_other_kernel(b))
    remarks: list[Fact] = [values.Kernel(old[2:], now[2:]) for old, now in kernels]
    fact = values.Widths(sizes, count, _common_scaling(reshapes, sizes))
    return EditDraft(fact, makers, remarks=list(dict.fromkeys(remarks)))


def _common_scaling(reshapes: Reshapes, sizes: tuple[Resize, ...]) -> values.Scaled | None:
    """Return the ratio or the step that all sizes changed by. An odd ratio counts only if several sizes share it."""
    ratios, steps = set(map(ratio_of, sizes)), {b - a for a, b in sizes}
    ratio = min(ratios)
    if len(ratios) == 1 and (ratio.denominator <= 4 or reshapes.ratios[ratio] > 1):
        return values.Scaled(ratio, True, sizes)
    return values.Scaled(steps.pop(), False, sizes) if len(steps) == 1 else None


def _groups_fact(reshapes: Reshapes, layer: int, counts: tuple[str, str]) -> values.Groups:
    sides = (reshapes.context.old.graph, reshapes.new.partner[layer]), (reshapes.new.graph, layer)
    weights = (weight_of(*side) for side in sides)
    was_depthwise, is_depthwise = (bool(weight and (weight.shape or ())[1] == 1) for weight in weights)
    was, now = (layer_at(*side) for side in sides)
    return values.Groups(counts, is_depthwise or (False if was_depthwise else None), (was, now) if was != now else None)


def of_data(reshapes: Reshapes, members: list[int], role: str) -> EditDraft:
    """Return the edit for inputs or outputs whose shapes no parameter explains."""
    shapes = tuple(dict.fromkeys(map(reshapes.shapes, members)))
    where = [reshapes.context.new_places.of(b) for b in members]
    batches = {(before[:1], after[:1]) for before, after in shapes}
    if len(batches) == 1 and all(before[1:] == after[1:] and before and after for before, after in shapes):
        return EditDraft(values.BatchSize(shapes[0][0][0], shapes[0][1][0]), where)
    return EditDraft(values.DataShapes(role, shapes), where)


def heads_at(reshapes: Reshapes, b: int) -> values.Heads | None:
    """Return the old and new number of heads if this op is an attention where they differ."""
    sides = (reshapes.context.old.graph, reshapes.new.partner[b]), (reshapes.new.graph, b)
    old, new = (
        next((i.settings["heads"] for i in idioms_by_node(graph).get(index, ()) if "heads" in i.settings), None)
        for graph, index in sides
    )
    return values.Heads(str(old), str(new)) if old and new and old != new else None


def of_op(reshapes: Reshapes, b: int) -> EditDraft:
    """Return the edit for an op that gives another shape for the same inputs, such as a reshape."""
    where = [reshapes.context.new_places.of(b)]
    if reshapes.new.graph.shows.omissions and (resize := _other_width(reshapes, b)):
        return EditDraft(values.Widths((resize,), 0, None), where)
    return EditDraft(values.Reshaped(op_at(reshapes.new.graph, b), *reshapes.shapes(b)), where)


def _other_width(reshapes: Reshapes, b: int) -> Resize | None:
    """Return the layer's old and new width in a graph without weights, where it is the one size that changed."""
    op, (before, after) = reshapes.new.nodes[b].op, reshapes.shapes(b)
    sizes = [(x, y) for x, y in zip(before, after, strict=False) if x != y]
    if len(sizes) != 1 or len(before) != len(after):
        return None
    if op in ops.CONVOLUTIONS and len(after) == 3:  # with a single spatial axis, a stride changes one size too
        axis = int(reshapes.new.graph.facts.channel_axis == 1) or -1
        return sizes[0] if before[axis] != after[axis] else None
    return sizes[0] if not ops.has_no_products(op or "") or op in ops.LOOK_UPS else None
