"""What a file holds for a tensor. Training changes it, so it is never written to stable DOT."""

from typing import NamedTuple

from graphdiff.graph.probe import Sketch


class ValueSummary(NamedTuple):
    sketch: Sketch
    preview: str
    checksum: int  # of the sorted values; for a sampled tensor, of all its bytes as they are stored
    is_sampled: bool = False  # the tensor is large, and the sketch is of a sample in the stored order
    is_uniform: bool = False
    is_symmetric: bool = False  # it may be a matrix that equals its transpose
    is_whole: bool = False  # the sample holds only whole numbers, which no other machine would round otherwise


class StoredValues(NamedTuple):
    summary: ValueSummary | None = None
    layout: object = ()  # how the graph rearranges a sampled tensor before it reads it
    is_constant: bool = False  # training cannot have given these values
    is_layer_weight: bool = False
    is_external: bool = False  # the values are in another file, and were not read
    scales: frozenset[str] = frozenset()  # the numbers that quantise this tensor, or an op's result
    origin: object = None  # where the values are, for the graph's `weights`
