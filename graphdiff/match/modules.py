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
    if not (pairing.old.graph.shows.modules and pairing.new.graph.shows.modules):
        return
    _undo_unlike_pairs(pairing)
    for here, there, partners, back in (
        (pairing.old, pairing.new, pairing.forward, pairing.backward),
        (pairing.new, pairing.old, pairing.backward, pairing.forward),
    ):
        _move_pairs(here, there, partners, back)


def _undo_unlike_pairs(pairing: Pairing) -> None:
    """Where an add was paired with a dropout, or the like, pair it with a left-over add of its module instead."""
    old, new, forward = pairing.old, pairing.new, pairing.forward
    unlike = {
        a: b
        for a, b in enumerate(forward)
        if b >= 0 and old.labels[a] != new.labels[b] and len(old.inputs[a]) != len(new.inputs[b]) and old.weight[a] < 0
    }
    if not unlike:
        return
    unlike_new = set(unlike.values())
    loose: dict[Hashable, list[int]] = {}
    for b in new.graph.having(OP):
        if b in unlike_new or pairing.backward[b] < 0:
            loose.setdefault((new.nodes[b].module, new.forms[b]), []).append(b)
    for a in old.graph.having(OP):
        candidates = loose.get((old.nodes[a].module, old.forms[a]), []) if a in unlike or forward[a] < 0 else []
        chosen = next((b for b in candidates[:HUB] if a in unlike or b in unlike_new), None)
        if chosen is None:
            continue
        candidates.remove(chosen)
        for x, y in ((a, forward[a]), (pairing.backward[chosen], chosen)):
            if x >= 0 and y >= 0:
                pairing.unlink(x, y)
        pairing.link(a, chosen)


def _move_pairs(here: Side, there: Side, partners: list[int], back: list[int]) -> None:
    """Give each op without weights an equal unpaired op of its own module, if its partner is in another."""
    free: dict[Hashable, list[int]] = {}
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
        return counterparts[holder], f"{counterparts[holder]}.{module.removeprefix(holder).lstrip('.')}".strip(".")

    for index in here.graph.having(OP):
        partner = partners[index]
        if partner < 0 or here.weight[index] >= 0 or not (names := counterpart(here.nodes[index].module or "")):
            continue
        holder, module = names
        candidates = free.get((module, here.forms[index]))
        # Modules without tensors may be renumbered unseen, so only a pair that leaves its holder is moved.
        if candidates and there.holder(there.nodes[partner].module or "") != holder:
            chosen = candidates.pop()
            partners[index], back[chosen], back[partner] = chosen, index, -1
