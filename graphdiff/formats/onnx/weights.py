"""The values of an ONNX file's tensors, each in the layout that its node has in the graph."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphdiff.formats.onnx.loading import ParsedModel
from graphdiff.formats.onnx.origins import Origin, StoredTensor
from graphdiff.formats.onnx.tensors import dtype_name
from graphdiff.graph.model import Node
from graphdiff.graph.tensor_values import TensorValues, pieces_of


class OnnxWeights:
    def __init__(self, model: ParsedModel) -> None:
        self._large = model.large_tensors
        self.missing: Sequence[str] = model.external.missing

    def values_of(self, node: Node) -> TensorValues | None:
        origin = node.stored.origin if node.stored else None
        if not isinstance(origin, Origin) or not origin.parts or not _is_followed(origin):
            return None
        if any(part.values is None and part.summary not in self._large for part in origin.parts):
            return None
        first = origin.parts[0]
        large = self._large[first.summary] if first.values is None and first.summary else None
        dtype = dtype_name(large.dtype) if large else str(first.values.dtype)
        if large and len(origin.parts) == 1 and origin.places is None and not (origin.view and origin.view.order):
            return TensorValues(dtype, large.size, large.pieces)
        size = sum(math.prod(part.shape) for part in origin.parts) if origin.places is None else origin.places.size
        return TensorValues(dtype, size, partial(self._rearranged, origin))

    def _rearranged(self, origin: Origin) -> Iterator[Any]:
        parts = [self._flat(part) for part in origin.parts]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if origin.places is not None:
            values = values[origin.places]
        elif origin.view and (order := origin.view.order):
            stored_order = sorted(order, key=lambda stretch: -stretch[1])
            values = values.reshape([size for size, _ in stored_order]).transpose(list(map(stored_order.index, order)))
        return pieces_of(values)

    def _flat(self, part: StoredTensor) -> Any:
        return self._large[part.summary].whole() if part.values is None and part.summary else part.values.reshape(-1)


def _is_followed(origin: Origin) -> bool:
    """Return False if the tensor was rearranged in a way that a view cannot express, or after it was broadcast."""
    if origin.places is not None or not origin.view or not origin.view.order:
        return True
    return math.prod(size for size, _ in origin.view.order) == sum(math.prod(part.shape) for part in origin.parts) > 0
