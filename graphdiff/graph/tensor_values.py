"""The values of a graph's tensors. They stay where they are until they are asked for, and then come in pieces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from graphdiff.errors import GraphdiffError

if TYPE_CHECKING:
    from graphdiff.graph.model import Node

PIECE = 1 << 16  # values; the pieces of two tensors and their difference then fit in a processor's cache


class ValuesGoneError(GraphdiffError):
    """A file is no longer the one that its graph was read from."""


class TensorValues(NamedTuple):
    dtype: str
    size: int
    pieces: Callable[[], Iterator[Any]]  # flat numpy arrays of PIECE values, but for the last, in row-major order


class OwnWeights(Protocol):
    """The weights that came with a graph."""

    @property
    def missing(self) -> Sequence[str]:
        """The files that should hold some of them, and are not there."""

    def values_of(self, node: Node) -> TensorValues | None:
        """Return the values of a parameter or buffer, or None if they are not at hand."""


def pieces_of(array: Any) -> Iterator[Any]:
    flat = array.reshape(-1)
    return (flat[start : start + PIECE] for start in range(0, len(flat), PIECE))
