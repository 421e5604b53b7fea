"""Of the modules whose calls vary from run to run, those that are routed experts, and the others."""

from graphdiff.graph.idioms import idioms_of
from graphdiff.graph.idioms.idiom import Idiom, Kind
from graphdiff.graph.model import Graph
from graphdiff.graph.names import is_within


def routed(graph: Graph) -> dict[str, Idiom]:
    """By module."""
    varying = _varying(graph)
    found = {str(i.settings["module"]): i for i in idioms_of(graph) if i.kind is Kind.EXPERTS} if varying else {}
    return {module: idiom for module, idiom in found.items() if any(is_within(v.strip("."), module) for v in varying)}


def unrouted(graph: Graph) -> list[str]:
    experts = routed(graph)
    return [module for module in _varying(graph) if not any(is_within(module.strip("."), other) for other in experts)]


def _varying(graph: Graph) -> list[str]:
    return list(graph.facts.varies)
