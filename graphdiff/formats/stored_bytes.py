"""Read values from a stretch of a file."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from graphdiff.formats.model_file import ModelFile
from graphdiff.graph.tensor_values import PIECE


class StoredBytes(NamedTuple):
    file: ModelFile
    offset: int
    length: int

    def read(self) -> bytes:
        with self.file.opened() as stream:
            stream.seek(self.offset)
            return stream.read(self.length)

    def pieces(self, dtype: Any) -> Iterator[Any]:
        """Yield the values as arrays of a numpy dtype."""
        import numpy as np

        with self.file.opened() as stream:
            stream.seek(self.offset)
            for start in range(0, self.length, step := PIECE * dtype.itemsize):
                yield np.frombuffer(stream.read(min(step, self.length - start)), dtype)
