"""A layer begins or ceases to share its weight with another."""

from msgspec.structs import replace

from graphdiff.compare.comparison import Change
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.wiring import Tying
from graphdiff.edits.place import Mention, Module, Place
from graphdiff.edits.regions import Region
from graphdiff.edits.steps import layer_at
from graphdiff.graph.model import STATE_ROLES
from graphdiff.graph.names import differing_parts, stem


def recognise(region: Region) -> EditDraft | None:
    if not region.rewired or region.old_ops or region.new_ops:
        return None
    context, change = region.context, region.rewired[0]
    if (owner := _new_owner(context, change)) is not None:
        where = [context.old_places.of(each.old) for each in region.rewired]
        return _tying_edit(Tying(True, context.new_places.mention(owner)), where)
    if (owner := _former_owner(context, change, bool(region.added.state))) is not None:
        was, now = layer_at(context.old.graph, change.old), layer_at(context.new.graph, change.new)
        fact = Tying(False, context.new_places.mention(owner), (was, now) if was != now else None)
        return _tying_edit(fact, [context.new_places.of(each.new) for each in region.rewired])
    return None


def _old_tensors_now_read(context: Context, change: Change) -> list[int]:
    new = context.new
    return [b for b in context.comparison.traded(change)[1] if new.nodes[b].role in STATE_ROLES and not new.is_alone(b)]


def _new_owner(context: Context, change: Change) -> int | None:
    """Return a layer that already read a tensor which the rewired layer now reads too."""
    old, new = context.old, context.new
    users = ((b, user) for b in _old_tensors_now_read(context, change) for user in new.consumers[b])
    kept = ((b, user) for b, user in users if user != change.new and not new.is_alone(user))
    return next((user for b, user in kept if new.partner[b] in old.nodes[new.partner[user]].inputs), None)


def _former_owner(context: Context, change: Change, has_own_now: bool) -> int | None:
    """Return the layer, or else the tensor, that the rewired layer no longer shares its weight with."""
    old, new = context.old, context.new
    was_idle = any(not old.consumers[new.partner[b]] for b in _old_tensors_now_read(context, change))
    for a in context.comparison.traded(change)[0]:
        if old.nodes[a].role in STATE_ROLES and not old.is_alone(a):
            users = new.consumers[old.partner[a]]
            if has_own_now or (was_idle and users):
                return next((user for user in users if user != change.new), old.partner[a])
    return None


def _tying_edit(fact: Tying, where: list[Place]) -> EditDraft:
    """Return the edit, with the owner also named relative to the block so that repeated blocks form one group."""
    if isinstance(where[0], Module) and isinstance(fact.owner.place, Module) and not fact.owner.op:
        module, own, other = differing_parts(where[0].path, fact.owner.place.path)
        if module and own and other:
            sibling = Mention(Module(f"{module}.{other}" if other.isdecimal() else other))
            fact = replace(fact, sibling=sibling, pattern=(stem(module), stem(own)))
    return EditDraft(fact, where)
