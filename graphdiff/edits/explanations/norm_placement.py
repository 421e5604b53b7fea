"""Tell a change of order that turns post-norm blocks into pre-norm ones, or the like, as that."""

from msgspec.structs import replace

from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit
from graphdiff.edits.facts.idioms import NormMoved
from graphdiff.edits.facts.wiring import OtherInputs, Reordered
from graphdiff.edits.idiom_edits.paired import idiom_pairs
from graphdiff.edits.place import Place
from graphdiff.graph.idioms.idiom import Kind, Walker
from graphdiff.graph.idioms.norm import placement


def explain(context: Context, edits: list[Edit]) -> list[Edit]:
    if not any(isinstance(edit.fact, Reordered | OtherInputs) for edit in edits):
        return edits
    old, new = Walker(context.old.graph), Walker(context.new.graph)
    moved: dict[int, tuple[NormMoved, Place]] = {}
    for before, after in idiom_pairs(context):
        if after.kind is not Kind.NORM:
            continue
        was, now = placement(old, before), placement(new, after)
        if was and now and was != now:
            moved |= dict.fromkeys(after.members, (NormMoved(was, now), context.new_places.of(max(after.members))))

    def as_norm_move(edit: Edit) -> Edit:
        nodes = [change.new for change in context.changes_at(edit.changes)]
        near = sorted({*nodes, *(source for b in nodes for source in context.new.nodes[b].inputs)})
        found = dict.fromkeys(moved[b] for b in near if b in moved)
        facts = {fact for fact, _ in found}
        return replace(edit, fact=facts.pop(), where=tuple(place for _, place in found)) if len(facts) == 1 else edit

    return [as_norm_move(edit) if isinstance(edit.fact, Reordered | OtherInputs) else edit for edit in edits]
