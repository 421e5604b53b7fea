"""The choices with which a model is translated."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from graphdiff.formats.onnx.tensors import Form
from graphdiff.graph.model import Shape


@dataclass(frozen=True)
class Reading:
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # by input, for its open sizes
    hidden: frozenset[Form] = frozenset()  # tensors of these forms count as external data
    finds_size_limits: bool = True
    simplifies: bool = True  # False keeps fused ops and squeezed constants, as graphs of earlier releases do
    file_details: bool = True  # False reads only what a graph that was stored without `FileDetails` holds
