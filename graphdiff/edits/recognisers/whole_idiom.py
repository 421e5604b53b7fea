"""One idiom was added or removed, such as squeeze-and-excitation or a rotary embedding."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Layers
from graphdiff.edits.part import RegionPart
from graphdiff.edits.steps import Steps, steps_of


def recognise(part: RegionPart) -> EditDraft | None:
    steps = steps_of(part.graph, part.ops) if part.ops and not part.ends else None
    if not steps or not all(layer.idiom for layer in steps.layers) or len(set(steps.layers)) > 1:
        return None
    return EditDraft(Layers(part.is_new, Steps(steps.layers[:1])), part.where())
