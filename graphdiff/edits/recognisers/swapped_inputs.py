"""Inputs of the model were exchanged for each other."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.wiring import InputsSwapped
from graphdiff.edits.place import Fixed
from graphdiff.edits.regions import Region
from graphdiff.graph.model import INPUT


def recognise(region: Region) -> EditDraft | None:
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
