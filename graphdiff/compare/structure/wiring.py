"""Decide whether a paired node was rewired, or whether added and removed nodes explain its inputs.

x -> f    becomes    x -> g -> f       f still gets x, through the added g: not rewired
x -> f    becomes    y -> f            rewired
"""

from collections import Counter
from itertools import pairwise

from graphdiff.compare.comparison import Version
from graphdiff.graph.model import OUTPUT
from graphdiff.graph.ops import is_commutative
from graphdiff.match.runs import longest_rising

_FEW_OPERANDS = 8


class Wiring:
    def __init__(self, old: Version, new: Version) -> None:
        self.old, self.new = old, new
        self.ordered = old.graph.ordered and new.graph.ordered
        self._budget = 1_000_000 + 4 * (len(old.nodes) + len(new.nodes))  # once it is spent, nodes count as rewired
        self._moved_outputs = self._outputs_out_of_order()

    def is_rewired(self, a: int, b: int) -> bool:
        old, new = self.old, self.new
        before, after = [old.partner[source] for source in old.nodes[a].inputs], new.nodes[b].inputs
        if before == after:
            return b in self._moved_outputs
        had, has = Counter(before), Counter(source for source in after if not new.is_alone(source))
        del had[-1]
        lost, gained = set(had - has), {new.partner[source] for source in has - had}
        if self._is_any_unreached(new, after, lost) or self._is_any_unreached(old, old.nodes[a].inputs, gained):
            return True
        if b in self._moved_outputs:
            return True
        if not self.ordered or is_commutative(old.nodes[a]) or is_commutative(new.nodes[b]):
            return False
        return self._is_reordered(a, b, had & has)

    def _is_reordered(self, a: int, b: int, kept: Counter[int]) -> bool:
        """Return True if the operands that the node kept are in another order."""
        old, new = self.old, self.new
        old_inputs, new_inputs = old.nodes[a].inputs, new.nodes[b].inputs
        before = [old.partner[source] for source in old_inputs]
        had, has = Counter(before), Counter(new_inputs)
        steady = {source for source in kept if had[source] == has[source]}
        if [s for s in before if s in steady] != [s for s in new_inputs if s in steady]:
            return True
        if max(len(before), len(new_inputs)) > _FEW_OPERANDS:
            return False
        # a - b becomes g(b) - a: an operand behind a new node still has a place in the order.
        slots = [(slot, new_inputs.index(source)) for slot, source in enumerate(before) if source in steady]
        for slot, source in enumerate(before):
            if source >= 0 and source not in has:
                slots += [(slot, other) for other in self._only_slot_reading(new, new_inputs, source)]
        for slot, source in enumerate(new_inputs):
            if not new.is_alone(source) and source not in had:
                slots += [(other, slot) for other in self._only_slot_reading(old, old_inputs, new.partner[source])]
        return any(first[1] > second[1] for first, second in pairwise(sorted(slots)))

    def _only_slot_reading(self, version: Version, operands: list[int], source: int) -> list[int]:
        """Return a list with the slot of the operand that `source` reaches through unpaired nodes, if only one does."""
        routes = [
            slot for slot, operand in enumerate(operands) if not self._is_any_unreached(version, [operand], {source})
        ]
        return routes if len(routes) == 1 else []

    def _is_any_unreached(self, version: Version, operands: list[int], wanted: set[int]) -> bool:
        """Return True if some wanted node does not reach the operands through nodes that only this version has."""
        missing = set(wanted)
        todo = [operand for operand in operands if version.is_alone(operand)]
        seen = set(todo)
        while todo and missing and self._budget > 0:
            for source in version.nodes[todo.pop()].inputs:
                self._budget -= 1
                missing.discard(source)
                if version.is_alone(source) and source not in seen:
                    seen.add(source)
                    todo.append(source)
        return bool(missing)

    def _outputs_out_of_order(self) -> set[int]:
        kept = [b for a in self.old.graph.having(OUTPUT) if (b := self.old.partner[a]) >= 0]
        return set(kept) - {kept[place] for place in longest_rising(kept)} if self.ordered else set()
