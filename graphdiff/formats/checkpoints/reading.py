"""Read a .safetensors file, an index of shards or a file from `torch.save`, and leave the values in it."""

import math
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

from graphdiff.errors import GraphdiffError, MissingPackageError
from graphdiff.files import read_stream
from graphdiff.formats.checkpoints.entries import Entry, graph_of, numpy_dtype
from graphdiff.formats.checkpoints.kinds import Kind, kind_of_file
from graphdiff.formats.checkpoints.safetensors_file import DTYPES, LENGTH_BYTES, SafetensorsFile
from graphdiff.formats.checkpoints.shards import weight_map
from graphdiff.formats.model_file import ModelFile
from graphdiff.formats.stored_bytes import StoredBytes
from graphdiff.graph.model import Graph
from graphdiff.graph.tensor_values import TensorValues


def read_checkpoint(file: ModelFile) -> Graph:
    entries, missing, left_out = dict[str, Entry](), list[str](), list[str]()
    if _kind_of(file) is Kind.SHARDED:
        entries, missing = _sharded_entries(file)
    else:
        entries, left_out = _entries(file)
    if not entries:
        raise GraphdiffError("holds no tensors", file.source)
    return graph_of(entries, missing, left_out)


def _kind_of(file: ModelFile) -> Kind:
    with file.opened(), file.named_in_errors():
        return kind_of_file(file.path)


def _sharded_entries(index: ModelFile) -> tuple[dict[str, Entry], list[str]]:
    """Return the tensors of all shards, and the names of the shards that are missing."""
    with index.opened() as stream:
        shard_of_key = weight_map(read_stream(stream, index.source), index.source)
    if not index.has_folder:
        raise GraphdiffError("is an index of shards, which must be read from their folder", index.source)
    files = {name: index.beside(name) for name in sorted(set(shard_of_key.values()))}
    shards = {name: _entries(file)[0] for name, file in files.items() if file}
    entries = {key: entry for shard in shards.values() for key, entry in shard.items()}
    for key, name in shard_of_key.items():
        if name in shards and key not in shards[name]:
            raise GraphdiffError(f"places {key!r} in {name!r}, which lacks it", index.source)
        entries[key] = shards[name][key] if name in shards else Entry()
    return entries, [name for name in files if name not in shards]


def _entries(file: ModelFile) -> tuple[dict[str, Entry], list[str]]:
    if _kind_of(file) is not Kind.PICKLE:
        return _safetensors_entries(file), []
    if not find_spec("torch"):
        cause = "reading a file from torch.save needs torch; install it, or save the weights as .safetensors"
        raise MissingPackageError(cause, file.source)
    from graphdiff.formats.checkpoints.torch_tensors import pickled_entries

    return pickled_entries(file)


def _safetensors_entries(file: ModelFile) -> dict[str, Entry]:
    with file.named_in_errors():
        header = SafetensorsFile(file.path)
        header.close()
    with file.opened() as stream:
        offset = LENGTH_BYTES + int.from_bytes(stream.read(LENGTH_BYTES), "little")
    entries = {}
    for key, form in header.forms.items():  # the library has checked that they follow each other with no gap
        dtype, place = DTYPES[form.dtype].name, StoredBytes(file, offset, form.nbytes)
        entries[key] = Entry(form.shape, TensorValues(dtype, math.prod(form.shape), partial(_pieces, place, dtype)))
        offset += form.nbytes
    return entries


def _pieces(place: StoredBytes, dtype: str) -> Iterator[Any]:
    return place.pieces(numpy_dtype(dtype, place.file.source))
