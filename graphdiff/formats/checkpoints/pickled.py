"""Read and write the files of `torch.save` without holding their tensors in memory."""

import ctypes
import mmap
import os
import pickle
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, TypeGuard, cast

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.files import NewFile, read_head
from graphdiff.formats.checkpoints import unpickling
from graphdiff.formats.checkpoints.foreign import Foreign, is_array
from graphdiff.formats.checkpoints.kinds import ZIP_START
from graphdiff.formats.checkpoints.nesting import Route, at, entries, tensors_in

_LARGEST_EXPANDED = 1 << 28  # bytes; an expanded mask may be larger than its file, but weights never are


class PickleFile:
    """The content of a file from `torch.save`. It is mapped, unless it has the format from before torch 1.6."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.content, record_sizes = _load(path)
        self.tensors, self.other_arrays = _with_arrays_of_weights(self.content, tensors_in(self.content, path))
        tensors = [value for value in self.tensors.values() if is_dense(value)]
        if any(tensor.nbytes > max(os.path.getsize(path), _LARGEST_EXPANDED) for tensor in tensors):
            raise GraphdiffError("is damaged: it declares a tensor that is larger than the file", path)
        # A storage that the pickle made by itself can be resized, and one from the map cannot.
        storages = [tensor.untyped_storage() for tensor in tensors] if record_sizes else []
        self._mapped = [storage for storage in storages if storage.nbytes() and not storage.resizable()]
        # torch does not check this when it maps a file, and would read on into the next record.
        if any(storage.nbytes() not in record_sizes for storage in self._mapped):
            raise GraphdiffError("is damaged: a tensor's size is not that of its data", path)
        self._start = min((storage.data_ptr() for storage in self._mapped), default=0)
        self._end = max((storage.data_ptr() + storage.nbytes() for storage in self._mapped), default=0)

    def release_pages(self) -> None:
        """Take what was read out of resident memory. The system reads it from the file again when it is needed."""
        if self._mapped and sys.platform != "win32":
            start = self._start - self._start % mmap.PAGESIZE
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(self._end - start), mmap.MADV_DONTNEED)


def _load(path: str) -> tuple[Any, set[int]]:
    """Return a file's content, and the sizes of its records if it was mapped."""
    try:
        record_sizes = _mappable_record_sizes(path)
        with warnings.catch_warnings(action="ignore"):
            return _unpickled(path, is_mapped=bool(record_sizes)), record_sizes
    except GraphdiffError as error:
        raise GraphdiffError(error.cause, path) from None
    except Exception as error:  # a damaged pickle can raise anything
        reason = _first_sentence(str(error)) or type(error).__name__
        raise GraphdiffError(f"is truncated, damaged or not from torch.save ({reason})", path) from None


def _unpickled(path: str, is_mapped: bool) -> Any:
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=is_mapped)
    except pickle.UnpicklingError:
        # The first try must stay: it refuses TorchScript and tar files, which torch would open by other means.
        return torch.load(path, "cpu", unpickling, weights_only=False, mmap=is_mapped)


def _with_arrays_of_weights(content: Any, found: Mapping[Route, Any]) -> tuple[dict[Route, Any], list[Route]]:
    """Return the tensors, with NumPy's arrays if they fill a dict or a list, and the routes of the other arrays."""
    homes = {route[:-1] for route, value in found.items() if is_array(value)}
    filled = {home for home in homes if all((*home, key) in found for key, _ in entries(at(content, home)))}
    tensors, others = {}, []
    for route, value in found.items():
        if not is_array(value):
            tensors[route] = value
        elif route[:-1] in filled and (tensor := _tensor_of_array(value)) is not None:
            tensors[route] = tensor
        else:
            others.append(route)
    return tensors, others


def _tensor_of_array(array: Foreign) -> torch.Tensor | None:
    """Return the values of a pickled NumPy array, or None if they are no plain numbers."""
    import numpy as np

    try:
        if array.state is None:  # as protocol 5 has it
            data, kind, shape, order = array.arguments
        else:
            _, shape, kind, is_fortran, data = array.state
            order = "F" if is_fortran else "C"
        values = np.frombuffer(data, kind.state[1] + kind.arguments[0]).reshape(shape, order=order)
        return torch.tensor(values.astype(values.dtype.newbyteorder("=")), device="cpu")
    except (TypeError, ValueError, AttributeError, LookupError):
        return None


def _mappable_record_sizes(path: str) -> set[int]:
    if read_head(path, len(ZIP_START)) != ZIP_START:
        return set()
    with zipfile.ZipFile(path) as archive:
        records = {record.filename.partition("/")[2]: record for record in archive.infolist()}
        if "constants.pkl" in records:
            raise GraphdiffError("is a TorchScript program; save its state_dict() with torch.save", path)
        # Mapping would take compressed bytes for values, and unpacking them could fill the memory.
        if any(record.compress_type != zipfile.ZIP_STORED for record in archive.infolist()):
            raise GraphdiffError("is a compressed archive, which torch.save never writes; unpack it first", path)
        if any(record.header_offset + record.file_size > os.path.getsize(path) for record in archive.infolist()):
            raise GraphdiffError("is damaged: a record reaches past the end of the file", path)
        byte_order = "little"
        if "byteorder" in records:
            del records["byteorder"].CRC  # torch can be told to write no sums, and zipfile would check this one
            byte_order = archive.open(records["byteorder"]).read(8).decode()
    # torch swaps bytes in place, which releasing the pages would undo.
    return {record.file_size for record in records.values()} if byte_order == sys.byteorder else set()


def _first_sentence(text: str) -> str:
    return " ".join(text.split()).partition(". ")[0][:200]


def is_dense(value: object) -> TypeGuard[torch.Tensor]:
    """Return True for an ordinary tensor that has values."""
    if not isinstance(value, torch.Tensor) or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout is torch.strided and not (value.is_meta or value.is_quantized or value.is_nested)


def tensor_over(buffer: Any, shape: tuple[int, ...], dtype: torch.dtype, offset: int = 0) -> torch.Tensor:
    """Return a tensor whose memory is a part of `buffer`."""
    if not (count := torch.Size(shape).numel()):  # frombuffer refuses to make an empty one
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(buffer, dtype=dtype, count=count, offset=offset).view(shape)


def raw_bytes(tensor: torch.Tensor) -> bytearray:
    """Return a copy of a tensor's values in row-major order. Going through numpy would fail for bfloat16."""
    data = bytearray(tensor.nbytes)
    tensor_over(data, tuple(tensor.shape), tensor.dtype).copy_(tensor.detach())
    return data


def write_pickle(
    new: NewFile,
    forms: Mapping[Route, tuple[tuple[int, ...], torch.dtype]],
    bytes_of: Callable[[Route], bytearray],
    wrap: Callable[[dict[Route, torch.Tensor]], Any],
    source: PickleFile | None,
) -> None:
    """Save `wrap(tensors)`, which may also hold tensors of `source`.

    `torch.save` wants all tensors at once. So they go to a temporary file first, and it gets them as a map of that.
    """
    with tempfile.TemporaryFile(dir=new.folder) as spool:
        starts = {}
        for key in forms:
            starts[key] = spool.tell()
            spool.write(bytes_of(key))
            spool.write(bytes(64 - spool.tell() % 64))  # aligns the next tensor
        spool.write(b"\0")  # an empty file cannot be mapped
        spool.flush()
        # The map is never closed by hand, since a traceback may still hold its tensors.
        mapped = mmap.mmap(spool.fileno(), 0)
        content = wrap({key: tensor_over(mapped, *form, starts[key]) for key, form in forms.items()})
        writer = _ReleasingWriter(new.file, mapped, source)
        try:
            torch.save(content, cast(BinaryIO, writer), unpickling)
        finally:
            if writer.failure:
                raise writer.failure


class _ReleasingWriter:
    """A file that takes the mapped tensors out of resident memory after each write."""

    def __init__(self, file: BinaryIO, mapped: mmap.mmap, source: PickleFile | None) -> None:
        self._file, self._mapped, self._source = file, mapped, source
        self.failure: BaseException | None = None  # torch replaces it, even a full disk, with an error of its own

    def write(self, data: bytes) -> int:
        try:
            count = self._file.write(data)
            if sys.platform != "win32":
                self._mapped.madvise(mmap.MADV_DONTNEED)
            if self._source:
                self._source.release_pages()
        except BaseException as error:
            self.failure = self.failure or error
            raise
        return count

    def flush(self) -> None:
        self._file.flush()
