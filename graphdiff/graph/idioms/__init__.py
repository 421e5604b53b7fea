"""Recognise attention, norms and other idioms, however they are spelled."""

from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from graphdiff.graph.idioms import activation, attention, blocks, experts, norm, rotary
from graphdiff.graph.idioms.idiom import Idiom, Walker
from graphdiff.graph.model import Graph

FINDERS: list[Callable[[Walker], Iterator[Idiom]]] = [
    experts.find,
    attention.find,
    blocks.find_mlp,
    blocks.find_squeeze_excite,
    blocks.find_lora,
    blocks.find_patches,
    rotary.find,
    norm.find,
    activation.find,
]

_found: WeakKeyDictionary[Graph, dict[int, list[Idiom]]] = WeakKeyDictionary()


def idioms_by_node(graph: Graph) -> dict[int, list[Idiom]]:
    """Return the idioms that each op is a member of, the largest kinds first."""
    if not graph.shows.ops:
        return {}
    if graph not in _found:
        by_node: dict[int, list[Idiom]] = {}
        walker = Walker(graph)
        for idiom in (idiom for find in FINDERS for idiom in find(walker)):
            for index in idiom.members:
                by_node.setdefault(index, []).append(idiom)
        _found[graph] = by_node
    return _found[graph]


def idioms_of(graph: Graph) -> list[Idiom]:
    """Return all idioms of a graph, in forward order."""
    return [idiom for index, found in sorted(idioms_by_node(graph).items()) for idiom in found if idiom.anchor == index]
