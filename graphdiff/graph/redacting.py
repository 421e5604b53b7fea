"""Take secrets and the home folder out of a graph, where a name or an op's setting may hold them."""

from dataclasses import replace
from typing import TypeVar

import msgspec

from graphdiff.graph.details import NO_DETAILS
from graphdiff.graph.fingerprint import outline_digest
from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import Graph, Node
from graphdiff.redaction import look_at_environment, redacted_data, redacted_for_storing

_Record = TypeVar("_Record")


def redacted_graph(graph: Graph) -> Graph:
    """Return a redacted copy, or the graph itself if it holds nothing to hide."""
    look_at_environment()
    texts = {text for node in graph.nodes for text in (node.name, node.module, node.op, node.spelling) if text}
    texts.update(value for node in graph.nodes if node.attrs for value in node.attrs.values())
    texts.update(node.details.returns for node in graph.nodes)
    texts.update(graph.glossary.modules, graph.glossary.defaults.values(), (each.file for each in graph.anchors()))
    texts.update(word for each in (graph.code.definitions if graph.code else ()) for word in (each.file, *each.words))
    if (joined := "\n".join(texts)) == redacted_for_storing(joined):
        return graph
    clean = replace(
        graph,
        nodes=list(map(_redacted_node, graph.nodes)),
        facts=_redacted(graph.facts),
        probe=_redacted(graph.probe),
        glossary=_redacted(graph.glossary),
        code=_redacted(graph.code),
        module_anchors=_redacted(graph.module_anchors),
    )
    if clean.probe and clean.probe.graph == outline_digest(graph):
        clean.probe = clean.probe.of_graph(outline_digest(clean))
    return assign_keys(clean)


def _redacted_node(node: Node) -> Node:
    return msgspec.structs.replace(
        node,
        op=_redacted(node.op),
        spelling=_redacted(node.spelling),
        name=_redacted(node.name),
        module=_redacted(node.module),
        attrs=node.attrs and _redacted(dict(node.attrs)),
        details=NO_DETAILS if node.details is NO_DETAILS else _redacted(node.details),
        anchor=_redacted(node.anchor),
    )


def _redacted(record: _Record) -> _Record:
    return msgspec.convert(redacted_data(msgspec.to_builtins(record), redacted_for_storing), type(record))
