"""Whole blocks were added or removed: modules where there are names, and otherwise runs of ops that repeat."""

from msgspec.structs import replace

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Blocks
from graphdiff.edits.part import RegionPart
from graphdiff.edits.steps import steps_of
from graphdiff.graph.names import stem


def recognise(part: RegionPart) -> EditDraft | None:
    if not part.layers:
        return None
    named = part.modules.covering(part.state)
    fact = _named_blocks(part, named) if named else _unnamed_blocks(part)
    return EditDraft(fact, part.where()) if fact else None


def _named_blocks(part: RegionPart, named: list[str]) -> Blocks | None:
    """Return the fact if these modules are numbered siblings or one module with several layers."""
    like = part.modules.lookalike(named[0])
    numbered = len(set(map(stem, named))) == 1 and stem(named[0]).endswith("#")
    is_block = len(part.ops) > 2 * len(named) or all(part.modules.layer_count(module) > 1 for module in named)
    if not (numbered or (len(named) == 1 and len(part.layers) > 1)) or not (is_block or like) or len(part.ops) < 2:
        return None
    steps, is_tie = None if like else steps_of(part.graph, part.ops), part.modules.is_in_run_of_like(named[0])
    return replace(_blocks_fact(part, len(named)), like=like, steps=steps, is_place_a_tie=is_tie)


def _unnamed_blocks(part: RegionPart) -> Blocks | None:
    """Return the fact if the ops repeat, resemble their neighbours, or hold more than two layers."""
    count, is_like_neighbour = part.modules.repeats(part.ops)
    if not (is_like_neighbour or count > 1 or len(part.layers) > 2):
        return None
    steps = steps_of(part.graph, part.ops[: len(part.ops) // count])
    return replace(_blocks_fact(part, count), steps=steps, is_like_neighbour=is_like_neighbour)


def _blocks_fact(part: RegionPart, count: int) -> Blocks:
    form = tuple(sorted(part.nodes[index].op or "" for index in part.ops)[::count])
    return Blocks(part.is_new, len(part.layers) > count, form, count)
