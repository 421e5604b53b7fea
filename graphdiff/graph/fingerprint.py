"""A short name for a graph's structure, with which an acceptance says "this graph and no other"."""

import hashlib
import json

from graphdiff.graph.model import STATE_ROLES, Graph


def fingerprint(graph: Graph) -> str:
    """Leaves out what varies between dumps of one model: lines, spellings and the sizes of data."""
    facts = [
        (n.role, n.op, n.name, n.shape if n.role in STATE_ROLES else None, n.inputs, sorted((n.attrs or {}).items()))
        for n in graph.nodes
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
