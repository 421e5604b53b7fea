"""A module that was one MLP now routes to experts, or the other way round."""

from graphdiff.compare.comparison import Version
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Swapped
from graphdiff.edits.idiom_edits.claims import claim
from graphdiff.edits.place import Module
from graphdiff.edits.steps import steps_of
from graphdiff.graph.idioms import idioms_of
from graphdiff.graph.idioms.idiom import Kind
from graphdiff.graph.names import is_within


def recognise(context: Context) -> list[EditDraft]:
    sides = context.old, context.new
    before, after = (
        {str(i.settings["module"]) for i in idioms_of(side.graph) if i.kind is Kind.EXPERTS} for side in sides
    )
    drafts = []
    for module in sorted(filter(None, before ^ after)):
        inside = [_nodes_inside(side, module) for side in sides]
        old, new = (
            steps_of(side.graph, [i for i in own if side.nodes[i].op]) for side, own in zip(sides, inside, strict=True)
        )
        if old and new and (changes := claim(context, inside[0], inside[1])):
            drafts.append(EditDraft(Swapped(old, new), [Module(module)], changes))
    return drafts


def _nodes_inside(version: Version, module: str) -> list[int]:
    return [index for index, node in enumerate(version.nodes) if is_within(node.module or node.name or "", module)]
