"""A short name for a graph's structure, with which an acceptance says "this graph and no other"."""

import hashlib
import json

from graphdiff.graph.model import STATE_ROLES, Graph
from graphdiff.graph.probe import Probe, digest
from graphdiff.graph.versions import as_format_2, without_late_buffers


def fingerprint(graph: Graph) -> str:
    """Return a hash of the structure, without what varies between dumps of one model: lines, spellings, data sizes."""
    graph = without_late_buffers(as_format_2(graph))
    facts = [
        (n.role, n.op, n.name, n.shape if n.role in STATE_ROLES else None, n.inputs, sorted((n.attrs or {}).items()))
        for n in graph.nodes
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def outline_digest(graph: Graph) -> str:
    """Return a digest that ties a probe to its graph, whatever the order of the nodes."""
    nodes = graph.nodes
    labels = [(n.role, n.op, n.name, n.shape, sorted((n.attrs or {}).items())) for n in nodes]
    return digest(
        "".join(sorted(f"{own}{[labels[s][:3] for s in n.inputs]}" for own, n in zip(labels, nodes, strict=True)))
    )


def own_probe(graph: Graph) -> Probe | None:
    """Return the graph's probe, or None if the graph was edited after it was probed."""
    return graph.probe if graph.probe and (graph.probe.obstacle or graph.probe.graph == outline_digest(graph)) else None
