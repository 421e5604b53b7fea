"""A checkpoint as a graph: a node for each of its tensors, and no ops."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphdiff.errors import GraphdiffError, MissingPackageError
from graphdiff.graph.facts import GraphFacts
from graphdiff.graph.model import PARAMETER, Graph, Node, Shape
from graphdiff.graph.tensor_values import TensorValues
from graphdiff.graph.visibility import Visibility

SHOWS = Visibility(ops=True, all_state=True, own_weights=True, only_tensors=True)


class Entry(NamedTuple):
    """A tensor of a checkpoint. Of one in a missing shard, only the key is known."""

    shape: Shape | None = None
    values: TensorValues | None = None
    is_beside: bool = False  # it lies beside the model's state dict, as a moving average does


class CheckpointWeights(NamedTuple):
    entries: Mapping[str, Entry]
    missing: Sequence[str]
    is_bare: bool  # the file is one state dict, and has no place for other weights

    def values_of(self, node: Node) -> TensorValues | None:
        return self.entries.get(node.name or "", Entry()).values


def graph_of(entries: Mapping[str, Entry], missing: Sequence[str], left_out: Sequence[str], is_bare: bool) -> Graph:
    nodes = [
        Node(PARAMETER, name=key, shape=shape, attrs={"dtype": values.dtype} if values else None)
        for key, (shape, values, _) in sorted(entries.items(), key=lambda item: _natural_order(item[0]))
    ]
    facts = GraphFacts(unseen=", ".join(left_out))
    return Graph(nodes, "checkpoint", SHOWS, False, facts, weights=CheckpointWeights(entries, missing, is_bare))


def _natural_order(key: str) -> str:
    """Files keep their keys in different orders. In this one, layer 2 comes before layer 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(6), key)


def numpy_dtype(name: str, source: str) -> Any:
    try:
        import numpy as np

        if name == "bool" or hasattr(np, name):  # NumPy 1.26 has no np.bool
            return np.dtype(name).newbyteorder("<")
        import ml_dtypes
    except ImportError as error:
        raise MissingPackageError(f"reading its values needs {error.name}: pip install {error.name}", source) from None
    if not hasattr(ml_dtypes, name):
        raise GraphdiffError(f"holds values as {name}, which graphdiff cannot read", source)
    return np.dtype(getattr(ml_dtypes, name))
