"""What a run as shipped keeps of its tensors, in a form that another process can read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.probe import Sketch
from graphdiff.record.backend import Activation

Array = NDArray[Any]
Arrays = Mapping[str, Array]  # by name, in the model's order

_MARKS = 64  # the distance between two sketches is then right to about a tenth


class ArrayObservation(NamedTuple):
    outputs: Arrays
    activations: Sequence[Activation] = ()


def linear_sketch(values: Array) -> Sketch | None:
    """Return a sketch that keeps the tensor's distances, or None if it holds no floats but zeros and masks.

    A snapshot's sketches hold logarithms and few marks, which tell whether two tensors differ but not by how much.
    """
    if values.dtype.kind != "f" or values.size < 2:
        return None
    flat = np.zeros(-(-values.size // _MARKS) * _MARKS)
    flat[: values.size] = np.where((values > MASKED_BELOW) & np.isfinite(values), values, 0).ravel()
    length = float(np.linalg.norm(flat))
    if not 0 < length < math.inf:
        return None
    signs = np.random.default_rng(0).integers(0, 2, len(flat), np.int8) * 2 - 1
    sums = (flat * signs).reshape(-1, _MARKS).sum(0)
    return Sketch(values.size, length / math.sqrt(values.size), tuple((sums * math.sqrt(_MARKS) / length).tolist()))
