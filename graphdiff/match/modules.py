"""Move each pair that crosses two unrelated modules back into its own module.

layers.11  [norm]                   The old final norm's ops could as well be those of the new block's first norm.
layers.11  layers.12.norm … [norm]  Edges cannot tell the two apart, but modules can.
"""

from collections.abc import Hashable
from functools import cache

from graphdiff.graph.model import OP
from graphdiff.graph.names import paired_modules
from graphdiff.match.cost import HUB, Pairing, Side


def pair_within_modules(pairing: Pairing) -> None:
    """Change the pairing so that ops without weights keep to their modules, if both graphs show modules."""
    if not (pairing.old.graph.shows.modules and pairing.new.graph.shows.modules):
        return
    _undo_unlike_pairs(pairing)
    _move_pairs(pairing.old, pairing.new, pairing.forward, pairing.backward)
    _move_pairs(pairing.new, pairing.old, pairing.backward, pairing.forward)


def _undo_unlike_pairs(pairing: Pairing) -> None:
    """Where an add was paired with a dropout, or the like, pair it with a left-over add of its module instead."""
    old, new, forward = pairing.old, pairing.new, pairing.forward
    unlike_old = {a for a, b in enumerate(forward) if b >= 0 and _are_unlike(old, a, new, b)}
    if not unlike_old:
        return
    unlike_new = {forward[a] for a in unlike_old}
    available: dict[Hashable, list[int]] = {}  # the new ops with no partner or an unlike one, by module and form
    for b in new.graph.having(OP):
        if b in unlike_new or pairing.backward[b] < 0:
            available.setdefault((new.nodes[b].module, new.forms[b]), []).append(b)
    for a in old.graph.having(OP):
        if a not in unlike_old and forward[a] >= 0:
            continue
        equals = available.get((old.nodes[a].module, old.forms[a]), [])
        # Two ops that both lack a partner stay so: pairing them undoes no unlike pair.
        candidates = [b for b in equals[:HUB] if a in unlike_old or b in unlike_new]
        if not candidates:
            continue
        b = candidates[0]
        equals.remove(b)
        for x, y in ((a, forward[a]), (pairing.backward[b], b)):
            if x >= 0 and y >= 0:
                pairing.unlink(x, y)
        pairing.link(a, b)


def _are_unlike(old: Side, a: int, new: Side, b: int) -> bool:
    """Return True if an old op without weights and a new op differ both in kind and in their number of operands."""
    return old.labels[a] != new.labels[b] and len(old.inputs[a]) != len(new.inputs[b]) and old.weight[a] < 0


def _move_pairs(here: Side, there: Side, partners: list[int], back: list[int]) -> None:
    """Give each op without weights an equal unpaired op of its own module, if its partner is in another.

    `partners` leads from the nodes `here` to those `there`, and `back` the other way. Both are changed.
    """
    free: dict[Hashable, list[int]] = {}  # the unpaired ops there, by module and form
    for index in reversed(there.graph.having(OP)):
        if back[index] < 0:
            free.setdefault((there.nodes[index].module or "", there.forms[index]), []).append(index)
    if not free:
        return
    counterparts = paired_modules(
        (name, there.nodes[partners[leaf]].name or "") for name, leaf in here.by_name.items() if partners[leaf] >= 0
    )

    @cache
    def counterpart(module: str) -> tuple[str, str] | None:
        """Return the other version's name for the nearest module with tensors, and for this module inside it."""
        holder = here.holder(module)
        if holder not in counterparts:
            return None
        inside = module.removeprefix(holder).lstrip(".")
        return counterparts[holder], f"{counterparts[holder]}.{inside}".strip(".")

    for index in here.graph.having(OP):
        partner = partners[index]
        if partner < 0 or here.weight[index] >= 0:
            continue
        names = counterpart(here.nodes[index].module or "")
        if not names:
            continue
        holder, module = names
        candidates = free.get((module, here.forms[index]))
        # Modules without tensors may be renumbered unseen, so only a pair that leaves its holder is moved.
        if candidates and there.holder(there.nodes[partner].module or "") != holder:
            chosen = candidates.pop()
            back[partner] = -1
            partners[index], back[chosen] = chosen, index
