"""Pair the parameters of paired ops: by name, then by shape, then by position.

A shared weight goes to the partner that most of its consumers vote for.
"""

from collections import Counter

from graphdiff.graph.names import last, parent, stem
from graphdiff.match.cost import FORBIDDEN, HUB, UNIT, Pairing


def pair_leaves(pairing: Pairing) -> None:
    old, new, problem = pairing.old, pairing.new, pairing.problem
    for a, b in problem.pinned.items():
        pairing.link(a, b)
    votes: Counter[tuple[int, int]] = Counter()
    for a in pairing.sequences[0]:
        if (b := pairing.forward[a]) >= 0 and (before := old.leaves(a)):
            votes.update(operand_pairs(pairing, before, new.leaves(b)))
    ranked = sorted((problem.node_cost(*pair) - 2 * UNIT * count, pair) for pair, count in votes.items())
    for _, (a, b) in ranked:
        if pairing.forward[a] < 0 and pairing.backward[b] < 0:
            pairing.link(a, b)
    _pair_unused(pairing)


def pair_moved_layers(pairing: Pairing) -> bool:
    """Pair left-over leaves of the same name, and the ops that use them. Return True if there were any."""
    old, new, forward, backward = pairing.old, pairing.new, pairing.forward, pairing.backward
    unpaired = [
        (a, b)
        for name, a in old.by_name.items()
        if forward[a] < 0 and (b := new.by_name.get(name, -1)) >= 0 and backward[b] < 0
    ]
    if not unpaired:
        return False
    # Where a list was renumbered, an equal name is a coincidence.
    renumbered = {
        stem(name).partition("#")[0]
        for name, a in old.by_name.items()
        if forward[a] >= 0 and (other := new.nodes[forward[a]].name) and other != name and stem(other) == stem(name)
    }
    moved = False
    for a, b in unpaired:
        prefix, numbered, _ = stem(old.nodes[a].name or "").partition("#")
        if (numbered and prefix in renumbered) or pairing.problem.node_cost(a, b) >= FORBIDDEN:
            continue
        moved = True
        pairing.link(a, b)
        for x, y in zip(old.consumers[a], new.consumers[b], strict=False):
            if forward[x] < 0 and backward[y] < 0 and old.labels[x] == new.labels[y]:
                pairing.link(x, y)
    return moved


def operand_pairs(pairing: Pairing, before: list[int], after: list[int]) -> list[tuple[int, int]]:
    """Return the cheapest pairs among two ops' leaves."""
    cost = pairing.problem.node_cost
    in_place = list(zip(before, after, strict=False))
    if len(before) == len(after) and not any(cost(a, b) for a, b in in_place):
        return in_place
    if len(before) * len(after) > HUB**2:
        by_name = {pairing.new.nodes[b].name: b for b in after if pairing.new.nodes[b].name}
        named = [(a, by_name[name]) for a in before if (name := pairing.old.nodes[a].name) in by_name]
        return [pair for pair in named + in_place if cost(*pair) < FORBIDDEN]
    options = sorted((cost(a, b), abs(i - j), i, j) for i, a in enumerate(before) for j, b in enumerate(after))
    taken_old, taken_new, pairs = set(), set(), []
    for price, _, i, j in options:
        if price < FORBIDDEN and i not in taken_old and j not in taken_new:
            taken_old.add(i)
            taken_new.add(j)
            pairs.append((before[i], after[j]))
    return pairs


def _pair_unused(pairing: Pairing) -> None:
    """Pair the leaves that no op reads, by their names and shapes."""
    old, new = pairing.old, pairing.new
    before = [a for a, is_leaf in enumerate(old.is_leaf) if is_leaf and not old.consumers[a]]
    after = [b for b, is_leaf in enumerate(new.is_leaf) if is_leaf and not new.consumers[b]]
    if not before or not after:
        return
    renames = _module_renames(pairing)
    for a in before:
        module, _, local = (old.nodes[a].name or "").rpartition(".")
        name = f"{renames[module]}.{local}".lstrip(".") if module in renames else old.nodes[a].name or ""
        b = new.by_name.get(name, -1)
        is_free = b >= 0 and pairing.forward[a] < 0 and pairing.backward[b] < 0
        if is_free and pairing.problem.node_cost(a, b) < FORBIDDEN:
            pairing.link(a, b)
    waiting: dict[tuple[int, str], list[int]] = {}
    for b in reversed(after):
        if pairing.backward[b] < 0 and new.nodes[b].name not in old.by_name:
            waiting.setdefault((new.forms[b], last(new.nodes[b].name or "")), []).append(b)
    for a in before:
        name = old.nodes[a].name or ""
        if pairing.forward[a] < 0 and name not in new.by_name:
            if others := waiting.get((old.forms[a], last(name))):
                pairing.link(a, others.pop())


def _module_renames(pairing: Pairing) -> dict[str, str]:
    return {
        parent(name): parent(pairing.new.nodes[b].name or "")
        for name, a in pairing.old.by_name.items()
        if (b := pairing.forward[a]) >= 0
    }
