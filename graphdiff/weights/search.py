"""Find the conversion under which each layer of the new model reads what its old partner read.

The first proposal comes from the two wirings alone. Then the new model is run on it. At the first layer that reads
other values, each choice for that layer and for those before it is tried, until the values agree.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from graphdiff.graph.distance import gap
from graphdiff.graph.names import stem
from graphdiff.weights.biases import with_biases_moved
from graphdiff.weights.columns import column_order
from graphdiff.weights.equations import Choices, equations, unpaired_layers
from graphdiff.weights.folding import folded, with_sums_joined
from graphdiff.weights.inverse import solve
from graphdiff.weights.pairing import can_pair, pair_pools
from graphdiff.weights.rows import other_layouts, pair_rows
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import CLOSE, Layer, LayerKind, Pool, Wiring, pools_of, read_alike

# Runs the new model on these weights, up to the layer with this weight if one is given.
Tracer = Callable[[Mapping[str, Step], Step | None], Wiring]

_MOST_FAILED_TRIALS = 60
_POOLS_BACK = 8  # a transformer block has six


class Proposal:
    """The pairs of pools, each by the new pool's place, with the choices for them."""

    def __init__(self, old: Wiring, new: Wiring) -> None:
        self.new = pools_of(with_sums_joined(new.layers, old.layers))
        self.old = pools_of(folded(with_sums_joined(old.layers, new.layers), self.new))
        self.partners = pair_pools(self.old, self.new)
        self.choices = dict.fromkeys(range(len(self.new)), Choices())
        self.seen = new  # in the last whole run

    def pairs(self) -> Iterator[tuple[Pool, Pool, Choices]]:
        return ((self.old[a], self.new[b], self.choices[b]) for b, a in self.partners.items())

    def weights(self) -> dict[str, Step]:
        """Return the value of each new tensor that has one."""
        return solve(equation for pair in with_biases_moved(list(self.pairs())) for equation in equations(*pair))

    def partly_used(self) -> set[str]:
        """Return the old tensors of which some rows found no place."""
        return {name for pair in self.pairs() for layer in unpaired_layers(*pair) for name in layer.names}

    def choose(self, place: int, choices: Choices) -> None:
        """Make a choice for one pool, and for the later ones that differ from it only in the numbers of their names."""
        form = self._form(place)
        self.choices |= {b: choices for b in self.partners if b >= place and self._form(b) == form}
        if choices.rows.by_use:  # rows that arrive together, as the two halves of an LSTM's gates do, move together
            arrived = {layer.arrivals[0] for layer in self.new[place]}
            joint = (b for b in self.partners if any(arrived.intersection(layer.arrivals[:1]) for layer in self.new[b]))
            self.choices |= {b: self.choices[b]._replace(rows=choices.rows) for b in joint}

    def _form(self, place: int) -> list[tuple[object, ...]]:
        layers = (*self.old[self.partners[place]], *self.new[place])
        return [(layer.weight.shape, *map(stem, layer.names)) for layer in layers]


def search(old: Wiring, new: Wiring, trace: Tracer) -> Proposal:
    """Return the best proposal that was found. Whether it restores the results is for the caller to verify."""
    return _Search(old, new, trace).run()


class _Search:
    def __init__(self, old: Wiring, new: Wiring, trace: Tracer) -> None:
        self.proposal, self.outputs, self.trace = Proposal(old, new), old.outputs, trace
        self.end, self.failures = len(self.proposal.new), 0  # the outputs come after the last pool
        self.given_up: set[int] = set()

    def run(self) -> Proposal:
        seen = self.trace(self.proposal.weights(), None)
        while (place := self._first_mismatch(seen)) is not None and self.failures < _MOST_FAILED_TRIALS:
            if self._mended(place, seen):
                seen = self.trace(self.proposal.weights(), None)
                continue
            self.given_up.add(place)
            layers, later = _by_weight(seen), (b for b in self.proposal.partners if b > place)
            if not any(self._agrees(b, layers) for b in later):  # else the mismatch did no harm
                break
        self.proposal.seen = seen
        return self.proposal

    def _first_mismatch(self, seen: Wiring, last: float = math.inf) -> int | None:
        layers, places = _by_weight(seen), (b for b in self.proposal.partners if b not in self.given_up and b <= last)
        if (found := next((b for b in places if self._agrees(b, layers) is False), None)) is not None:
            return found
        few, many = sorted((self.outputs, seen.outputs), key=len)
        is_same = bool(few) and all(any(gap(own, other) <= CLOSE for other in many) for own in few)
        return None if is_same or last < self.end or self.end in self.given_up else self.end

    def _agrees(self, place: int, seen: Mapping[Step, Layer]) -> bool | None:
        """Return whether a pool read what its partner did, or None if that tells nothing."""
        proposal, layer = self.proposal, seen.get(self.proposal.new[place][0].weight)
        old = proposal.old[proposal.partners[place]][0]
        if not layer or layer.kind is LayerKind.TABLE or (layer.is_blank and old.is_blank):
            return None
        return read_alike(old, layer, proposal.choices[place].columns)

    def _mended(self, place: int, seen: Wiring) -> bool:
        """Change the proposal so that this pool reads the right values. Return False if no change does that."""
        proposal = self.proposal
        until = proposal.new[place][0].weight if place < self.end else None
        if until and self._mended_from_values(place, _by_weight(seen)[until]):
            return True
        before = dict(proposal.choices)
        for earlier in [b for b in reversed(proposal.partners) if b < place][:_POOLS_BACK]:
            for choices in self._other_choices(earlier):
                proposal.choose(earlier, choices)
                trial = self.trace(proposal.weights(), until)
                if (not until or until in _by_weight(trial)) and self._first_mismatch(trial, place) is None:
                    return True
                if until and (layer := _by_weight(trial).get(until)) and self._first_mismatch(trial, place) == place:
                    if self._mended_by_columns(place, layer):  # the right rows may be joined in another order
                        return True
                proposal.choices, self.failures = dict(before), self.failures + 1
                if self.failures >= _MOST_FAILED_TRIALS:
                    return False
        return False

    def _mended_by_columns(self, place: int, layer: Layer) -> bool:
        proposal = self.proposal
        if columns := column_order(proposal.old[proposal.partners[place]][0].marks, layer.marks):
            proposal.choose(place, proposal.choices[place]._replace(columns=columns))
        return bool(columns)

    def _mended_from_values(self, place: int, layer: Layer) -> bool:
        """Give a pool the partner that read its values, or the order of columns in which its partner read them."""
        proposal, own = self.proposal, self.proposal.partners[place]
        if self._mended_by_columns(place, layer):
            return True
        holders = {a: b for b, a in proposal.partners.items()}
        for a, pool in enumerate(proposal.old):
            holder = holders.get(a, self.end)
            if holder > place and can_pair(pool, proposal.new[place]) and read_alike(pool[0], layer):
                if holder < self.end and not can_pair(proposal.old[own], proposal.new[holder]):
                    continue
                proposal.partners |= {place: a, holder: own} if holder < self.end else {place: a}
                proposal.choices |= {place: Choices(), holder: Choices()}
                return True
        return False

    def _other_choices(self, place: int) -> Iterator[Choices]:
        proposal, current = self.proposal, self.proposal.choices[place]
        old, new = proposal.old[proposal.partners[place]], proposal.new[place]
        tried = [pair_rows(old, new, current.rows)]
        if new[0].kind is LayerKind.PRODUCT:
            for layout in other_layouts(old, new):
                if (pairs := pair_rows(old, new, layout)) not in tried and len(pairs) >= len(tried[0]):
                    tried.append(pairs)
                    yield current._replace(rows=layout)
        for factor in _folded_factors(old, new):
            yield from (current._replace(factor=(layer, factor)) for layer in range(min(len(old), _POOLS_BACK)))


def _by_weight(wiring: Wiring) -> dict[Step, Layer]:
    return {layer.weight: layer for layer in wiring.layers}


def _folded_factors(old: Pool, new: Pool) -> list[float]:
    """Return the numbers that only one side multiplies by. One that became another is a flaw, and is not hidden."""
    before, after = ({f"{each:.6g}": each for layer in pool for each in layer.factors} for pool in (old, new))
    gone, come = ([own[text] for text in own if text not in other] for own, other in ((before, after), (after, before)))
    return [] if gone and come else [*gone, *(1 / each for each in come)]
