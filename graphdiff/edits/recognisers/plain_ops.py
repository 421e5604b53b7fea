"""Ops without parameters were added or removed."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Ops
from graphdiff.edits.part import RegionPart
from graphdiff.edits.steps import steps_of
from graphdiff.graph.ops import ADD, MUL


def recognise(part: RegionPart) -> EditDraft | None:
    if not part.ops:
        return None
    end = part.nodes[part.ends[0]].role if part.ends else None
    only = part.nodes[part.ops[0]] if len(part.ops) == 1 else None
    constant = only.attr("constant") if only and only.op in (ADD, MUL) and not end else None
    is_unseen = bool(only and only.op == ADD and len(only.inputs) == 1 and part.graph.shows.only_gradient_paths)
    return EditDraft(Ops(part.is_new, steps_of(part.graph, part.ops), end, constant, is_unseen), part.where())
