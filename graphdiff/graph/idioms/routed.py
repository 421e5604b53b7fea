"""Tell routed experts from the other modules whose calls vary from run to run."""

from graphdiff.graph.idioms import idioms_of
from graphdiff.graph.idioms.idiom import Idiom, Kind
from graphdiff.graph.model import Graph
from graphdiff.graph.names import is_within


def routed(graph: Graph) -> dict[str, Idiom]:
    """Return the experts idioms whose calls vary, by module."""
    varying = graph.facts.varies
    if not varying:
        return {}
    found = {str(idiom.settings["module"]): idiom for idiom in idioms_of(graph) if idiom.kind is Kind.EXPERTS}
    return {module: idiom for module, idiom in found.items() if any(is_within(v.strip("."), module) for v in varying)}


def unrouted(graph: Graph) -> list[str]:
    """Return the modules whose calls vary although they are no routed experts."""
    experts = routed(graph)
    return [
        module for module in graph.facts.varies if not any(is_within(module.strip("."), other) for other in experts)
    ]
