"""Find the pairing under which two graphs are the same, when their statements are in another order.

Nodes of both graphs are split into cells by their labels, then by their neighbours' cells, until
nothing splits (colour refinement, with Hopcroft's rule: O(m log n)). A cell that still holds several
nodes of each graph is a symmetry: one pair is chosen, and the splitting goes on.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable

from graphdiff.graph.model import OUTPUT
from graphdiff.graph.ops import is_commutative
from graphdiff.match.cost import Pairing, Problem, Side


def exact_copy(problem: Problem) -> Pairing | None:
    old, new = problem.old, problem.new
    if len(old.nodes) != len(new.nodes) or problem.floor:
        return None
    colours = _colours(old, problem.ordered), _colours(new, problem.ordered)
    if Counter(colours[0]) != Counter(colours[1]):
        return None
    partition = _Partition(problem, colours[0] + colours[1])
    if not partition.settle():
        return None
    pairing = Pairing(problem)
    for cell in partition.cells:
        a, b = sorted(cell)
        pairing.link(a, b - partition.size)
    return pairing


def _colours(side: Side, ordered: bool) -> list[Hashable]:
    position = {index: place for place, index in enumerate(side.graph.having(OUTPUT))} if ordered else {}
    return [(side.forms[index], node.name, position.get(index)) for index, node in enumerate(side.nodes)]


class _Partition:
    """Cells over both graphs at once: new node b is number `size + b`."""

    def __init__(self, problem: Problem, colours: list[Hashable]) -> None:
        self.size = len(problem.old.nodes)
        self.links: list[list[tuple[int, int]]] = [[] for _ in colours]  # neighbour, kind of edge
        for offset, side in ((0, problem.old), (self.size, problem.new)):
            for target, node in enumerate(side.nodes, offset):
                counts = problem.ordered and not is_commutative(node)
                for slot, source in enumerate(node.inputs, 1):
                    self.links[source + offset].append((target, slot if counts else 1))
                    self.links[target].append((source + offset, -slot if counts else -1))
        groups: dict[Hashable, set[int]] = defaultdict(set)
        for member, colour in enumerate(colours):
            groups[colour].add(member)
        self.cells = list(groups.values())
        self.cell_of = [0] * len(colours)
        for number, cell in enumerate(self.cells):
            for member in cell:
                self.cell_of[member] = number
        self.waiting = dict.fromkeys(range(len(self.cells)))

    def settle(self) -> bool:
        """Split the cells down to pairs. Return False as soon as a cell holds more of one graph than of the other."""
        if not self._refine():
            return False
        spare: dict[int, list[int]] = {}  # for each cell, new nodes that were once in it
        for a in range(self.size):
            number = self.cell_of[a]
            if len(self.cells[number]) == 2:
                continue
            if number not in spare:
                spare[number] = sorted((b for b in self.cells[number] if b >= self.size), reverse=True)
            while (b := spare[number].pop()) not in self.cells[number]:
                pass
            self._split(number, [[a, b]])
            if not self._refine():
                return False
        return True

    def _refine(self) -> bool:
        while self.waiting:
            seen: dict[int, list[int]] = defaultdict(list)
            for member in self.cells[self.waiting.popitem()[0]]:
                for neighbour, kind in self.links[member]:
                    seen[neighbour].append(kind)
            parts: dict[int, dict[tuple[int, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
            for neighbour, kinds in seen.items():
                parts[self.cell_of[neighbour]][tuple(sorted(kinds))].append(neighbour)
            for number, groups in parts.items():
                if any(2 * sum(member < self.size for member in group) != len(group) for group in groups.values()):
                    return False
                self._split(number, list(groups.values()))
        return True

    def _split(self, number: int, groups: list[list[int]]) -> None:
        cell, pieces = self.cells[number], [number]
        if sum(map(len, groups)) == len(cell):
            groups.remove(max(groups, key=len))
        for group in groups:
            cell.difference_update(group)
            for member in group:
                self.cell_of[member] = len(self.cells)
            pieces.append(len(self.cells))
            self.cells.append(set(group))
        if number not in self.waiting:  # the largest piece tells nothing that the others do not
            pieces.remove(max(pieces, key=lambda piece: len(self.cells[piece])))
        self.waiting.update(dict.fromkeys(pieces))
