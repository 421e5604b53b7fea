"""Say which size an author changed: a kernel, the groups, a width, the heads, the batch."""

from graphdiff.edits.edit import Draft
from graphdiff.edits.facts import values
from graphdiff.edits.kept_nodes.reshapes import Reshapes, ratio_of
from graphdiff.edits.place import module_at
from graphdiff.edits.steps import layer_at, op_at
from graphdiff.graph import ops
from graphdiff.graph.idioms import idioms_by_node
from graphdiff.graph.names import last
from graphdiff.graph.operands import weight_of
from graphdiff.graph.sizes import Resize


def of_tensors(reshapes: Reshapes, members: list[int]) -> Draft:
    context, new = reshapes.context, reshapes.new
    where = [context.new_places.of(b) for b in members]
    before, after = reshapes.shapes(members[0])
    if reshapes.is_kernel(members[0]):
        return Draft(values.Kernel(before[2:], after[2:]), where)
    if groups := reshapes.regrouping(members[0]):
        return Draft(_groups(reshapes, new.consumers[members[0]][0], groups), where)
    layers = list(dict.fromkeys(user for b in members for user in new.consumers[b][:1]))
    if len(layers) == 1 and not new.is_alone(layers[0]) and weight_of(new.graph, layers[0]):
        was, now = layer_at(context.old.graph, new.partner[layers[0]]), layer_at(new.graph, layers[0])
        if was != now and now.op.name not in ops.NO_LAYERS:
            return Draft(values.LayerResized(was, now), where)
    sizes = tuple(dict.fromkeys(resize for b in members for resize in reshapes.resizes[b]))
    if not sizes or len(members) == 1:
        name = last(new.nodes[members[0]].name or new.nodes[members[0]].role)
        return Draft(values.Reshaped(None if name == last(module_at(where[0]) or "") else name, before, after), where)
    # A width belongs to the layer that produces it, which comes first.
    makers = [place for b, place in zip(members, where, strict=True) if reshapes.makes_width(b)] or where
    count = len(layers) or len(members) if len(sizes) > 1 else 0
    return Draft(values.Widths(sizes, count, _scaled(reshapes, sizes)), makers)


def _scaled(reshapes: Reshapes, sizes: tuple[Resize, ...]) -> values.Scaled | None:
    """An odd ratio is the author's only if several sizes share it."""
    ratios, steps = set(map(ratio_of, sizes)), {b - a for a, b in sizes}
    if len(ratios) == 1 and ((ratio := ratios.pop()).denominator <= 4 or reshapes.ratios[ratio] > 1):
        return values.Scaled(ratio, True, sizes)
    return values.Scaled(steps.pop(), False, sizes) if len(steps) == 1 else None


def _groups(reshapes: Reshapes, layer: int, counts: tuple[str, str]) -> values.Groups:
    sides = (reshapes.context.old.graph, reshapes.new.partner[layer]), (reshapes.new.graph, layer)
    was_depthwise, is_depthwise = (bool((w := weight_of(*side)) and (w.shape or ())[1] == 1) for side in sides)
    was, now = (layer_at(*side) for side in sides)
    return values.Groups(counts, is_depthwise or (False if was_depthwise else None), (was, now) if was != now else None)


def of_data(reshapes: Reshapes, members: list[int], role: str) -> Draft:
    """Inputs, or outputs, whose shapes no parameter explains."""
    shapes = tuple(dict.fromkeys(map(reshapes.shapes, members)))
    where = [reshapes.context.new_places.of(b) for b in members]
    batches = {(before[:1], after[:1]) for before, after in shapes}
    if len(batches) == 1 and all(before[1:] == after[1:] and before and after for before, after in shapes):
        return Draft(values.BatchSize(shapes[0][0][0], shapes[0][1][0]), where)
    return Draft(values.DataShapes(role, shapes), where)


def heads_at(reshapes: Reshapes, b: int) -> values.Heads | None:
    """If this op is an attention with another number of heads."""
    sides = (reshapes.context.old.graph, reshapes.new.partner[b]), (reshapes.new.graph, b)
    old, new = (
        next((i.settings["heads"] for i in idioms_by_node(graph).get(index, ()) if "heads" in i.settings), None)
        for graph, index in sides
    )
    return values.Heads(str(old), str(new)) if old and new and old != new else None


def of_op(reshapes: Reshapes, b: int) -> Draft:
    """An op that gives another shape for the same inputs: a reshape with other sizes."""
    where = [reshapes.context.new_places.of(b)]
    if reshapes.new.graph.shows.omissions and (resize := _other_width(reshapes, b)):
        return Draft(values.Widths((resize,), 0, None), where)
    return Draft(values.Reshaped(op_at(reshapes.new.graph, b), *reshapes.shapes(b)), where)


def _other_width(reshapes: Reshapes, b: int) -> Resize | None:
    """Where weights are not drawn, a layer's width shows as the one size of its result that changed."""
    op, (before, after) = reshapes.new.nodes[b].op, reshapes.shapes(b)
    sizes = [(x, y) for x, y in zip(before, after, strict=False) if x != y]
    if len(sizes) != 1 or len(before) != len(after):
        return None
    if op in ops.CONVOLUTIONS and len(after) == 3:  # with a single spatial axis, a stride changes one size too
        axis = int(reshapes.new.graph.facts.channel_axis == 1) or -1
        return sizes[0] if before[axis] != after[axis] else None
    return sizes[0] if not ops.has_no_products(op or "") or op in ops.LOOK_UPS else None
