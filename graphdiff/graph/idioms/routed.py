"""Tell routed experts from the other modules whose calls vary from run to run."""

from graphdiff.graph.idioms import idioms_of
from graphdiff.graph.idioms.idiom import Idiom, Kind
from graphdiff.graph.model import Graph
from graphdiff.graph.names import is_within


def routed(graph: Graph) -> dict[str, Idiom]:
    """Return the experts idioms whose calls vary, by module."""
    varying = graph.facts.varies
    found = {str(i.settings["module"]): i for i in idioms_of(graph) if i.kind is Kind.EXPERTS} if varying else {}
    return {module: idiom for module, idiom in found.items() if any(is_within(v.strip("."), module) for v in varying)}


def unrouted(graph: Graph) -> list[str]:
    """Return the modules whose calls vary although they are no routed experts."""
    experts = routed(graph)
    return [
        module for module in graph.facts.varies if not any(is_within(module.strip("."), other) for other in experts)
    ]
