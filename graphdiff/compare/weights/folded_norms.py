"""Fold a batch norm into the layer before it, as exporters do, so that the two can be held against such a layer."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphdiff.compare.comparison import Version
from graphdiff.graph.model import Node
from graphdiff.graph.operands import state_of
from graphdiff.graph.ops import BATCH_NORM, default_of
from graphdiff.graph.tensor_values import OwnWeights, TensorValues, pieces_of

_FULL_PRECISION = ("float32", "float64")  # in fewer bits, the result depends on when the exporter rounded


class FoldedLayer(NamedTuple):
    weight: TensorValues
    bias: TensorValues


def folded_layer(side: Version, weights: OwnWeights, layer: int) -> FoldedLayer | None:
    """Return a layer's weight and bias with the next norm folded in, or None if it has no such norm."""
    readers = side.consumers[layer]
    if len(readers) != 1 or not side.lone_norms_after(layer):
        return None
    norm = side.nodes[readers[0]]
    own, statistics = state_of(side.graph, layer), state_of(side.graph, readers[0])
    values = [weights.values_of(node) for node in (*own, *statistics)]
    found = [each for each in values if each and each.dtype in _FULL_PRECISION]
    if len(own) not in (1, 2) or len(statistics) not in (2, 4) or len(found) < len(values):
        return None
    weight, channels = found[0], statistics[0].elements
    if not _has_a_row_for_each_channel(side.nodes[layer], own[0], channels) or weight.size != own[0].elements:
        return None
    if any(each.size != channels for each in found[1:]):
        return None
    try:
        eps = float(norm.attr("eps") or default_of(BATCH_NORM, "eps") or 1e-5)
    except ValueError:
        return None
    vectors: list[Any] = [np.concatenate(list(each.pieces())).astype("f8") for each in found[1:]]
    bias = vectors.pop(0) if len(own) == 2 else 0
    mean, variance = vectors[:2]
    gain, shift = vectors[2:] or (1, 0)
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + eps)
        bias = ((bias - mean) * scale + shift).astype(weight.dtype)

    def scaled_rows() -> Iterator[Any]:
        start, row = 0, weight.size // channels
        for piece in weight.pieces():
            yield (piece * scale[np.arange(start, start + len(piece)) // row]).astype(weight.dtype)
            start += len(piece)

    return FoldedLayer(
        weight._replace(pieces=scaled_rows), TensorValues(weight.dtype, channels, lambda: pieces_of(bias))
    )


def _has_a_row_for_each_channel(layer: Node, weight: Node, channels: int) -> bool:
    shape = weight.shape or ()
    is_plain = layer.op == "conv" or (layer.op == "linear" and len(layer.shape or ()) == 2)
    return is_plain and not layer.attr("weight_transposed") and shape[:1] == (channels,) and math.prod(shape) > 0
