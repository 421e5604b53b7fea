"""Slide an insertion that could stand in several places to a natural boundary.

    conv [relu conv] relu      becomes      conv relu [conv relu]

Natural means: whole modules where there are names, a branch together with the add that closes it,
and starting with a layer. A slide costs no node, and costs edges (a few) only for the first two.
"""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from graphdiff.graph.names import prefixes
from graphdiff.match.cost import FORBIDDEN, UNIT, Pairing, Side

_WHOLE_MODULE, _WHOLE_BRANCH = 8 * UNIT, 2 * UNIT
_FURTHEST = 64
_WORK = 200_000


class _Roughness(NamedTuple):
    """How unnatural the place of a gap is. Smaller is better."""

    modules: int  # how many modules the gap is made of
    has_several_entries: bool
    starts_inside_layer: bool


def _allowance(before: _Roughness, after: _Roughness) -> int:
    """Return the cost in edges that a slide from one place to the other may take."""
    if after.modules < before.modules:
        return _WHOLE_MODULE
    return _WHOLE_BRANCH if after.has_several_entries < before.has_several_entries else 0


def slide(pairing: Pairing) -> None:
    """Move each gap, which is a run of ops that only one side has, to its most natural place."""
    budget = _WORK
    for is_new in (True, False):
        slider = _Slider(pairing, is_new)
        for gap in slider.gaps():
            if budget > 0:
                budget -= slider.settle(gap)


class _Slider:
    def __init__(self, pairing: Pairing, is_new: bool) -> None:
        self.pairing, self.is_new = pairing, is_new
        self.side: Side = pairing.new if is_new else pairing.old
        self.row = pairing.sequences[1 if is_new else 0]
        self.partners = pairing.backward if is_new else pairing.forward
        self._sizes: Counter[str] | None = None

    def gaps(self) -> list[range]:
        """Return the runs of unpaired ops that hold a layer, as positions in the row."""
        unpaired = [place for place, index in enumerate(self.row) if self.partners[index] < 0]
        runs = (list(run) for _, run in groupby(enumerate(unpaired), key=lambda pair: pair[1] - pair[0]))
        gaps = (range(run[0][1], run[-1][1] + 1) for run in runs)
        return [gap for gap in gaps if len(gap) > 1 and any(self.side.leaves(self.row[place]) for place in gap)]

    def settle(self, gap: range) -> int:
        """Move one gap to its best place, and return the work done."""
        if any(self.partners[self.row[place]] >= 0 for place in gap):
            return 0
        start = self._roughness(gap)
        best, best_moves, work = (start, 0, 0), [], 0
        for direction in (1, -1):
            moves: list[tuple[int, int]] = []
            here, loss, name_loss = gap, 0, 0
            while len(moves) < 8 * _FURTHEST and abs(here.start - gap.start) < min(len(gap), _FURTHEST):
                free, taken = (here.start, here.stop) if direction > 0 else (here.stop - 1, here.start - 1)
                if not (step := self._step(free, taken)):
                    break
                for source, target in step:
                    structure, names = self._move(source, target)
                    loss, name_loss = loss + structure, name_loss + names
                moves += step
                here = range(here.start + direction, here.stop + direction)
                work += len(gap)
                roughness = self._roughness(here)
                allowance = _allowance(start, roughness) if name_loss <= 0 else 0
                score = (roughness, loss + name_loss, len(moves))
                if score < best and loss <= allowance:
                    best, best_moves = score, moves.copy()
            for source, target in reversed(moves):
                self._move(target, source)
        for source, target in best_moves:
            self._move(source, target)
        return work

    def _step(self, free: int, taken: int) -> list[tuple[int, int]]:
        """Return the moves that hand one op's partner, and its leaves' partners, across the gap."""
        if not 0 <= taken < len(self.row):
            return []
        side, source, target = self.side, self.row[taken], self.row[free]
        moves = [(source, target), *zip(side.leaves(source), side.leaves(target), strict=False)]
        moves = [(x, y) for x, y in dict.fromkeys(moves) if x != y]
        if len(side.leaves(source)) != len(side.leaves(target)) or not all(self._can_move(x, y) for x, y in moves):
            return []
        is_one_to_one = len({x for x, _ in moves}) == len({y for _, y in moves}) == len(moves)
        return moves if is_one_to_one else []

    def _can_move(self, source: int, target: int) -> bool:
        """Return True if `source` has a partner that the unpaired and equal `target` may take."""
        partner = self.partners[source]
        if partner < 0 or self.partners[target] >= 0 or self.side.forms[source] != self.side.forms[target]:
            return False
        return self.pairing.problem.node_cost(*self._pair(target, partner)) < FORBIDDEN

    def _pair(self, index: int, partner: int) -> tuple[int, int]:
        return (partner, index) if self.is_new else (index, partner)

    def _move(self, source: int, target: int) -> tuple[int, int]:
        """Give one node's partner to another node. Return what that loses in edges, and in names."""
        pairing, cost = self.pairing, self.pairing.problem.node_cost
        before, after = self._pair(source, self.partners[source]), self._pair(target, self.partners[source])
        loss = pairing.saving(*before)
        pairing.unlink(*before)
        pairing.link(*after)
        names = cost(*after) - cost(*before)
        return loss - pairing.saving(*after) - names, names

    def _roughness(self, gap: range) -> _Roughness:
        side = self.side
        leaves = {leaf for place in gap for leaf in side.leaves(self.row[place]) if self.partners[leaf] < 0}
        names = [name for leaf in leaves if (name := side.nodes[leaf].name)]
        if self._sizes is None:
            self._sizes = Counter(prefix for name in side.by_name for prefix in prefixes(name))
        inside, sizes = Counter(prefix for name in names for prefix in prefixes(name)), self._sizes
        modules = {next((p for p in prefixes(name) if inside[p] >= sizes[p]), name) for name in names}
        starts_layer = any(len(side.nodes[leaf].shape or ()) > 1 for leaf in side.leaves(self.row[gap.start]))
        sources = {source for place in gap for source in side.inputs[self.row[place]] if not side.is_leaf[source]}
        entries = sources.difference(self.row[gap.start : gap.stop])
        return _Roughness(len(modules), len(entries) > 1, not starts_layer and not names)
