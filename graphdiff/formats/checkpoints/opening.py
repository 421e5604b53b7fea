"""Open a checkpoint of any kind, and list all its tensors. Their values stay in the files."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from graphdiff.errors import GraphdiffError, MissingPackageError
from graphdiff.files import read_stream
from graphdiff.formats.checkpoints.entries import numpy_dtype
from graphdiff.formats.checkpoints.kinds import Kind, kind_of_file
from graphdiff.formats.checkpoints.nesting import Route, dotted, optimiser_state
from graphdiff.formats.checkpoints.safetensors_file import DTYPES, LENGTH_BYTES, read_header
from graphdiff.formats.checkpoints.shards import weight_map
from graphdiff.formats.model_file import ModelFile
from graphdiff.formats.stored_bytes import StoredBytes
from graphdiff.graph.tensor_values import TensorValues
from graphdiff.weights.marks import MARKS, marks_of

if TYPE_CHECKING:
    from graphdiff.formats.checkpoints.pickled import PickleFile


class StoredTensor(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str: ...

    def values(self) -> TensorValues: ...

    def read(self) -> bytearray:
        """Return a copy of its bytes, in row-major order."""


@dataclass
class Checkpoint:
    source: str
    tensors: dict[Route, StoredTensor] = field(default_factory=dict)
    optimiser: set[Route] = field(default_factory=set)  # those of the tensors that are an optimiser's state
    metadata: dict[str, str] = field(default_factory=dict)
    pickle: "PickleFile | None" = None  # if it is one file from torch.save
    missing: dict[str, str] = field(default_factory=dict)  # the keys in shards that are not there, with those shards
    shard_bytes: int = 0  # the most that one of its files holds


def open_checkpoint(file: ModelFile) -> Checkpoint:
    """Return a .safetensors file, an index with its shards, or a file from `torch.save`."""
    checkpoint = _sharded(file) if _kind_of(file) is Kind.SHARDED else _single(file)
    if not checkpoint.tensors and not checkpoint.missing:
        raise GraphdiffError("holds no state dict" if checkpoint.pickle else "holds no tensors", file.source)
    _refuse_placeholders(checkpoint)
    return checkpoint


def shards_of(index: ModelFile) -> dict[str, str]:
    """Return the name of the shard that holds each tensor, or nothing if the file is no index."""
    if _kind_of(index) is not Kind.SHARDED:
        return {}
    with index.opened() as stream:
        return weight_map(read_stream(stream, index.source), index.source)


def _kind_of(file: ModelFile) -> Kind:
    with file.opened(), file.named_in_errors():
        return kind_of_file(file.path)


def _sharded(index: ModelFile) -> Checkpoint:
    shard_of_key = shards_of(index)
    if not index.has_folder:
        raise GraphdiffError("is an index of shards, which must be read from their folder", index.source)
    files = {name: index.beside(name) for name in sorted(set(shard_of_key.values()))}
    shards = {name: _single(file) for name, file in files.items() if file}
    whole = Checkpoint(index.source)
    for shard in shards.values():
        whole.tensors |= {(dotted(route),): tensor for route, tensor in shard.tensors.items()}
        whole.metadata |= shard.metadata
        whole.shard_bytes = max(whole.shard_bytes, shard.shard_bytes)
    for key, name in shard_of_key.items():
        if name not in shards:
            whole.missing[key] = name
        elif (key,) in shards[name].tensors:
            whole.tensors[key,] = shards[name].tensors[key,]
        else:
            raise GraphdiffError(f"places {key!r} in {name!r}, which lacks it", index.source)
    return whole


def _single(file: ModelFile) -> Checkpoint:
    return _pickled(file) if _kind_of(file) is Kind.PICKLE else _safetensors(file)


def _pickled(file: ModelFile) -> Checkpoint:
    if not find_spec("torch"):
        cause = "reading a file from torch.save needs torch; install it, or save the weights as .safetensors"
        raise MissingPackageError(cause, file.source)
    from graphdiff.formats.checkpoints.pickled import PickleFile, is_dense
    from graphdiff.formats.checkpoints.torch_tensors import PickledTensor

    with file.named_in_errors():
        pickle = PickleFile(file.path)
    metadata = {"format": "pt"}  # transformers asks this of a .safetensors file
    if marks := marks_of(pickle.content):
        metadata[MARKS] = marks
    return Checkpoint(
        file.source,
        {route: PickledTensor(tensor, dotted(route), pickle, file) for route, tensor in pickle.tensors.items()},
        optimiser_state(pickle.content, pickle.tensors),
        metadata,
        pickle,
        shard_bytes=sum(tensor.nbytes for tensor in pickle.tensors.values() if is_dense(tensor)),
    )


class _PlainTensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    place: StoredBytes

    def values(self) -> TensorValues:
        return TensorValues(self.dtype, math.prod(self.shape), self._pieces)

    def read(self) -> bytearray:
        data = bytearray(self.place.length)
        with self.place.file.opened() as stream:
            stream.seek(self.place.offset)
            stream.readinto(data)  # type: ignore[attr-defined]
        return data

    def _pieces(self) -> Iterator[Any]:
        return self.place.pieces(numpy_dtype(self.dtype, self.place.file.source))


def _safetensors(file: ModelFile) -> Checkpoint:
    with file.named_in_errors():
        forms, metadata = read_header(file.path)
    with file.opened() as stream:
        offset = LENGTH_BYTES + int.from_bytes(stream.read(LENGTH_BYTES), "little")
    checkpoint = Checkpoint(file.source, metadata=metadata)
    for key, form in forms.items():  # the library has checked that they follow each other with no gap
        place = StoredBytes(file, offset + checkpoint.shard_bytes, form.nbytes)
        checkpoint.tensors[key,] = _PlainTensor(form.shape, DTYPES[form.dtype].name, place)
        checkpoint.shard_bytes += form.nbytes
    return checkpoint


def _refuse_placeholders(checkpoint: Checkpoint) -> None:
    """Raise for a state that was saved while its weights were spread over several processes.

    Their places are then held by empty vectors. Other empty tensors occur, such as an observer's statistics.
    """
    empty = [route for route, tensor in checkpoint.tensors.items() if tensor.shape == (0,)]
    content = checkpoint.pickle.content if checkpoint.pickle else None
    lists_shapes = isinstance(content, dict) and "param_shapes" in content  # as DeepSpeed does
    for route in empty:
        if lists_shapes or len(empty) == len(checkpoint.tensors) or dotted(route).endswith("weight"):
            cause = f"holds no values for {dotted(route)!r}, as under DeepSpeed's ZeRO stage 3"
            raise GraphdiffError(f"{cause}; gather the weights with its zero_to_fp32.py", checkpoint.source)
