"""Tell a renumbering from a rewiring.

    a -> relu -> b      is two layers that changed places,
    b -> relu -> a      although calling it two renames would be cheaper.

A rename that takes or leaves a name still in use is believed only as part of a renumbering: the
names agree apart from their numbers, and the numbers do not go round in a circle. A layer may
also leave a list or enter one under another name, if the others are renumbered around it.
"""

from collections import Counter
from collections.abc import Container, Mapping
from itertools import pairwise

from graphdiff.graph.names import differing_parts, stem
from graphdiff.match.cost import Pairing, Problem, Side


def unique_labels(problem: Problem) -> list[tuple[int, int]]:
    """For graphs with only labels, return the pairs of nodes whose label each side has exactly once."""
    if problem.old.graph.shows.ops or problem.new.graph.shows.ops:
        return []
    old, new = _by_unique_label(problem.old), _by_unique_label(problem.new)
    return [(a, new[label]) for label, a in old.items() if label in new]


def _by_unique_label(side: Side) -> dict[int, int]:
    uses = Counter(side.labels)
    return {label: index for index, label in enumerate(side.labels) if uses[label] == 1}


def renamed_tensors(problem: Problem, renames: Mapping[str, str]) -> list[tuple[int, int]]:
    """Return the pairs of nodes that these renames name, where both have one role."""
    old, new = problem.old, problem.new
    pairs = ((old.by_name[x], new.by_name[y]) for x, y in renames.items() if x in old.by_name and y in new.by_name)
    return [(a, b) for a, b in pairs if old.nodes[a].role == new.nodes[b].role]


def pairs_to_pin(pairing: Pairing) -> list[tuple[int, int]]:
    """Return the leaves that must be paired by name, each with the op that uses it."""
    old, new, pairs = pairing.old, pairing.new, []
    doubted = _doubted_renames(pairing)
    for name, a in old.by_name.items():
        b = new.by_name.get(name, -1)
        if b < 0 or a in pairing.problem.pinned or old.labels[a] != new.labels[b]:
            continue
        users = []
        if len(old.consumers[a]) == len(new.consumers[b]) == 1:
            x, y = old.consumers[a][0], new.consumers[b][0]
            if old.labels[x] == new.labels[y]:
                users.append((x, y))
        left_its_user = pairing.forward[a] == b and any(pairing.forward[x] != y for x, y in users)
        if name in doubted or left_its_user:
            pairs += [(a, b), *users]
    return pairs


def _doubted_renames(pairing: Pairing) -> set[str]:
    """Return the names in renames that no renumbering explains."""
    old, new = pairing.old, pairing.new
    renames = {
        name: other
        for name, a in old.by_name.items()
        if (b := pairing.forward[a]) >= 0 and (other := new.nodes[b].name) and other != name
    }
    doubted = _in_cycles(renames) | _in_closed_chains(renames, old.by_name, new.by_name)
    renumbered = {name: other for name, other in renames.items() if _is_same_place(name, other)}
    refilled = set(renumbered.values())
    for name, other in renames.items() - renumbered.items():
        if (name in new.by_name and name not in refilled) or (other in old.by_name and other not in renumbered):
            doubted.update((name, other))
    return doubted


def _is_same_place(name: str, other: str) -> bool:
    """Return True if one name is the other, renumbered and perhaps wrapped in more modules."""
    shorter, longer = sorted((stem(name).split("."), stem(other).split(".")), key=len)
    parts = iter(longer)
    return all(part in parts for part in shorter)


def _in_closed_chains(renames: dict[str, str], before: Container[str], after: Container[str]) -> set[str]:
    """Return the names in chains of renames where no name is new or gone, as when each norm moves to its neighbour."""
    found = set()
    for first in renames.keys() - renames.values():
        chain = [first]
        while chain[-1] in renames:
            chain.append(renames[chain[-1]])
        is_list = all(differing_parts(*pair)[1].isdecimal() for pair in pairwise(chain))
        if first in after and chain[-1] in before and not is_list:
            found.update(chain)
    return found


def _in_cycles(renames: dict[str, str]) -> set[str]:
    """Return the names on cycles of renames. Renames are one-to-one, so those are the names that no chain leads to."""
    left = set(renames)
    for name in left - set(renames.values()):
        while name in left:
            left.remove(name)
            name = renames[name]
    return left
