"""What a file holds for a tensor. Training changes it, so it is never written to stable DOT."""

from typing import NamedTuple, Protocol, Self

from graphdiff.graph.probe import Sketch


class ValueSummary(NamedTuple):
    sketch: Sketch
    preview: str
    checksum: int  # of the sorted values; for a sampled tensor, of all its bytes as they are stored
    is_sampled: bool = False  # the tensor is large, and the sketch is of a sample in the stored order
    is_uniform: bool = False
    is_symmetric: bool = False  # it may be a matrix that equals its transpose
    is_whole: bool = False  # the sample holds only whole numbers, which no other machine would round otherwise


class ValueSource(Protocol):
    """Summarises a tensor only when asked, since most of two versions' short tensors have the same bytes."""

    @property
    def summary(self) -> tuple[ValueSummary | None, object]: ...

    def is_identical_to(self, other: Self) -> bool: ...


class StoredValues(NamedTuple):
    source: ValueSource | None = None
    is_constant: bool = False  # training cannot have given these values
    is_layer_weight: bool = False
    is_external: bool = False  # the values are in another file, and were not read
    scales: frozenset[str] = frozenset()  # the numbers that quantise this tensor, or an op's result
    origin: object = None  # where the values are, for the graph's `weights`

    @property
    def summary(self) -> ValueSummary | None:
        return self.source.summary[0] if self.source else None

    @property
    def layout(self) -> object:
        """How the graph rearranges a sampled tensor before it reads it."""
        return self.source.summary[1] if self.source else ()

    def is_identical_to(self, other: "StoredValues") -> bool:
        """Return True if both are short and have the same bytes in the same order. This needs no summary."""
        return bool(self.source and other.source and self.source.is_identical_to(other.source))
