"""Read each changed region as an edit. A recogniser returns None for a region that is not its kind.

The first to answer wins, so the particular ones stand before the general ones.
"""

from collections.abc import Callable

from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Ops
from graphdiff.edits.facts.wiring import OtherInputs
from graphdiff.edits.fallback import attempt, plain_draft
from graphdiff.edits.part import RegionPart
from graphdiff.edits.recognisers import (
    adapter,
    blocks,
    kept_weights,
    layers,
    order,
    rewiring,
    skip,
    swap,
    tensors,
    trained,
    tying,
)
from graphdiff.edits.regions import Region, find_regions
from graphdiff.edits.steps import op_at


def _recognise_one_side(region: Region) -> EditDraft | None:
    """Read a region whose ops are all on one side. Tensors of the other side become a remark."""
    removed, added = region.removed, region.added
    main, other = (added, removed) if added.ops or not removed else (removed, added)
    draft = _read_part(main) if main else None
    if not draft:
        return None
    if isinstance(draft.fact, Ops) and region.rewired:  # the ops were not simply put in or left out
        draft = rewiring.recognise_other_operand(region) or _with_rewiring(draft, region)
    if other.state and (second := _read_part(other)):
        draft.remark(second.fact)
    return draft


def _with_rewiring(draft: EditDraft, region: Region) -> EditDraft:
    readers = (op_at(region.context.new.graph, change.new) for change in region.rewired)
    draft.remark(OtherInputs(tuple(dict.fromkeys(readers))))
    return draft


OF_REGIONS: list[Callable[[Region], EditDraft | None]] = [
    adapter.recognise,
    tying.recognise,
    trained.recognise_frozen_linear,
    skip.recognise_among_other_ops,
    swap.recognise,
    tensors.recognise_replacement,
    _recognise_one_side,
    order.recognise_swapped_inputs,
    rewiring.recognise,
]

# These get the nodes that only one version has.
OF_PARTS: list[Callable[[RegionPart], EditDraft | None]] = [
    tensors.recognise_bias,
    skip.recognise,
    trained.recognise,
    layers.recognise_idiom,
    layers.recognise_module,
    tensors.recognise_tensors,
    layers.recognise_head,
    kept_weights.recognise,
    blocks.recognise,
    layers.recognise_layers,
    layers.recognise_ops,
]


def structural_edits(context: Context) -> list[EditDraft]:
    """Return one edit for each region, from the first recogniser that can read it."""
    drafts = []
    for region in find_regions(context):
        if moved := attempt(order.split_off_reordering, region):
            drafts.append(moved)
        draft = next(filter(None, (attempt(recognise, region) for recognise in OF_REGIONS)), None)
        draft = draft or plain_draft(context, region.changes)
        draft.changes = region.changes
        drafts.append(draft)
    return drafts


def _read_part(part: RegionPart) -> EditDraft | None:
    return next(filter(None, (attempt(recognise, part) for recognise in OF_PARTS)), None)
