"""A join of two paths was added or removed together with one of those paths."""

from graphdiff.compare.comparison import Version
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Branch, Ops, Skip, Swapped
from graphdiff.edits.part import RegionPart, is_next_skip
from graphdiff.edits.place import After, Module, Place, Span
from graphdiff.edits.regions import Region
from graphdiff.edits.skips import between, skipped_layers
from graphdiff.edits.steps import Op, Steps, layer_at, op_at, steps_of
from graphdiff.graph.model import INPUT, STATE_ROLES
from graphdiff.graph.names import common_module
from graphdiff.graph.operands import data_of, weight_of
from graphdiff.graph.ops import (
    BLENDS,
    CAT,
    FUSED_ATTENTION,
    JOINS,
    PRODUCTS,
    REARRANGING,
    has_no_products,
    is_upsampling,
)

_REPEATING = frozenset(("expand", "repeat", "repeat_interleave"))  # as of shared heads


def recognise(part: RegionPart) -> EditDraft | None:
    graph = part.graph
    joins = [index for index in part.ops if part.nodes[index].op in JOINS and len(data_of(graph, index)) > 1]
    entries, layers = part.entries(), [index for index in part.ops if weight_of(graph, index)]
    if len(joins) != 1 or joins[0] != part.ops[-1] or not entries or part.ends or part.holders():
        return None
    if _lengthens_a_sequence(part.version, joins[0]):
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
    spanned = between(graph, entries[0], entries[-1])
    if side and not any(_is_layer_or_product(part, index) for index in spanned):  # two paths of plain ops meet
        return EditDraft(Branch(part.is_new, side, join, is_parallel=True), part.where())
    beside = [layer_at(graph, index) for index in spanned if weight_of(graph, index)] if layers else []
    if layers and beside == [layer_at(graph, layers[0])]:
        return EditDraft(Branch(part.is_new, side, join, is_parallel=True), part.where())
    return _skip_draft(part, joins[0], spanned, entries[-1], side)


def recognise_among_other_ops(region: Region) -> EditDraft | None:
    """Recognise a skip connection that came or went where other ops changed too. Those become a remark."""
    sides = (region.removed, region.old_ops, region.new_ops), (region.added, region.new_ops, region.old_ops)
    for part, own, others in sides:
        joins = [index for index in own if part.nodes[index].op in BLENDS]
        has_other_join = any(len(data_of(part.other.graph, index)) > 1 for index in others)
        if len(joins) != 1 or not others or has_other_join or region.removed.state or region.added.state:
            continue
        if not (spanned := skipped_layers(part.graph, joins[0])):
            continue
        draft = _skip_draft(part, joins[0], spanned, spanned[-1], Steps())
        rest, instead = [index for index in own if index != joins[0]], steps_of(part.other.graph, others)
        if not rest:
            draft.remark(Ops(not part.is_new, instead))
        elif part.is_new:
            draft.remark(Swapped(instead, steps_of(part.graph, rest)))
        else:
            draft.remark(Swapped(steps_of(part.graph, rest), instead))
        return draft
    return None


def _skip_draft(part: RegionPart, join: int, spanned: list[int], end: int, side: Steps) -> EditDraft:
    place, around = _skipped_place(part, [index for index in spanned if part.places.is_layer(index)], end)
    if part.graph.shows.modules and not part.nodes[join].module and isinstance(place, Module):
        around, place = (place.path,), After(place)  # the model's own forward was edited, and not that module
    is_across_scales = any(is_upsampling(part.nodes[index]) for index in spanned)
    return EditDraft(Skip(part.is_new, around, side, is_across_scales), [place])


def _lengthens_a_sequence(version: Version, join: int) -> bool:
    """Return True for a `cat` whose result an attention reads as it is, as with cached keys and values."""
    if version.nodes[join].op != CAT:
        return False
    todo = list(version.consumers[join])
    for index in todo:
        op = version.nodes[index].op
        if op in PRODUCTS | {FUSED_ATTENTION} and not weight_of(version.graph, index):
            return True
        if op in REARRANGING | _REPEATING:
            todo += version.consumers[index]
    return False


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
