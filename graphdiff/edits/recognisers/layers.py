"""A few layers were added or removed, in line or as a residual branch."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Layers
from graphdiff.edits.part import RegionPart
from graphdiff.edits.steps import steps_of


def recognise(part: RegionPart) -> EditDraft | None:
    if not part.layers:
        return None
    is_residual = part.is_residual()
    steps = steps_of(part.graph, part.ops[:-1] if is_residual else part.ops)
    return EditDraft(Layers(part.is_new, steps, is_residual), part.where())
