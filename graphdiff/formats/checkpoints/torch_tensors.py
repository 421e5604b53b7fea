"""The values of PyTorch tensors: those of a live model, and those in a file from `torch.save`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints import pickled
from graphdiff.formats.checkpoints.entries import numpy_dtype
from graphdiff.formats.model_file import ModelFile
from graphdiff.graph.model import Node
from graphdiff.graph.tensor_values import PIECE, TensorValues, pieces_of

_PIECES_RESIDENT = 64  # of a mapped file, before its pages are released


class LiveWeights:
    missing: Sequence[str] = ()

    def __init__(self, state_dict: Mapping[str, Any], source: str) -> None:
        self._state_dict, self._source = state_dict, source

    def values_of(self, node: Node) -> TensorValues | None:
        tensor = self._state_dict.get(node.name or "")
        if not pickled.is_dense(tensor) or tuple(tensor.shape) != node.shape:
            return None
        return TensorValues(_dtype_name(tensor), tensor.numel(), lambda: _pieces(tensor, self._source))


class PickledTensor:
    """A tensor in a file from `torch.save`."""

    def __init__(self, tensor: torch.Tensor, name: str, content: pickled.PickleFile, file: ModelFile) -> None:
        self._tensor, self._name, self._content, self._file = tensor, name, content, file
        self.shape = () if tensor.is_nested else tuple(tensor.shape)
        self.dtype = _dtype_name(tensor)

    def values(self) -> TensorValues:
        if self._tensor.is_quantized:  # its scale is a part of its values
            return TensorValues("float32", self._tensor.numel(), lambda: self._pieces(self._tensor.dequantize()))
        tensor = self._dense()
        return TensorValues(self.dtype, tensor.numel(), lambda: self._pieces(tensor))

    def read(self) -> bytearray:
        # glibc reuses torch's aligned blocks badly: with clone(), the peak was 157 MiB for tensors of 16 MiB.
        data = pickled.raw_bytes(self._dense())
        self._content.release_pages()
        return data

    def _dense(self) -> torch.Tensor:
        if not pickled.is_dense(self._tensor):
            cause = f"holds {self._name!r} as a sparse, quantised or meta tensor, not as plain values"
            raise GraphdiffError(cause, self._file.source)
        return self._tensor

    def _pieces(self, tensor: torch.Tensor) -> Iterator[Any]:
        with self._file.opened():  # raises if the file behind the map is another by now
            for number, piece in enumerate(_pieces(tensor, self._file.source), 1):
                yield piece
                if number % _PIECES_RESIDENT == 0 or number * PIECE >= tensor.numel():
                    self._content.release_pages()


def _pieces(tensor: torch.Tensor, source: str) -> Iterator[Any]:
    dtype = numpy_dtype(_dtype_name(tensor), source)
    for piece in pieces_of(tensor.detach().resolve_conj().resolve_neg()):
        # By way of bytes, since torch hands numpy no bfloat16 or float8. The copy also has a stride of one.
        yield torch.empty(len(piece), dtype=piece.dtype).copy_(piece).view(torch.uint8).numpy().view(dtype)


def _dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
