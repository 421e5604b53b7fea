"""Let the search for a conversion try its proposals on a PyTorch model."""

import contextlib
from collections.abc import Mapping

from msgspec.structs import replace

from graphdiff.record.backend import ModelError, Run
from graphdiff.record.torch.port.entries import entries_of
from graphdiff.record.torch.port.reference import Reference
from graphdiff.record.torch.port.runs import built_weights, converted_weights, wiring_of
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.weights.classifying import heads_of, orders_of
from graphdiff.weights.conversion import Conversion, completed
from graphdiff.weights.search import search
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Wiring

_MOST_SEARCHES = 4


def inferred_conversion(old: Reference, stage: Stage, wiring: Wiring, run: Run) -> Conversion:
    """Return the best conversion that the search finds. It is not verified yet."""

    as_built = built_weights(stage)

    def trace(values: Mapping[str, Step], until: Step | None) -> Wiring:
        with contextlib.suppress(ModelError):  # the model need not run on a wrong proposal
            return wiring_of(stage.backend, {**as_built, **converted_weights(values, run.weights)}, run, until)
        return Wiring([])

    for _ in range(_MOST_SEARCHES):  # which experts run depends on the weights, and so on the conversion
        proposal = search(old.wiring, wiring, trace)
        known, wiring = wiring, proposal.seen if proposal.seen.layers else wiring
        if {layer.weight for layer in known.layers} == {layer.weight for layer in wiring.layers}:
            break
    orders = {
        name: tuple(found)
        for pair in proposal.pairs()
        if (found := list(orders_of(*pair)))
        for layer in pair[1]
        for name in layer.names
    }
    heads = {
        name: own
        for old_pool, new_pool, _ in proposal.pairs()
        if (own := heads_of(old_pool) or heads_of(new_pool))
        for layer in new_pool
        for name in layer.names
    }
    conversion = completed(old.entries, entries_of(stage, wiring), proposal.weights(), proposal.partly_used())
    return replace(conversion, orders=orders, heads=heads)
