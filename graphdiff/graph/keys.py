"""Readable node keys that depend on the graph alone.

An op is keyed by its module or the last layer before it (`layer1.0.bn1/relu`), not by its place
in the whole graph. So one inserted op leaves the other keys alone, and a text diff is short.
"""

import zlib
from collections import Counter

from graphdiff.graph.model import OP, PLAIN_DOT, SNAPSHOT, STATE_ROLES, Graph, Node
from graphdiff.graph.names import parent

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
    if graph.origin == SNAPSHOT:
        for index, key in _snapshot_keys(graph).items():
            nodes[index].key = unique(key)
    else:
        _key_by_last_layer(nodes, unique)
    for node in nodes:
        node.key = node.key or unique(node.role)
    return graph


def _key_by_last_layer(nodes: list[Node], unique: _Unique) -> None:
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
        node.key = unique(f"{layer}/{node.op}" if layer else node.op or OP)


def _snapshot_keys(graph: Graph) -> dict[int, str]:
    """The module and the op. Where that is not enough, a hash of the fewest further facts that tell the ops apart."""
    nodes, calls = graph.nodes, _Unique()
    layers = [node.key for node in nodes]  # for each node, the layer that its first operand comes from
    facts: dict[int, tuple[str, ...]] = {}
    for index, node in enumerate(nodes):
        if node.role == OP:
            name = f"{node.module}/{node.op}" if node.module else node.op or OP
            state = [nodes[source].key for source in node.inputs if nodes[source].role in STATE_ROLES]
            first = nodes[node.inputs[0]] if node.inputs else node
            layers[index] = calls(f"{name} {state[0]}") if state else layers[node.inputs[0]] if node.inputs else ""
            is_repeat = first is not node and (first.op, first.attrs) == (node.op, node.attrs)
            settings = f"{len(node.inputs)} {sorted((node.attrs or {}).items())}"
            facts[index] = name, settings, layers[index], str(is_repeat)
    uses = Counter(known[:count] for known in facts.values() for count in (1, 2, 3))
    keys = {}
    for index, known in facts.items():
        needed = next((known[1:count] for count in (1, 2, 3) if uses[known[:count]] == 1), known[1:])
        digest = zlib.crc32(" ".join(needed).removesuffix(" False").encode(errors="replace"))
        keys[index] = f"{known[0]}~{digest:08x}"[:-3] if needed else known[0]
    return keys
