"""Give up a pairing that is cheaper only by accident.

Counting edges rewards keeping whichever node has the most of them:

    conv => tanh, and a conv is added in front       is told as       a tanh is added behind the conv
    linear 8→8 => linear 8→2, and a 2→8 is added     is told as       an adapter is added
"""

from graphdiff.graph.model import INPUT, OUTPUT
from graphdiff.graph.ops import family
from graphdiff.match.cost import FORBIDDEN, HUB, UNIT, Pairing, Side
from graphdiff.match.leaves import operand_pairs

_REACH = 2  # steps from a partner in which to look for a better one


def prefer_natural(pairing: Pairing) -> None:
    """Change the pairing in place, so that no costly pair stays where a more natural one is near."""
    old, new, forward = pairing.old, pairing.new, pairing.forward
    from_old, from_new = _View(pairing, flipped=False), _View(pairing, flipped=True)
    unsettled = [a for a in pairing.unsettled() if forward[a] >= 0]
    leaves = [a for a in unsettled if old.is_leaf[a]]
    users = [user for a in leaves for user in old.consumers[a]]
    for a in dict.fromkeys([*unsettled, *users]):
        if old.is_leaf[a] or a in pairing.problem.pinned:
            continue
        if forward[a] >= 0:
            from_old.review(a, forward[a])
        if forward[a] >= 0:  # the first review may have changed its partner
            from_new.review(forward[a], a)
    for a in leaves:  # a reshaped leaf that keeps no edge has nothing left in common with its partner
        b = forward[a]
        if b < 0 or pairing.saving(a, b) > UNIT:
            continue
        if not old.nodes[a].name or old.nodes[a].name != new.nodes[b].name:
            pairing.unlink(a, b)
    from_old.pair_prepared_weights()
    from_new.pair_prepared_weights()
    _pair_ends(pairing)


def _pair_ends(pairing: Pairing) -> None:
    """Pair left-over inputs and outputs, since a model that still has one did not lose it and gain another."""
    for role in (INPUT, OUTPUT):
        before = [a for a in pairing.old.graph.having(role) if pairing.forward[a] < 0]
        after = [b for b in pairing.new.graph.having(role) if pairing.backward[b] < 0]
        for a, b in zip(before, after, strict=False):
            pairing.link(a, b)


class _View:
    """The pairing seen from one side, so that each rule is written once for both directions."""

    def __init__(self, pairing: Pairing, flipped: bool) -> None:
        self.pairing, self.flipped = pairing, flipped
        self.here, self.there = pairing.old, pairing.new
        self.partners, self.back = pairing.forward, pairing.backward
        if flipped:
            self.here, self.there = self.there, self.here
            self.partners, self.back = self.back, self.partners

    def review(self, own: int, other: int) -> None:
        """Give `own` a more natural partner than `other`, or none, if the pair is an accident."""
        here, there = self.here, self.there
        kind = _op_with_leaf_shapes(here, own)
        if kind == _op_with_leaf_shapes(there, other):
            self._prefer_same_call(own, other)
            return
        # A layer that only lost parameters is still itself, and so is one whose weight kept its name.
        names = {here.nodes[leaf].name for leaf in here.leaves(own)} - {None}
        keeps_name = any(there.nodes[leaf].name in names for leaf in there.leaves(other))
        keeps_matrix = _matrix(there, other) in ((), _matrix(here, own))
        if here.labels[own] == there.labels[other] and (keeps_name or keeps_matrix):
            return
        beside = self._free_neighbours(other)
        same = next((index for index in beside if _op_with_leaf_shapes(there, index) == kind), None)
        if same is None and here.labels[own] != there.labels[other]:
            same = self._free_counterpart(own, beside)
        if same is not None:
            self._relink(own, same)
        elif self._is_one_of_its_parts(own, other):
            self._relink(own, None)
        elif self._is_first_factor(own, other):
            siblings = [user for user in self._beside(other) if not there.leaves(user)]
            self._relink(own, self._free_counterpart(own, siblings, or_relative=True))

    def pair_prepared_weights(self) -> None:
        """Pair a weight with its counterpart that the layer reads through one more op, such as a slice or a mask."""
        here, there = self.here, self.there
        for leaf in [index for index, partner in enumerate(self.partners) if partner < 0 and here.is_leaf[index]]:
            layers = [self.partners[user] for user in here.consumers[leaf][:1] if self.partners[user] >= 0]
            steps = [step for layer in layers for step in there.inputs[layer][:HUB] if self.back[step] < 0]
            prepared = [each for step in steps if len(there.inputs[step]) == 1 for each in there.leaves(step)]
            for counterpart in prepared:
                own, other = here.nodes[leaf], there.nodes[counterpart]
                is_same = (own.role, own.name) == (other.role, other.name) and (own.name or own.shape == other.shape)
                if self.back[counterpart] < 0 and is_same:
                    self.pairing.link(*self._pair(leaf, counterpart))
                    break

    def _prefer_same_call(self, own: int, other: int) -> None:
        """Move the pair to a neighbouring op with the same module and settings, if there is one."""
        node, nodes = self.here.nodes[own], self.there.nodes
        if node.module and node.attrs != nodes[other].attrs:
            for index in self._free_neighbours(other):
                if (nodes[index].op, nodes[index].module, nodes[index].attrs) == (node.op, node.module, node.attrs):
                    self._relink(own, index)
                    return

    def _free_neighbours(self, start: int) -> list[int]:
        """Return the unpaired ops just before and just behind a node, nearest first."""
        found = []
        ahead, behind = [start], [start]
        for _ in range(_REACH):
            ahead = [y for x in ahead for y in self.there.inputs[x][:HUB] if self.back[y] < 0][:HUB]
            behind = [y for x in behind for y in self.there.consumers[x][:HUB] if self.back[y] < 0][:HUB]
            found += ahead + behind
        return found

    def _beside(self, other: int) -> list[int]:
        """Return the ops that read the same data as this one, itself included."""
        sources = [source for source in self.there.inputs[other] if not self.there.is_leaf[source]]
        return self.there.consumers[sources[0]][:HUB] if sources else []

    def _free_counterpart(self, own: int, options: list[int], or_relative: bool = False) -> int | None:
        """Return an unpaired option with the same op as `own`, or with `or_relative` one of its family."""
        node, nodes = self.here.nodes[own], self.there.nodes
        free = [y for y in options if self.back[y] < 0 and nodes[y].role == node.role]
        counterparts = [y for y in free if nodes[y].op == node.op]
        if not counterparts and or_relative:
            counterparts = [y for y in free if family(nodes[y].op) == family(node.op)]
        return counterparts[0] if counterparts else None

    def _is_one_of_its_parts(self, own: int, other: int) -> bool:
        """Return True if the partner and unpaired layers beside it add up to this layer, as q, k and v do to qkv."""
        there, whole = self.there, _matrix(self.here, own)
        beside = [user for user in self._beside(other) if self.back[user] < 0]
        parts = [_matrix(there, index) for index in (other, *beside) if there.labels[index] == self.here.labels[own]]
        if not whole or len(parts) < 2 or not all(parts):
            return False
        return any(
            sum(part[axis] for part in parts) == whole[axis]
            and all(part[1 - axis] == whole[1 - axis] for part in parts)
            for axis in (0, 1)
        )

    def _is_first_factor(self, own: int, other: int) -> bool:
        """Return True if the partner only narrows the data for an unpaired layer that widens it again."""
        there, users = self.there, self.there.consumers[other]
        if len(users) != 1 or self.back[users[0]] >= 0:
            return False
        whole, down, up = _matrix(self.here, own), _matrix(there, other), _matrix(there, users[0])
        if not (whole and down and up) or whole == down:
            return False
        return down[0] == up[1] < max(whole) and {down[1], up[0]} == set(whole)

    def _relink(self, own: int, other: int | None) -> None:
        """Pair `own` and its leaves with `other` and its leaves, or only unpair them if `other` is None."""
        pairing = self.pairing
        if other is not None and pairing.problem.node_cost(*self._pair(own, other)) >= FORBIDDEN:
            return
        kept = [] if other is None else self.there.inputs[other]
        was = self.partners[own]
        if was in kept and self.there.leaves(was) == self.there.inputs[was]:  # it only prepares the weight
            kept = kept + self.there.inputs[was]
        for index in [own, *(leaf for leaf in self.here.leaves(own) if self.partners[leaf] not in kept)]:
            partner = self.partners[index]
            if partner >= 0 and (index == own or partner in self.there.inputs[was]):
                pairing.unlink(*self._pair(index, partner))
        if other is not None:
            a, b = self._pair(own, other)
            pairing.link(a, b)
            before = [leaf for leaf in pairing.old.leaves(a) if pairing.forward[leaf] < 0]
            after = [leaf for leaf in pairing.new.leaves(b) if pairing.backward[leaf] < 0]
            for x, y in operand_pairs(pairing, before, after):
                if pairing.forward[x] < 0 and pairing.backward[y] < 0:
                    pairing.link(x, y)

    def _pair(self, own: int, other: int) -> tuple[int, int]:
        return (other, own) if self.flipped else (own, other)


def _op_with_leaf_shapes(side: Side, index: int) -> tuple[object, ...]:
    return side.labels[index], *(side.nodes[leaf].shape for leaf in side.leaves(index))


def _matrix(side: Side, index: int) -> tuple[int, ...]:
    """Return the first two sizes of an op's weight, or nothing."""
    shapes = (side.nodes[leaf].shape or () for leaf in side.leaves(index))
    return next((shape[:2] for shape in shapes if len(shape) > 1), ())
