"""Layers that lead to an output of their own."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Head
from graphdiff.edits.part import RegionPart
from graphdiff.edits.steps import steps_of
from graphdiff.graph.model import OUTPUT


def recognise(part: RegionPart) -> EditDraft | None:
    if not part.layers or not any(part.nodes[index].role == OUTPUT for index in part.ends):
        return None
    return EditDraft(Head(part.is_new, steps_of(part.graph, part.ops)), part.where())
