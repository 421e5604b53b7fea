"""Improve a pairing by local moves, judged by the real cost.

A row cannot see every edge: a long skip, a shared weight, two branches that changed places. So
wherever an edge is broken, pair the two nodes that would mend it, and follow the consequences through
their neighbours. These moves are a *chain*. Keep its best beginning if that saves anything (Kernighan and Lin).
"""

from collections import deque
from collections.abc import Iterator
from itertools import product

from graphdiff.match.cost import DISORDER, FORBIDDEN, HINT, HUB, UNIT, Pairing

_PATIENCE = 300  # steps that a chain may go on without a new best
_DEEPEST_LOSS = 60 * UNIT
_WORK = 300_000  # edges looked at
_ROUNDS = 6

# An old node, a new node, and the partners that they had. It is a plain tuple, since the search makes very many.
_Step = tuple[int, int, int, int]


def repair(pairing: Pairing) -> None:
    """Make the pairing cheaper in place, until no move helps or the work runs out."""
    search = _Search(pairing)
    for _ in range(_ROUNDS):
        improved = False
        for a, b in search.candidates():
            if search.work > _WORK:
                pairing.bounded = True
                return
            if pairing.forward[a] != b:
                improved |= search.attempt(a, b)
        if not improved:
            return


class _Search:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing, self.old, self.new = pairing, pairing.old, pairing.new
        self.work = 0
        self.clock = 0  # counts accepted moves
        self.changed_at: dict[int, int] = {}  # by old node, the clock of the last move near it
        self.failed: dict[tuple[int, int], tuple[int, list[int]]] = {}  # by pair, the clock and the old nodes touched

    def candidates(self) -> Iterator[tuple[int, int]]:
        """Yield the pairs that would mend an edge, around each node that costs something."""
        pairing, old, new = self.pairing, self.old, self.new
        unsettled = pairing.unsettled()
        beside_added = (
            pairing.backward[neighbour]
            for b, a in enumerate(pairing.backward)
            if a < 0
            for neighbour in new.inputs[b][:HUB]
        )
        feeding = (source for a in unsettled for source in old.inputs[a][:HUB])
        for a in dict.fromkeys([*unsettled, *feeding, *beside_added]):
            if a >= 0 and (b := pairing.forward[a]) >= 0:
                yield from self._mending_pairs(a, b)

    def _mending_pairs(self, a: int, b: int) -> list[tuple[int, int]]:
        """Return the pairs of neighbours that could mend a broken edge of this pair."""
        pairing, old, new = self.pairing, self.old, self.new
        (old_in, new_in), (old_out, new_out) = self._loose_ends(a, b)
        found = [
            (x, y)
            for before, after in ((old_in, new_in), (old_out, new_out))
            if len(before) * len(after) <= 4 * HUB
            for x in before
            for y in after
            if old.labels[x] == new.labels[y] or pairing.forward[x] < 0 or pairing.backward[y] < 0
        ]
        # A neighbour that is paired, but badly, may have a better partner among those left out.
        for before, after, loose_old, loose_new in (
            (old.inputs[a], new.inputs[b], old_in, new_in),
            (old.consumers[a], new.consumers[b], old_out, new_out),
        ):
            if len(before) * len(after) <= 4 * HUB:
                rivals = [*product(loose_old, after), *product(before, loose_new)]
                found += [(x, y) for x, y in rivals if old.labels[x] == new.labels[y] and not old.is_leaf[x]]
        # An op that moved to the other side of its neighbour keeps no edge, but is still that op.
        found += [
            (x, y)
            for before, after in ((old_in, new_out), (old_out, new_in))
            for x in before[:HUB]
            for y in after[:HUB]
            if old.labels[x] == new.labels[y] and pairing.forward[x] < 0 and pairing.backward[y] < 0
        ]
        if len(old.inputs[a]) <= HUB:
            found += self._uncrossing_pairs(a, b)
        return found

    def _uncrossing_pairs(self, a: int, b: int) -> list[tuple[int, int]]:
        """Return other partners for the paired inputs of a pair, which may be crossed or have each other's names."""
        old, new, found = self.old, self.new, []
        for slot, x in enumerate(old.inputs[a]):
            partner = self.pairing.forward[x]
            if partner < 0:
                continue
            is_doubtful = self.pairing.problem.node_cost(x, partner) > HINT
            others = new.inputs[b][:HUB] if is_doubtful else new.inputs[b][slot : slot + 1]
            found += [(x, y) for y in others if y != partner and old.labels[x] == new.labels[y]]
        return found

    def _loose_ends(self, a: int, b: int) -> list[tuple[list[int], list[int]]]:
        """Return a pair's old and new neighbours whose edge the other side lacks: first inputs, then consumers."""
        old, new, forward, backward = self.old, self.new, self.pairing.forward, self.pairing.backward
        self.work += old.degree(a) + new.degree(b)
        ends = []
        for before, after in ((old.inputs[a], new.inputs[b]), (old.consumers[a], new.consumers[b])):
            in_old, in_new = set(before), set(after)
            ends.append(
                ([x for x in before if forward[x] not in in_new], [y for y in after if backward[y] not in in_old])
            )
        return ends

    def attempt(self, a: int, b: int) -> bool:
        """Try the chain of moves that starts with pairing these two. Return True if a part of it was kept."""
        tried_at, touched = self.failed.get((a, b), (-1, []))
        if tried_at >= 0 and all(self.changed_at.get(x, 0) <= tried_at for x in touched):
            return False
        steps, best_count, saving = self._chain(a, b)
        self._undo(steps[best_count:])
        if best_count and self._keep(steps[:best_count], saving):
            return True
        self.failed[a, b] = self.clock, _old_nodes(steps)
        return False

    def _chain(self, a: int, b: int) -> tuple[list[_Step], int, int]:
        """Make the moves that follow from one pair. Return them, how many are best kept, and what those save."""
        pairing = self.pairing
        steps: list[_Step] = []
        moved_old: set[int] = set()
        moved_new: set[int] = set()
        queue, evicted = deque([(a, b)]), deque[tuple[int, int]]()
        saving, best, best_count = 0, -1, 0
        while (queue or evicted) and len(steps) - best_count < _PATIENCE and self.work <= _WORK:
            x, y = (queue or evicted).popleft()
            if x in moved_old or y in moved_new or pairing.forward[x] == y:
                continue
            if not queue and steps and not self._keeps_an_edge(x, y):
                continue
            if pairing.problem.node_cost(x, y) >= FORBIDDEN or (steps and self._moves_a_hub(x, y)):
                continue
            moved_old.add(x)
            moved_new.add(y)
            was_with_x, was_with_y = pairing.forward[x], pairing.backward[y]
            steps.append((x, y, was_with_x, was_with_y))
            saving += self._apply(steps[-1])
            if saving > best:
                best, best_count = saving, len(steps)
            elif saving < -_DEEPEST_LOSS:
                break
            if was_with_x >= 0 and was_with_y >= 0:  # the two who lost their partners may suit each other
                evicted.append((was_with_y, was_with_x))
            if self.old.degree(x) <= HUB:
                queue += self._next_pairs(x, y, moved_old, moved_new)
        return steps, best_count, best

    def _keeps_an_edge(self, x: int, y: int) -> bool:
        return self.pairing.saving(x, y) > 2 * UNIT

    def _moves_a_hub(self, x: int, y: int) -> bool:
        """Return True if the pair would move a paired hub, whose many edges outweigh one chain."""
        pairing = self.pairing
        return (pairing.forward[x] >= 0 and self.old.degree(x) > HUB) or (
            pairing.backward[y] >= 0 and self.new.degree(y) > HUB
        )

    def _next_pairs(self, a: int, b: int, moved_old: set[int], moved_new: set[int]) -> list[tuple[int, int]]:
        """Return the neighbours to pair next, once these two are paired."""
        pairs, cost = [], self.pairing.problem.node_cost
        for before, after in self._loose_ends(a, b):
            options = sorted(
                (price, abs(i - j), x, y)
                for i, x in enumerate(before)
                if x not in moved_old
                for j, y in enumerate(after[:HUB])
                if y not in moved_new and (price := cost(x, y)) < FORBIDDEN
            )
            taken_old, taken_new = set(), set()
            for _, _, x, y in options:
                if x in taken_old or y in taken_new:
                    continue
                are_free = self.pairing.forward[x] < 0 and self.pairing.backward[y] < 0
                if are_free or self.old.labels[x] == self.new.labels[y]:
                    taken_old.add(x)
                    taken_new.add(y)
                    pairs.append((x, y))
        # Leaves go first: they are part of their op, and the loss is deepest while they lag behind.
        return sorted(pairs, key=lambda pair: not self.old.is_leaf[pair[0]])

    def _apply(self, step: _Step) -> int:
        """Pair the two nodes of a step, and return what that saves."""
        pairing = self.pairing
        a, b, was_with_a, was_with_b = step
        saving = 0
        for x, y in ((a, was_with_a), (was_with_b, b)):
            if x >= 0 and y >= 0:
                saving -= pairing.saving(x, y)
                pairing.unlink(x, y)
                self.work += self.old.degree(x)
        pairing.link(a, b)
        return saving + pairing.saving(a, b)

    def _undo(self, steps: list[_Step]) -> None:
        for a, b, was_with_a, was_with_b in reversed(steps):
            self.pairing.unlink(a, b)
            for x, y in ((a, was_with_a), (was_with_b, b)):
                if x >= 0 and y >= 0:
                    self.pairing.link(x, y)

    def _keep(self, steps: list[_Step], saving: int) -> bool:
        """Keep the moves if they save more than any operands that they put out of order cost. Return True if so."""
        moved = {x for x in _old_nodes(steps) if x >= 0}
        affected = moved.union(*(self.old.consumers[x] for x in moved))
        self.work += sum(len(self.old.inputs[x]) for x in affected)
        after = sum(map(self.pairing.disorder, affected))
        self._undo(steps)
        before = sum(map(self.pairing.disorder, affected))
        if saving <= DISORDER * (after - before):
            return False
        for step in steps:
            self._apply(step)
        self.clock += 1
        self.changed_at.update(dict.fromkeys(affected.union(*(self.old.inputs[x] for x in moved)), self.clock))
        return True


def _old_nodes(steps: list[_Step]) -> list[int]:
    """Return the old nodes whose partner the steps change, with -1 where a new node had none."""
    return [x for a, _, _, was_with_b in steps for x in (a, was_with_b)]
