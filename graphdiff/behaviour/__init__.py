"""Read from one snapshot how its model behaves. docs/behaviour.md says what counts as a contradiction."""

from collections.abc import Callable, Iterator

from graphdiff.behaviour import learning, mixing, steadiness, trials
from graphdiff.behaviour.traits import Fact, Trait
from graphdiff.graph.fingerprint import own_probe
from graphdiff.graph.model import Graph
from graphdiff.graph.probe import Probe

# Each yields nothing where its trait does not apply.
_READERS: list[Callable[[Graph, Probe], Iterator[Fact]]] = [
    steadiness.steady,
    steadiness.finite,
    mixing.causal,
    mixing.samples_apart,
    learning.trained,
    learning.used,
    learning.registered,
    learning.initialised,
    learning.noise,
    trials.cache,
    trials.mask,
    trials.current,
    trials.half_precision,
]


def behaviour_of(graph: Graph) -> list[Fact]:
    """Return a fact for each trait that applies. A dump or a model's file has none."""
    if not graph.shows.details or not graph.facts.mode:
        return []
    probe = own_probe(graph) or Probe()
    facts = [fact for read in _READERS for fact in read(graph, probe)]
    return sorted(facts, key=lambda fact: list(Trait).index(fact.trait))
