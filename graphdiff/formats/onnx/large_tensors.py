"""Remember where the values of a large tensor are, so that they need not stay in memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from onnx import TensorProto, helper, numpy_helper

from graphdiff.formats.model_file import ModelFile
from graphdiff.formats.onnx.external_data import is_packed
from graphdiff.formats.stored_bytes import StoredBytes
from graphdiff.graph.tensor_values import pieces_of

_START_BYTES = 64
_MOST_TRIES = 8


class LargeTensor(NamedTuple):
    dtype: int
    size: int
    place: StoredBytes | None
    values: Any = None  # if the file does not have them as plain bytes

    def whole(self) -> Any:
        if not self.place:
            return self.values.reshape(-1)
        return numpy_helper.to_array(TensorProto(dims=[self.size], data_type=self.dtype, raw_data=self.place.read()))

    def pieces(self) -> Iterator[Any]:
        if self.place and not is_packed(self.dtype):
            return self.place.pieces(helper.tensor_dtype_to_np_dtype(self.dtype).newbyteorder("<"))
        return pieces_of(self.whole())


class Locator:
    """Finds values in the bytes of their file, since protobuf does not tell where it read them."""

    def __init__(self, file: ModelFile, data: bytes) -> None:
        self._file, self._data, self._cursor = file, data, 0

    def large_tensor(self, tensor: TensorProto, values: Any) -> LargeTensor:
        is_plain = not is_packed(tensor.data_type) and values.dtype.kind not in "OSU"
        raw = memoryview(values.reshape(-1).view("u1") if is_plain else tensor.raw_data)
        is_listed = tensor.int32_data or tensor.int64_data or tensor.uint64_data  # in a varying number of bytes each
        place = self._place_of(raw) if raw.nbytes and not is_listed else None
        return LargeTensor(tensor.data_type, values.size, place, None if place else values)

    def _place_of(self, raw: memoryview) -> StoredBytes | None:
        # With the length that stands before them, even values that are all zero are found at the first try.
        length = _varint(raw.nbytes)
        start = length + raw[:_START_BYTES].tobytes()
        for at in (self._cursor, 0):  # tensors mostly come in the file's order
            for _ in range(_MOST_TRIES):
                if (at := self._data.find(start, at)) < 0:
                    break
                at += len(length)
                if self._data.startswith(raw, at):
                    self._cursor = at + raw.nbytes
                    return StoredBytes(self._file, at, raw.nbytes)
        return None


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length(), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
