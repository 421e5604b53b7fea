"""Readable node keys that depend on the graph alone.

An op is keyed by its module or the last layer before it (`layer1.0.bn1/relu`), not by its place
in the whole graph. So one inserted op leaves the other keys alone, and a text diff is short.
"""

import zlib
from collections import Counter

from graphdiff.graph.model import OP, STATE_ROLES, Graph, Node
from graphdiff.graph.names import parent

_LONGEST_LABEL = 40
_FEWEST_ROUNDS = 3  # twice is as often two branches as a loop
_Kind = tuple[str, str]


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
    if not graph.shows.ops:
        for node in nodes:
            node.key = node.key or unique(" ".join((node.op or "").split())[:_LONGEST_LABEL] or node.role)
        return graph
    if graph.shows.modules:
        for index, key in _snapshot_keys(graph).items():
            nodes[index].key = unique(key)
    else:
        _key_by_last_layer(nodes, unique)
    for node in nodes:
        node.key = node.key or unique(node.role)
    return graph


def key_the_rest(graph: Graph) -> Graph:
    """Assign keys to the nodes that were added to a graph that has keys."""
    unique, nodes = _Unique(), graph.nodes
    for node in nodes:
        node.key = node.key and unique(node.key)
    for node in nodes:
        if not node.key:
            layer = nodes[node.inputs[0]].key.rpartition("/")[0] if node.role == OP and node.inputs else ""
            node.key = unique("/".join(filter(None, (layer, node.op))) or node.role)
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
    """Return each op's module and name. Where that is not unique, add a hash of its traits and the layer before."""
    nodes, calls = graph.nodes, _Unique()
    kinds = {index: _name_and_traits(nodes, nodes[index]) for index in graph.having(OP)}
    if len({name for name, _ in kinds.values()}) == len(kinds):
        return {index: name for index, (name, _) in kinds.items()}
    strays = _loop_interruptions(nodes, kinds)
    uses = Counter(kind[:count] for index, kind in kinds.items() if index not in strays for count in (1, 2))
    layers = [(-1, "")] * len(nodes)  # for each node, the latest layer that feeds it; a norm is too often inserted
    keys = {}
    for index, (name, traits) in kinds.items():
        sources = [nodes[source] for source in nodes[index].inputs]
        weight = next((s.key for s in sources if s.role in STATE_ROLES and len(s.shape or ()) > 1), None)
        above = max((layers[source] for source in nodes[index].inputs), default=(-1, ""))
        layers[index] = (index, calls(f"{name} {weight}")) if weight and index not in strays else above
        if index in strays:
            keys[index] = _hashed(name, traits, layers[index][1], "stray")
        elif uses[(name,)] == 1:
            keys[index] = name
        else:
            keys[index] = _hashed(name, traits, layers[index][1] if uses[name, traits] > 1 else "")
    return keys


def _name_and_traits(nodes: list[Node], node: Node) -> _Kind:
    """Return an op's name, and the traits that stay when another op is inserted beside it."""
    states = [nodes[source].key for source in node.inputs if nodes[source].role in STATE_ROLES]
    counts = f"({len(node.inputs)}, {len(set(node.inputs))}, {len(node.shape or ())})"
    name = f"{node.module}/{node.op}" if node.module else node.op or OP
    return name, f"{counts} {states[0] if states else ''} {sorted(node.attrs.items()) if node.attrs else '[]'}"


def _loop_interruptions(nodes: list[Node], kinds: dict[int, _Kind]) -> set[int]:
    """Return the ops that interrupt a loop. Counting them would renumber the same op in every later round.

    mul add tanh   mul [tanh] add tanh   mul add tanh
    """
    edges = [(source, index) for index in kinds for source in nodes[index].inputs if source in kinds]
    steps = Counter((kinds[source], kinds[index]) for source, index in edges)
    found = set()
    for index, user in edges:
        before, own, after = kinds.get(next(iter(nodes[index].inputs), -1)), kinds[index], kinds[user]
        if before and steps[before, own] < steps[before, after] >= max(steps[own, after], _FEWEST_ROUNDS):
            found.add(index)
    return found


def _hashed(name: str, *details: str) -> str:
    return f"{name}~{zlib.crc32(' '.join(details).encode(errors='replace')) >> 12:05x}"
