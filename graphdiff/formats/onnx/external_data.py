"""Find the tensors that an ONNX file keeps in other files, and refuse any place that it may not name."""

import math
import os
import posixpath
from collections import Counter

from onnx import TensorProto, helper

from graphdiff.errors import GraphdiffError
from graphdiff.files import LFS_POINTER
from graphdiff.formats.model_file import ModelFile, leaves_folder
from graphdiff.formats.onnx.tensors import dtype_name, is_known_dtype
from graphdiff.formats.stored_bytes import StoredBytes

_MOST_REUSE = 8  # tensors may share bytes, but a small file must not stand for gigabytes
_FREE_BYTES = 1 << 26
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4e2m1": 4, "int2": 2, "uint2": 2, "float6e2m3": 6, "float6e3m2": 6}


class ExternalData:
    def __init__(self, model: ModelFile) -> None:
        self._model = model
        self.files: dict[str, ModelFile] = {}  # by the name that the model gives
        self.missing: list[str] = []
        self._sizes: dict[str, int | None] = {}
        self._claimed = Counter[str]()

    def bytes_of(self, tensor: TensorProto) -> StoredBytes | None:
        """Return where a tensor's values are, or None if they cannot be had."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name, source = entries.get("location", ""), self._model.source
        if not isinstance(name, str) or leaves_folder(name):  # protobuf gives bytes for text that is not UTF-8
            raise GraphdiffError(f"names external data outside its folder: {name[:200]!r}", source)
        name = posixpath.normpath(name)
        if (size := self._size_of(name)) is None or (length := _length_of(tensor)) is None:
            return None
        offset, declared = entries.get("offset") or "0", entries.get("length") or "0"
        if not all(text.isascii() and text.isdigit() and len(text) < 20 for text in (offset, declared)):
            raise GraphdiffError(f"is damaged: the place of {tensor.name!r} in {name!r} is not a number", source)
        if int(offset) + max(length, int(declared)) > size:
            raise GraphdiffError(f"places {tensor.name!r} past the end of {name!r}, which may be cut short", source)
        if 0 < int(declared) < length:
            raise GraphdiffError(f"is damaged: {tensor.name!r} has fewer bytes in {name!r} than values", source)
        self._claimed[name] += length
        if self._claimed[name] > _MOST_REUSE * size + _FREE_BYTES:
            raise GraphdiffError(f"is damaged: its tensors take many times the bytes that {name!r} has", source)
        return StoredBytes(self.files[name], int(offset), length)

    def _size_of(self, name: str) -> int | None:
        if name not in self._sizes:
            self._sizes[name] = None
            if file := self._model.beside(name):
                with file.opened() as stream:
                    if stream.read(len(LFS_POINTER)) != LFS_POINTER:  # a pointer was never pulled
                        self.files[name], self._sizes[name] = file, stream.seek(0, os.SEEK_END)
            if name not in self.files and self._model.has_folder:
                self.missing.append(name)
        return self._sizes[name]


def is_packed(dtype: int) -> bool:
    return dtype_name(dtype) in _PACKED_BITS


def _length_of(tensor: TensorProto) -> int | None:
    """Return the bytes that a tensor's values take, or None if its type or shape does not tell."""
    dtype = tensor.data_type
    if not is_known_dtype(dtype) or dtype in (TensorProto.UNDEFINED, TensorProto.STRING):
        return None
    if len(tensor.dims) > 64 or min(tensor.dims, default=0) < 0:
        return None
    bits = _PACKED_BITS.get(dtype_name(dtype)) or 8 * helper.tensor_dtype_to_np_dtype(dtype).itemsize
    return -(-math.prod(tensor.dims) * bits // 8)
