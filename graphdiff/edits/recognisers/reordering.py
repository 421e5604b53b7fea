"""Find a change of order in a region where ops were also added or removed, whose edit would hide it."""

from graphdiff.compare.comparison import REWIRED
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.regions import Region

_FEWEST_IN_A_MOVE = 3  # the op, what it left and what it joined


def split_off(region: Region) -> EditDraft | None:
    """Return the reordering as its own edit and take its rewired nodes out of the region, or return None."""
    if not (region.old_ops or region.new_ops) or len(region.rewired) < _FEWEST_IN_A_MOVE:
        return None
    if draft := region.context.moves.draft(change.new for change in region.rewired):
        draft.changes = [number for number in region.changes if region.context.changes[number].kind == REWIRED]
        region.changes, region.rewired = sorted(set(region.changes) - set(draft.changes)), []
    return draft
