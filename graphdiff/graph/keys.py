"""Readable node keys that depend on the graph alone.

An op is keyed by the last layer before it (`layer1.0.bn1/relu`), not by its place in the whole
graph. So one inserted op leaves the other keys alone, and a text diff of two saved graphs is short.
"""

from graphdiff.graph.model import OP, PLAIN_DOT, STATE_ROLES, Graph, Node
from graphdiff.graph.names import is_within, parent

_LONGEST_LABEL = 40


class _Unique:
    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def __call__(self, base: str) -> str:
        key = base
        while key in self._uses:
            self._uses[base] += 1
            key = f"{base}#{self._uses[base]}"
        self._uses[key] = 1
        return key


def assign_keys(graph: Graph) -> Graph:
    unique, nodes = _Unique(), graph.nodes
    for node in nodes:
        node.key = (
            unique(f"{node.role}:{node.name}" if node.role not in STATE_ROLES else node.name) if node.name else ""
        )
    if graph.origin == PLAIN_DOT:
        for node in nodes:
            node.key = node.key or unique(" ".join((node.op or "").split())[:_LONGEST_LABEL] or node.role)
        return graph
    unique_layer, layer = _Unique(), ""
    for node in nodes:
        if node.role != OP:
            continue
        state = [nodes[source] for source in node.inputs if nodes[source].role in STATE_ROLES]
        if state:
            name = state[0].name
            layer = unique_layer(parent(name) or name if name else node.op or OP)
        for tensor in state:
            tensor.key = tensor.key or unique(f"{layer}/{tensor.role}")
        node.key = unique(_op_key(node, layer))
    for node in nodes:
        node.key = node.key or unique(node.role)
    return graph


def _op_key(node: Node, layer: str) -> str:
    key = f"{layer}/{node.op}" if layer else node.op or OP
    if node.module and not is_within(layer.partition("#")[0], node.module):
        return f"{key}@{node.module}"
    return key
