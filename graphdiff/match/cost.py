"""What a pairing costs: the size of the edit that it implies.

A node without a partner, an edge that one side lacks, another op and another shape cost one unit
each. Other settings cost half a unit, and another name a quarter.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cache, cached_property
from itertools import pairwise

from graphdiff.graph import settings
from graphdiff.graph.model import INPUT, OP, OUTPUT, STATE_ROLES, Graph, Node
from graphdiff.graph.names import is_within, last, parent, stem
from graphdiff.graph.ops import family, is_commutative

UNIT = 100
RETUNED, RENAMED = UNIT // 2, UNIT // 4
UNRELATED = 2 * UNIT - 10  # an op of another family: just cheaper than one removed and one added
DISORDER = 2 * UNIT  # as if one edge had moved
OTHER_BLOCK = 2 * UNIT  # an op of another block in the same list, although no block was renumbered
OTHER_MODULE = 3 * UNIT  # an op of an unrelated module: more than the edge that pairing it by accident can save
HINT = 2  # breaks ties only
FORBIDDEN = 10**6 * UNIT
HUB = 24  # a node with more neighbours than this says little about any one of them


class Side:
    """One graph, with the tables that the phases look things up in."""

    def __init__(self, graph: Graph, codes: dict[Hashable, int], inputs: Iterable[int]) -> None:
        self.graph, self.nodes = graph, graph.nodes
        self.inputs = [node.inputs for node in graph.nodes]
        self.consumers = graph.consumers()
        self.is_leaf = [node.role in STATE_ROLES and not node.inputs for node in graph.nodes]
        code = codes.setdefault
        self.labels = [code((node.role, node.op), len(codes)) for node in graph.nodes]
        for place, index in enumerate(inputs):
            self.labels[index] = code((INPUT, place), len(codes))
        self.in_first_layer = [False] * len(graph.nodes)
        for inputs in self.inputs:
            if all(map(self.is_leaf.__getitem__, inputs)):
                for leaf in inputs:
                    self.in_first_layer[leaf] = True
        self.weight = [-1] * len(graph.nodes)  # for each layer, its leaf of highest rank
        ranks = [len(node.shape or ()) for node in graph.nodes]
        for leaf, users in enumerate(self.consumers):
            if self.is_leaf[leaf]:
                for user in users:
                    if self.weight[user] < 0 or ranks[leaf] > ranks[self.weight[user]]:
                        self.weight[user] = leaf
        # Equal for nodes that differ in nothing but their names.
        self.forms = [
            code((label, first, weight < 0, node.shape, tuple(node.attrs.items()) if node.attrs else ()), len(codes))
            for label, first, weight, node in zip(
                self.labels, self.in_first_layer, self.weight, graph.nodes, strict=True
            )
        ]
        self._counts: dict[int, Counter[int]] = {}
        self.holder_stem = cache(lambda module: stem(self.holder(module)))

    def edges(self, source: int, target: int) -> int:
        inputs = self.inputs[target]
        if len(inputs) <= HUB:
            return inputs.count(source)
        if target not in self._counts:
            self._counts[target] = Counter(inputs)
        return self._counts[target][source]

    def leaves(self, index: int) -> list[int]:
        return [source for source in self.inputs[index] if self.is_leaf[source]]

    def degree(self, index: int) -> int:
        return len(self.inputs[index]) + len(self.consumers[index])

    def holder(self, module: str) -> str:
        """Return the module if it holds tensors at any depth, and otherwise its nearest ancestor that does."""
        while module not in self._holders:
            module = parent(module)
        return module

    @cached_property
    def _holders(self) -> set[str]:
        found = {""}
        for name in self.by_name:
            while (name := parent(name)) not in found:
                found.add(name)
        return found

    @cached_property
    def holder_stems(self) -> set[str]:
        return set(map(stem, self._holders))

    @cached_property
    def by_name(self) -> dict[str, int]:
        """The leaves that have a name to themselves."""
        named = [(node.name, index) for index, node in enumerate(self.nodes) if node.name and self.is_leaf[index]]
        uses = Counter(name for name, _ in named)
        return {name: index for name, index in named if uses[name] == 1}


class Problem:
    def __init__(self, old: Graph, new: Graph) -> None:
        codes: dict[Hashable, int] = {}
        inputs = _same_inputs(old, new)
        self.old, self.new = Side(old, codes, inputs), Side(new, codes, inputs.values())
        self.ordered = old.ordered and new.ordered
        self.pinned: dict[int, int] = {}  # pairs that must stand
        self._pinned_new: set[int] = set()
        self._form_costs: dict[tuple[int, int], int] = {}
        self.pin(inputs.items())

    def pin(self, pairs: Iterable[tuple[int, int]]) -> None:
        for a, b in pairs:
            if a not in self.pinned and b not in self._pinned_new:
                self.pinned[a] = b
                self._pinned_new.add(b)

    def breaks_pin(self, a: int, b: int) -> bool:
        return self.pinned[a] != b if a in self.pinned else b in self._pinned_new

    def node_cost(self, a: int, b: int) -> int:
        old, new = self.old, self.new
        if self.pinned and self.breaks_pin(a, b):
            return FORBIDDEN
        x, y = old.nodes[a], new.nodes[b]
        if old.is_leaf[a]:
            return self.form_cost(a, b) + _leaf_cost(x, y)
        if (v := old.weight[a]) >= 0 and (w := new.weight[b]) >= 0 and old.forms[v] != new.forms[w]:
            one_use = len(old.consumers[v]) == len(new.consumers[w])  # tying and untying trade weights freely
            if one_use and _are_unrelated(old.nodes[v], new.nodes[w]) and not self._share_module_or_leaf(a, b):
                return FORBIDDEN
        renamed = x.name != y.name and bool(x.name and y.name)
        cost = self.form_cost(a, b) + RENAMED * renamed
        if x.module == y.module:
            return cost
        is_other_block = self._has_same_leaf_names and stem(x.module or "") == stem(y.module or "")
        if is_other_block:
            return cost + OTHER_BLOCK
        return cost + (OTHER_MODULE if old.weight[a] < 0 and self.crosses_modules(a, b) else HINT)

    def crosses_modules(self, a: int, b: int) -> bool:
        """Return True if two ops lie in unrelated modules with tensors, where one is no new name for the other.

        An op that moved into a submodule or out of one is not crossing, as long as its settings stayed.
        """
        old, new = self.old, self.new
        x, y = old.nodes[a], new.nodes[b]
        if not x.module or not y.module or x.module == y.module:
            return False
        before, after = old.holder_stem(x.module), new.holder_stem(y.module)
        if before == after or not (before in new.holder_stems or after in old.holder_stems):
            return False
        is_nested = is_within(before, after) or is_within(after, before)
        return not is_nested or x.op != y.op or len(x.inputs) != len(y.inputs)

    @cached_property
    def _has_same_leaf_names(self) -> bool:
        return bool(self.old.by_name) and self.old.by_name.keys() == self.new.by_name.keys()

    def _share_module_or_leaf(self, a: int, b: int) -> bool:
        """Return True if two layers have one module or one named leaf, as a layer whose weight is now computed does."""
        old, new = self.old, self.new
        if module := old.nodes[a].module:
            return module == new.nodes[b].module
        counterparts = (
            new.by_name.get(old.nodes[leaf].name or "", -1) for leaf in old.inputs[a][:HUB] if old.is_leaf[leaf]
        )
        return any(counterpart >= 0 and new.edges(counterpart, b) for counterpart in counterparts)

    def form_cost(self, a: int, b: int) -> int:
        """Return the cost of a pair, without that of its names."""
        old, new = self.old, self.new
        key = old.forms[a], new.forms[b]
        cost = self._form_costs.get(key)
        if cost is None:
            cost = _form_cost(old.nodes[a], new.nodes[b], one_is_layer=(old.weight[a] < 0) != (new.weight[b] < 0))
            # A dump does not draw the input, so inserting in front looks an edge cheaper than it is.
            # That must not pay for reshaping the old first layer into a later one.
            if cost >= UNIT and old.in_first_layer[a] != new.in_first_layer[b]:
                cost += UNIT + HINT
            self._form_costs[key] = cost
        return cost

    def order_counts(self, a: int, b: int) -> bool:
        """Return True if the order of operands matters for this pair."""
        return self.ordered and not is_commutative(self.old.nodes[a]) and not is_commutative(self.new.nodes[b])

    @cached_property
    def floor(self) -> int:
        """No pairing costs less than this."""
        old, new = Counter(self.old.labels), Counter(self.new.labels)
        edges = sum(map(len, self.old.inputs)) - sum(map(len, self.new.inputs))
        return UNIT * (max((old - new).total(), (new - old).total()) + abs(edges))


def _same_inputs(old: Graph, new: Graph) -> dict[int, int]:
    """Return the pairs of inputs with the same keyword or position, since callers tell them apart by that."""
    before, after = (graph.having(INPUT) if graph.shows.inputs else [] for graph in (old, new))
    if len(before) < 2:
        return {}
    by_name = {new.nodes[b].name: b for b in after}
    pairs = {a: by_name[name] for a in before if (name := old.nodes[a].name) and name in by_name}
    first, second = [a for a in before if not old.nodes[a].name], [b for b in after if not new.nodes[b].name]
    return pairs | dict(zip(first, second, strict=True)) if len(first) == len(second) else pairs


def _form_cost(x: Node, y: Node, one_is_layer: bool) -> int:
    if x.role != y.role:
        return FORBIDDEN
    reshaped = x.shape != y.shape and x.shape is not None and y.shape is not None
    cost = reshaped * (HINT if x.role == OP else UNIT)  # an op's shape only follows from other things
    if x.op == y.op:
        return cost + RETUNED * settings.differ(x.attrs, y.attrs)
    if family(x.op) == family(y.op):
        return cost + UNIT
    return FORBIDDEN if one_is_layer else cost + UNRELATED


def _leaf_cost(x: Node, y: Node) -> int:
    if x.name and x.name == y.name:
        return 0
    if x.shape != y.shape and None not in (x.shape, y.shape):
        if len(x.shape or ()) != len(y.shape or ()) or _are_unrelated(x, y):  # a weight does not turn into a bias
            return FORBIDDEN
    if not x.name or not y.name:
        return 0
    return RENAMED if last(x.name) == last(y.name) else RENAMED + HINT


def _are_unrelated(x: Node, y: Node) -> bool:
    """Return True if two tensors have other widths, and names that differ by more than numbers and one module."""
    if not x.name or not y.name or (x.shape or ())[:2] == (y.shape or ())[:2]:
        return False
    before, after = stem(x.name).split("."), stem(y.name).split(".")
    others = sum(p != q for p, q in zip(before[::-1], after[::-1], strict=False))
    return before[-1] != after[-1] or others > (len(before) == len(after))


class Pairing:
    """A one-to-one pairing of some nodes, which the phases improve in place."""

    def __init__(self, problem: Problem, sequences: tuple[list[int], list[int]] = ([], [])) -> None:
        self.problem, self.old, self.new = problem, problem.old, problem.new
        self.sequences = sequences  # the forward orders that it was aligned in
        self.forward, self.backward = [-1] * len(self.old.nodes), [-1] * len(self.new.nodes)
        self.bounded = False

    def link(self, a: int, b: int) -> None:
        self.forward[a], self.backward[b] = b, a

    def unlink(self, a: int, b: int) -> None:
        self.forward[a] = self.backward[b] = -1

    def saving(self, a: int, b: int) -> int:
        """What pairing these two saves over leaving both alone, given all other pairs."""
        old, new, forward = self.old, self.new, self.forward
        kept = 0
        for source in set(old.inputs[a]):
            if (counterpart := forward[source]) >= 0 and (count := new.edges(counterpart, b)):
                kept += 1 if count == 1 else min(count, old.edges(source, a))
        for target in set(old.consumers[a]):
            if (counterpart := forward[target]) >= 0 and target != a and (count := new.edges(b, counterpart)):
                kept += 1 if count == 1 else min(count, old.edges(a, target))
        return 2 * UNIT * (1 + kept) - self.problem.node_cost(a, b)

    def disorder(self, a: int) -> int:
        """How often the operands that a node keeps step backwards in its partner's order."""
        b, inputs = self.forward[a], self.old.inputs[a]
        if b < 0 or len(inputs) < 2 or not self.problem.order_counts(a, b):
            return 0
        slots = {source: slot for slot, source in reversed(list(enumerate(self.new.inputs[b])))}
        kept = [
            slots[counterpart] for source in dict.fromkeys(inputs) if (counterpart := self.forward[source]) in slots
        ]
        return sum(first > second for first, second in pairwise(kept))

    def unsettled(self) -> list[int]:
        """The old nodes that have no partner, differ from it, or read other inputs than it does."""
        old, new, forward = self.old, self.new, self.forward
        counterpart_of, found = forward.__getitem__, []
        for a, b in enumerate(forward):
            if b < 0 or old.nodes[a].name != new.nodes[b].name or old.forms[a] != new.forms[b]:
                if b < 0 or self.problem.node_cost(a, b) > HINT:
                    found.append(a)
                    continue
            inputs = list(map(counterpart_of, old.inputs[a]))
            if inputs != new.inputs[b] and (self.problem.order_counts(a, b) or sorted(inputs) != sorted(new.inputs[b])):
                found.append(a)
        return found

    def is_perfect(self) -> bool:
        return len(self.forward) == len(self.backward) and not self.unsettled() and not self._outputs_disorder()

    def cost(self) -> int:
        old, new, forward = self.old, self.new, self.forward
        total = sum(UNIT * (1 + len(new.inputs[b])) for b, a in enumerate(self.backward) if a < 0)
        unsettled = self.unsettled()
        if old.graph.shows.modules and new.graph.shows.modules:
            settled = ((a, forward[a]) for a in set(range(len(forward))).difference(unsettled) if old.weight[a] < 0)
            total += OTHER_MODULE * sum(self.problem.crosses_modules(a, b) for a, b in settled)
        for a in unsettled:
            if (b := forward[a]) < 0:
                total += UNIT * (1 + len(old.inputs[a]))
                continue
            kept = Counter(forward[source] for source in old.inputs[a]) & Counter(new.inputs[b])
            total += UNIT * (len(old.inputs[a]) + len(new.inputs[b]) - 2 * kept.total())
            total += self.problem.node_cost(a, b) + DISORDER * self.disorder(a)
        return total + DISORDER * self._outputs_disorder()

    def _outputs_disorder(self) -> int:
        kept = [b for a in self.old.graph.having(OUTPUT) if (b := self.forward[a]) >= 0]
        return sum(first > second for first, second in pairwise(kept)) if self.problem.ordered else 0
