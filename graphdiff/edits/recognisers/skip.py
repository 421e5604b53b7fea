"""A join of two paths was added or removed together with one of those paths."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Branch, Skip
from graphdiff.edits.part import RegionPart, is_next_skip
from graphdiff.edits.place import Module, Place, Span
from graphdiff.edits.steps import Op, layer_at, op_at, steps_of
from graphdiff.graph.model import INPUT, STATE_ROLES, Graph
from graphdiff.graph.names import common_module
from graphdiff.graph.operands import data_of, weight_of
from graphdiff.graph.ops import JOINS, REARRANGING, has_no_products, is_upsampling

_LONGEST_SKIP = 2_000  # nodes that are searched to name what a skip goes around
_LONGEST_SHORTCUT = 4  # ops, such as a pool, a conv and a norm


def recognise(part: RegionPart) -> EditDraft | None:
    graph = part.graph
    joins = [index for index in part.ops if part.nodes[index].op in JOINS and len(data_of(graph, index)) > 1]
    entries, layers = part.entries(), [index for index in part.ops if weight_of(graph, index)]
    if len(joins) != 1 or joins[0] != part.ops[-1] or not entries or part.ends or part.holders():
        return None
    earlier = (source for source in part.nodes[joins[0]].inputs if is_next_skip(part.version, source, joins[0]))
    entries = sorted({*entries, *earlier})
    has_kept_path = not all(map(part.version.is_alone, part.nodes[joins[0]].inputs))
    if not has_kept_path or (len(entries) == 1 and part.branches_from(entries[0])):
        return None
    side, join = steps_of(graph, part.ops[:-1], sized=False), op_at(graph, joins[0])
    if len(entries) == 1 and all(part.nodes[index].op in REARRANGING for index in part.ops[:-1]):
        return None
    if len(entries) == 1 or len(layers) > 1:
        return EditDraft(Branch(part.is_new, side, join), part.where())
    if not side and all(part.nodes[entry].role == INPUT for entry in entries):  # two inputs meet, and skip nothing
        return None
    spanned = _between(graph, entries[0], entries[-1])
    if side and not any(_is_layer_or_product(part, index) for index in spanned):  # two paths of plain ops meet
        return EditDraft(Branch(part.is_new, side, join, is_parallel=True), part.where())
    beside = [layer_at(graph, index) for index in spanned if weight_of(graph, index)] if layers else []
    if layers and beside == [layer_at(graph, layers[0])]:
        return EditDraft(Branch(part.is_new, side, join, is_parallel=True), part.where())
    place, around = _skipped_place(part, [index for index in spanned if part.places.is_layer(index)], entries[-1])
    is_across_scales = any(is_upsampling(part.nodes[index]) for index in spanned)
    return EditDraft(Skip(part.is_new, around, side, is_across_scales), [place])


def _skipped_place(part: RegionPart, inside: list[int], end: int) -> tuple[Place, Op | tuple[str, ...]]:
    """Return the place of the layers inside a skip, and what it goes around if that place does not say it."""
    if not inside:
        return part.places.after(end), op_at(part.graph, end)
    modules = [part.places.module(index) or "" for index in inside]
    state = [s for index in inside[:200] for s in part.nodes[index].inputs if part.nodes[s].role in STATE_ROLES]
    covering = part.modules.covering(list(dict.fromkeys(state)))
    if len(covering) == 1:
        return Module(covering[0] if len(inside) > 1 else modules[0]), ()
    if shared := common_module(modules):
        inner = [module.removeprefix(shared).lstrip(".") for module in (modules[0], modules[-1])]
        return Module(shared), tuple(dict.fromkeys(inner)) if all(inner) else ()
    first, final = part.places.of(inside[0]), part.places.of(inside[-1])
    return first if first == final else Span(first, final), ()


def _is_layer_or_product(part: RegionPart, index: int) -> bool:
    return part.places.is_layer(index) or not has_no_products(part.nodes[index].op or "")


def skips_to(graph: Graph, source: int, join: int) -> bool:
    """Return True if this operand of a join is a skip connection, so that another operand was computed from it.

    The skip may pass through one layer and a few other ops of its own, as a projection shortcut does.
    """
    others = [other for other in data_of(graph, join) if other != source]
    starts, layers = [source], 0
    while len(starts) <= _LONGEST_SHORTCUT and len(sources := data_of(graph, starts[-1])) == 1:
        layers += bool(weight_of(graph, starts[-1]))
        if layers > 1:
            break
        starts.append(sources[0])
    for steps, start in enumerate(starts):
        for other in others:
            path = _between(graph, start, other)
            is_far = other - start > _LONGEST_SKIP
            if is_far or (path and (not steps or sum(bool(weight_of(graph, index)) for index in path) > 1)):
                return True
    return False


def _between(graph: Graph, start: int, end: int) -> list[int]:
    """Return the nodes on the paths from `start` to `end`, without `start`."""
    reached, below = {start}, range(start + 1, min(end, start + _LONGEST_SKIP) + 1)
    for index in below:
        if not reached.isdisjoint(graph.nodes[index].inputs):
            reached.add(index)
    needed = {end}
    for index in reversed(below):
        if index in needed:
            needed.update(graph.nodes[index].inputs)
    return sorted((needed & reached) - {start})
