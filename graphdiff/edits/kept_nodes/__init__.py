"""Edits to nodes that both versions have: their names, flags, settings and shapes."""

from graphdiff.compare.comparison import ADDED, MODIFIED, REMOVED, RESHAPED
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.kept_nodes.details import detail_edits
from graphdiff.edits.kept_nodes.flags import flag_edits
from graphdiff.edits.kept_nodes.renames import rename_edits
from graphdiff.edits.kept_nodes.settings import setting_edits, setting_resizes
from graphdiff.edits.kept_nodes.shapes import shape_edits
from graphdiff.graph.model import STATE_ROLES
from graphdiff.graph.sizes import resizes


def kept_node_edits(context: Context, structural: list[EditDraft]) -> list[EditDraft]:
    """Return the edits to kept nodes. A change that follows from a structural edit joins that edit's effects."""
    changes = context.changes
    owner = {changes[n].new: edit for edit in structural for n in edit.changes + edit.effects if changes[n].new >= 0}
    if context.new.graph.shows.all_state:
        _assign_readers(context, structural, owner)
    renames, flags = rename_edits(context, structural), flag_edits(context, structural)
    settings, size_settings = setting_edits(context, owner)
    shapes = shape_edits(context, structural, owner)
    by_resize = {
        resize: edit
        for edit in reversed(shapes)
        for number in edit.changes + edit.effects
        for resize in resizes(*(node.shape for node in context.comparison.nodes_of(changes[number]) if node))
    }
    for number in size_settings:
        near = [changes[number].new, *context.new.nodes[changes[number].new].inputs]
        causes = [*map(owner.get, near), *map(by_resize.get, setting_resizes(changes[number])), *shapes[:1]]
        next(filter(None, [*causes, *settings, *structural])).effects.append(number)
    drafts = renames + flags + settings + shapes
    return drafts + detail_edits(context, structural + drafts)


def _assign_readers(context: Context, edits: list[EditDraft], owner: dict[int, EditDraft]) -> None:
    """Make each edit the owner of the ops that read a tensor which it added or removed, or an op which it removed."""
    old, new = context.old, context.new
    for edit in edits:
        for change in context.changes_at(edit.changes):
            if change.kind not in (ADDED, REMOVED):
                continue
            is_state = context.comparison.node_of(change).role in STATE_ROLES
            users = (
                new.consumers[change.new] if change.new >= 0 else [old.partner[a] for a in old.consumers[change.old]]
            )
            for user in users:
                if user >= 0 and (is_state or (change.kind == REMOVED and _is_only_reshaped(context, user))):
                    owner.setdefault(user, edit)


def _is_only_reshaped(context: Context, node: int) -> bool:
    kinds = {context.changes[number].kind for number in context.by_new_node.get(node, ())}
    return RESHAPED in kinds and MODIFIED not in kinds
