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
    """The module and the op. Where that is not enough, a hash of the settings, and then also of the layer before."""
    nodes, calls = graph.nodes, _Unique()
    layers = [(-1, "")] * len(nodes)  # for each node, the latest layer that feeds it; a norm is too often inserted
    facts: dict[int, tuple[str, str, str]] = {}
    repeats = set()  # ops that are just like the one before, and must not disturb its key
    for index in graph.having(OP):
        node, sources = nodes[index], [nodes[source] for source in nodes[index].inputs]
        name = f"{node.module}/{node.op}" if node.module else node.op or OP
        weight = next((s.key for s in sources if s.role in STATE_ROLES and len(s.shape or ()) > 1), None)
        above = max((layers[source] for source in node.inputs), default=(-1, ""))
        layers[index] = (index, calls(f"{name} {weight}")) if weight else above
        facts[index] = name, f"{len(sources)} {sorted((node.attrs or {}).items())}", layers[index][1]
        if len(sources) == 1 and (sources[0].module, sources[0].op) == (node.module, node.op):
            repeats.add(index)
    uses = Counter(known[:count] for index, known in facts.items() if index not in repeats for count in (1, 2))
    keys = {}
    for index, known in facts.items():
        count = next((count for count in (1, 2) if uses[known[:count]] == 1), 3)
        needed = (*known[1:], "again") if index in repeats else known[1:count]
        digest = zlib.crc32(" ".join(needed).encode(errors="replace")) >> 12
        keys[index] = f"{known[0]}~{digest:05x}" if needed else known[0]
    return keys
