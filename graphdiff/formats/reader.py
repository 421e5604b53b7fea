"""What a file format must offer."""

from typing import BinaryIO, Protocol

from graphdiff.formats.model_file import ModelFile
from graphdiff.graph.model import Graph

HEAD_BYTES = 1 << 16


class Reader(Protocol):
    def accepts(self, head: bytes, name: str) -> bool:
        """Return True if this reader should read a file that starts so, or refuse it with a reason."""

    def is_model(self, head: bytes) -> bool:
        """Return True if `graphdiff check` should take such a file for a model, although nobody named it."""

    def read(self, file: BinaryIO, source: str) -> Graph:
        """Return the graph, whose `shows` declares what this format can tell."""


class WeightsReader(Protocol):
    """Reads a format with weights. Repositories keep such files as test data too, so only named ones are gated."""

    def accepts(self, head: bytes, name: str) -> bool:
        """Return True if this reader should read a file that starts so, or refuse it with a reason."""

    def read(self, file: ModelFile) -> Graph:
        """Return the graph, whose `weights` open the file again when their values are asked for."""
