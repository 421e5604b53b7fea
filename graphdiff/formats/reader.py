"""What a file format must offer."""

from typing import BinaryIO, Protocol

from graphdiff.graph.model import Graph

HEAD_BYTES = 1 << 16


class Reader(Protocol):
    def accepts(self, head: bytes, name: str) -> bool:
        """Return True if this reader should read a file that starts so, or refuse it with a reason."""

    def is_model(self, head: bytes) -> bool:
        """Return True if `graphdiff check` should take such a file for a model, although nobody named it."""

    def read(self, file: BinaryIO, source: str) -> Graph:
        """Return the graph, whose `shows` declares what this format can tell."""
