"""The canonical graph as the networkx DiGraph that users get, and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary

import msgspec

from graphdiff.formats.dot.stable_reader import shown_in_format_1
from graphdiff.graph.anchors import Uses, spread
from graphdiff.graph.code import ModelCode
from graphdiff.graph.details import NO_DETAILS, Details
from graphdiff.graph.facts import GraphFacts
from graphdiff.graph.glossary import Glossary
from graphdiff.graph.model import OP, PLAIN_DOT, Graph, Node
from graphdiff.graph.probe import Probe
from graphdiff.graph.texts import from_texts, to_texts
from graphdiff.graph.visibility import Visibility

if TYPE_CHECKING:
    import networkx

DiGraph: TypeAlias = "networkx.DiGraph[str]"

# A file's graph holds more than a DiGraph can. It is used again for as long as nobody has edited the DiGraph.
_originals: WeakKeyDictionary[DiGraph, Graph] = WeakKeyDictionary()


def operand_slots(node: Node) -> dict[int, list[int]]:
    """Return the operand positions that each input fills."""
    slots: dict[int, list[int]] = {}
    for slot, source in enumerate(node.inputs):
        slots.setdefault(source, []).append(slot)
    return slots


def to_digraph(graph: Graph) -> DiGraph:
    import networkx

    digraph: DiGraph = networkx.DiGraph()
    digraph.graph.update(origin=graph.origin, ordered=graph.ordered, facts=to_texts(graph.facts), source=graph.source)
    digraph.graph.update(
        shows=graph.shows.names(), probe=msgspec.to_builtins(graph.probe), glossary=msgspec.to_builtins(graph.glossary)
    )
    digraph.graph.update(sources=msgspec.to_builtins(graph.anchor_table()), code=msgspec.to_builtins(graph.code))
    digraph.add_nodes_from((node.key, _node_data(node)) for node in graph.nodes)
    digraph.add_edges_from(
        (graph.nodes[source].key, node.key, {"slots": tuple(slots)})
        for node in graph.nodes
        for source, slots in operand_slots(node).items()
    )
    if graph.parsed is not None or graph.weights:
        _originals[digraph] = graph
    return digraph


def _node_data(node: Node) -> dict[str, Any]:
    return {
        "role": node.role,
        "op": node.op,
        "name": node.name,
        "shape": node.shape,
        "attrs": None if node.attrs is None else dict(node.attrs),
        "lines": node.lines,
        "sizes": None if node.sizes is None else dict(node.sizes),
        "spelling": node.spelling,
        "module": node.module,
        "details": None if node.details == NO_DETAILS else to_texts(node.details),
    }


def from_digraph(digraph: DiGraph) -> Graph:
    """Return the graph for a DiGraph that was loaded, and perhaps edited, or built by hand."""
    if original := _originals.get(digraph):
        from networkx.utils import graphs_equal

        if graphs_equal(digraph, to_digraph(original)):
            return original
    position = {key: index for index, key in enumerate(digraph)}
    anchors, module_anchors = spread(msgspec.convert(digraph.graph.get("sources", []), list[Uses]))
    nodes = []
    for key, data in digraph.nodes(data=True):
        operands = sorted(
            (slot, position[source]) for source, edge in digraph.pred[key].items() for slot in edge.get("slots", (0,))
        )
        role, shape = data.get("role", OP), data.get("shape")
        nodes.append(
            Node(
                role=role,
                op=data.get("op") or (str(data.get("label", key)) if role == OP else None),
                name=data.get("name"),
                shape=tuple(shape) if isinstance(shape, tuple | list) else None,
                attrs=_texts(data.get("attrs")),
                lines=tuple(data.get("lines") or ()),
                inputs=[source for _, source in operands],
                sizes=_texts(data.get("sizes")),
                spelling=data.get("spelling"),
                module=data.get("module"),
                key=str(key),
                details=from_texts(data["details"], Details) if data.get("details") else NO_DETAILS,
                anchor=anchors.get(key),
            )
        )
    about = digraph.graph
    origin = about.get("origin", PLAIN_DOT)
    return Graph(
        nodes,
        origin,
        Visibility.named(about["shows"]) if "shows" in about else shown_in_format_1(origin),
        about.get("ordered", False),
        from_texts(about.get("facts", {}), GraphFacts),
        about.get("source", "<graph>"),
        msgspec.convert(about.get("probe"), Probe | None),
        msgspec.convert(about.get("glossary", {}), Glossary),
        module_anchors,
        msgspec.convert(about.get("code"), ModelCode | None),
    )


def _texts(values: dict[str, Any] | None) -> dict[str, str] | None:
    return None if values is None else {key: str(value) for key, value in values.items()}
