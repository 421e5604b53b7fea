"""The same things stand in another order: the inputs of the model, or ops."""

from graphdiff.compare.comparison import REWIRED
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.wiring import InputsSwapped
from graphdiff.edits.place import Fixed
from graphdiff.edits.regions import Region
from graphdiff.graph.model import INPUT

_FEWEST_IN_A_MOVE = 3  # the op, what it left and what it joined


def recognise_swapped_inputs(region: Region) -> EditDraft | None:
    """Return the edit if inputs of the model were exchanged for each other."""
    if not region.rewired or region.removed or region.added or region.replaced:
        return None
    context = region.context
    trades = [context.comparison.traded(change) for change in region.rewired]
    lost = {context.old.partner[a] for before, _ in trades for a in before}
    gained = {b for _, after in trades for b in after}
    if len(gained) < 2 or lost != gained or any(context.new.nodes[b].role != INPUT for b in gained):
        return None
    inputs = context.new.graph.having(INPUT)
    names = tuple(context.new.nodes[b].name or inputs.index(b) + 1 for b in sorted(gained))
    return EditDraft(InputsSwapped(names), [Fixed.MODEL])


def split_off_reordering(region: Region) -> EditDraft | None:
    """Return the reordering as its own edit and take its rewired nodes out of the region, or return None.

    This is for a region where ops were also added or removed, whose edit would hide it.
    """
    if not (region.old_ops or region.new_ops) or len(region.rewired) < _FEWEST_IN_A_MOVE:
        return None
    if draft := region.context.moves.draft(change.new for change in region.rewired):
        draft.changes = [number for number in region.changes if region.context.changes[number].kind == REWIRED]
        region.changes, region.rewired = sorted(set(region.changes) - set(draft.changes)), []
    return draft
