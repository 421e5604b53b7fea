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

    def old_pool(self, place: int) -> Pool:
        """Return the partner of the new pool at this place."""
        return self.old[self.partners[place]]

    def _form(self, place: int) -> list[tuple[object, ...]]:
        """Return the shapes and the names without numbers of a pair of pools, which are equal from block to block."""
        layers = (*self.old_pool(place), *self.new[place])
        return [(layer.weight.shape, *map(stem, layer.names)) for layer in layers]


def search(old: Wiring, new: Wiring, trace: Tracer) -> Proposal:
    """Return the best proposal that was found. Whether it restores the results is for the caller to verify."""
    return _Search(old, new, trace).run()


class _Search:
    def __init__(self, old: Wiring, new: Wiring, trace: Tracer) -> None:
        self.proposal = Proposal(old, new)
        self.outputs = old.outputs
        self.trace = trace
        self.end = len(self.proposal.new)  # the place that stands for the outputs, after the last pool
        self.failures = 0
        self.given_up: set[int] = set()

    def run(self) -> Proposal:
        seen = self.trace(self.proposal.weights(), None)
        while (place := self._first_mismatch(seen)) is not None and self.failures < _MOST_FAILED_TRIALS:
            if self._mended(place, seen):
                seen = self.trace(self.proposal.weights(), None)
                continue
            self.given_up.add(place)
            layers = _by_weight(seen)
            later = [b for b in self.proposal.partners if b > place]
            if not any(self._agrees(b, layers) for b in later):  # else the mismatch did no harm
                break
        self.proposal.seen = seen
        return self.proposal

    def _first_mismatch(self, seen: Wiring, last: float = math.inf) -> int | None:
        """Return the first place, up to `last`, at which the run read or gave other values than the old model."""
        layers = _by_weight(seen)
        for place in self.proposal.partners:
            if place <= last and place not in self.given_up and self._agrees(place, layers) is False:
                return place
        few, many = sorted((self.outputs, seen.outputs), key=len)
        is_same = bool(few) and all(any(gap(own, other) <= CLOSE for other in many) for own in few)
        return None if is_same or last < self.end or self.end in self.given_up else self.end

    def _agrees(self, place: int, seen: Mapping[Step, Layer]) -> bool | None:
        """Return whether a pool read what its partner did, or None if that tells nothing."""
        proposal = self.proposal
        layer = seen.get(proposal.new[place][0].weight)
        old = proposal.old_pool(place)[0]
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
                if self._passes_trial(place, until):
                    return True
                proposal.choices = dict(before)
                self.failures += 1
                if self.failures >= _MOST_FAILED_TRIALS:
                    return False
        return False

    def _passes_trial(self, place: int, until: Step | None) -> bool:
        """Run up to the weight of the pool at this place, or to the end. Return True if all agrees up to there."""
        trial = self.trace(self.proposal.weights(), until)
        if not until:
            return self._first_mismatch(trial, place) is None
        layer = _by_weight(trial).get(until)
        if not layer:
            return False
        mismatch = self._first_mismatch(trial, place)
        if mismatch == place:  # the right rows may be joined in another order
            return self._mended_by_columns(place, layer)
        return mismatch is None

    def _mended_by_columns(self, place: int, layer: Layer) -> bool:
        """Choose the order of columns in which the old partner read this layer's values. Return False if none does."""
        proposal = self.proposal
        columns = column_order(proposal.old_pool(place)[0].column_means, layer.column_means)
        if not columns:
            return False
        proposal.choose(place, proposal.choices[place]._replace(columns=columns))
        return True

    def _mended_from_values(self, place: int, layer: Layer) -> bool:
        """Give a pool the partner that read its values, or the order of columns in which its partner read them."""
        proposal, own = self.proposal, self.proposal.partners[place]
        if self._mended_by_columns(place, layer):
            return True
        holders = {a: b for b, a in proposal.partners.items()}
        for a, pool in enumerate(proposal.old):
            holder = holders.get(a, self.end)
            if holder <= place or not can_pair(pool, proposal.new[place]) or not read_alike(pool[0], layer):
                continue
            if holder < self.end:  # the two new pools swap their partners
                if not can_pair(proposal.old[own], proposal.new[holder]):
                    continue
                proposal.partners[holder] = own
            proposal.partners[place] = a
            proposal.choices |= {place: Choices(), holder: Choices()}
            return True
        return False

    def _other_choices(self, place: int) -> Iterator[Choices]:
        """Yield the choices to try for a pool: other layouts of its rows, and then factors to fold in."""
        proposal, current = self.proposal, self.proposal.choices[place]
        old, new = proposal.old_pool(place), proposal.new[place]
        tried = [pair_rows(old, new, current.rows)]
        if new[0].kind is LayerKind.PRODUCT:
            for layout in other_layouts(old, new):
                pairs = pair_rows(old, new, layout)
                if pairs not in tried and len(pairs) >= len(tried[0]):
                    tried.append(pairs)
                    yield current._replace(rows=layout)
        for factor in _folded_factors(old, new):
            yield from (current._replace(factor=(layer, factor)) for layer in range(min(len(old), _POOLS_BACK)))


def _by_weight(wiring: Wiring) -> dict[Step, Layer]:
    return {layer.weight: layer for layer in wiring.layers}


def _folded_factors(old: Pool, new: Pool) -> list[float]:
    """Return the numbers that only one side multiplies by. One that became another is a flaw, and is not hidden."""
    before, after = _factors_by_text(old), _factors_by_text(new)
    removed = [factor for text, factor in before.items() if text not in after]
    added = [factor for text, factor in after.items() if text not in before]
    if removed and added:
        return []
    return removed + [1 / factor for factor in added]


def _factors_by_text(pool: Pool) -> dict[str, float]:
    """Return the pool's factors by their first six digits, so that rounding does not tell two apart."""
    return {f"{factor:.6g}": factor for layer in pool for factor in layer.factors}
