"""Read and write checkpoints a tensor at a time, under the keys that a model has."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Collection, Mapping, Set
from typing import Any, NamedTuple, Self

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.files import replacing
from graphdiff.formats.checkpoints import pickled
from graphdiff.formats.checkpoints.kinds import Kind, kind_of_file, kind_of_output, main_file
from graphdiff.formats.checkpoints.prefixes import USUAL_NAMES, fit_keys
from graphdiff.formats.checkpoints.safetensors_file import DTYPES, SafetensorsFile, StoredForm, write_safetensors
from graphdiff.formats.checkpoints.shards import index_of_output, shard_of_each_key, write_shards

_DTYPE_OF_CODE = {code: getattr(torch, dtype.name) for code, dtype in DTYPES.items() if hasattr(torch, dtype.name)}
_CODE_OF_DTYPE = {dtype: code for code, dtype in _DTYPE_OF_CODE.items()}


class TensorForm(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def nbytes(self) -> int:
        return torch.Size(self.shape).numel() * self.dtype.itemsize


class _SafetensorsPart:
    def __init__(self, path: str) -> None:
        self.file = SafetensorsFile(path, "pt")
        self.metadata = self.file.metadata
        self.forms: dict[str, TensorForm] = {}
        for key, (shape, code) in self.file.forms.items():
            if code not in _DTYPE_OF_CODE:
                raise GraphdiffError(f"holds {key!r} as {code}, which needs a newer torch", path)
            self.forms[key] = TensorForm(shape, _DTYPE_OF_CODE[code])

    def tensor(self, key: str) -> torch.Tensor:
        tensor: torch.Tensor = self.file.tensor(key)
        return tensor


class _PicklePart:
    """The state dict in a file from `torch.save`: of all its dicts, the one that fits the model best."""

    def __init__(self, path: str, expected: Set[str]) -> None:
        self.file = pickled.PickleFile(path)
        self.metadata = {"format": "pt"}  # transformers asks this of a .safetensors file
        found = self.file.state_dicts()

        def rank(route: pickled.Route) -> tuple[int, bool, int]:
            return fit_keys(found[route], expected).matches, not USUAL_NAMES.isdisjoint(route), len(found[route])

        self.route = max(found, key=rank)
        self.forms = {key: TensorForm(tuple(value.shape), value.dtype) for key, value in found[self.route].items()}
        for key, value in self.state_dict.items():
            if isinstance(value, torch.Tensor) and not pickled.is_dense(value):
                raise GraphdiffError(f"holds {key!r} as a sparse, quantised or meta tensor, not as plain values", path)

    @property
    def state_dict(self) -> Any:
        return functools.reduce(lambda held, key: held[key], self.route, self.file.content)

    def tensor(self, key: str) -> torch.Tensor:
        return self.file.copy_of(self.state_dict[key])

    def entries_beside(self, used: Set[str]) -> list[str]:
        """Return the names of the wrapper's other entries, and of the state dict's that are not `used`."""
        names, held = [], self.file.content
        for depth, step in enumerate(self.route):
            others = (key for key, _ in pickled.entries(held) if key != step)
            names += [".".join(map(str, (*self.route[:depth], key))) for key in others]
            held = held[step]
        return names + [str(key) for key in held if key not in used]


class Checkpoint:
    """An open checkpoint.

    `forms` has its tensors under the model's keys. `left_as_is` names all else that it holds, such as an optimiser's
    state or the tensors outside an added prefix. Only an output in the format of `torch.save` carries those over.
    """

    def __init__(self, path: str, expected: Set[str]) -> None:
        with contextlib.ExitStack() as opened:

            def open_part(file: str) -> _SafetensorsPart | _PicklePart:
                part = _PicklePart(file, expected) if kind_of_file(file) is Kind.PICKLE else _SafetensorsPart(file)
                opened.callback(part.file.close)
                return part

            main = main_file(path)
            shards = shard_of_each_key(main) if kind_of_file(main) is Kind.SHARDED else None
            files = [main] if shards is None else sorted(set(shards.values()))
            parts = {file: open_part(file) for file in files}
            self._part_of = {key: part for part in parts.values() for key in part.forms}
            for key, file in (shards or {}).items():
                if key not in parts[file].forms:
                    raise GraphdiffError(f"lacks {key!r}, which {os.path.basename(main)} places in it", file)
                self._part_of[key] = parts[file]
            if not self._part_of:
                raise GraphdiffError("holds no tensors", main)
            self._opened = opened.pop_all()

        self._files = {main, *files}
        self._metadata = {name: text for part in parts.values() for name, text in part.metadata.items()}
        self._shard_bytes = max(sum(form.nbytes for form in part.forms.values()) for part in parts.values())
        self._wrapper = whole if isinstance(whole := parts.get(main), _PicklePart) else None
        self._prefix, self._stored_keys, _ = fit_keys(self._part_of, expected)
        used = set(self._stored_keys.values())
        self.forms: Mapping[str, TensorForm] = {
            key: self._part_of[stored].forms[stored] for key, stored in self._stored_keys.items()
        }
        self.left_as_is = tuple(
            self._wrapper.entries_beside(used) if self._wrapper else (key for key in self._part_of if key not in used)
        )

    def tensor(self, key: str) -> torch.Tensor:
        """Read a tensor. It is the caller's own: changing it changes nothing here."""
        stored = self._stored_keys[key]
        return self._part_of[stored].tensor(stored)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def _write_pickle(self, path: str, forms: Mapping[str, TensorForm], bytes_of: Callable[[str], bytearray]) -> None:
        """Write other tensors in the place of `forms`, with the same prefix and wrapper."""
        keys = {self._prefix + key: key for key in forms}
        carried = () if self._wrapper else self.left_as_is
        stored_forms = {stored: forms[key] for stored, key in keys.items()}
        stored_forms |= {stored: self._part_of[stored].forms[stored] for stored in carried}

        def stored_bytes(stored: str) -> bytearray:
            return bytes_of(keys[stored]) if stored in keys else pickled.raw_bytes(self._part_of[stored].tensor(stored))

        with replacing(path) as file:
            source = self._wrapper.file if self._wrapper else None
            pickled.write_pickle(file, stored_forms, stored_bytes, self._wrapped, source)

    def _wrapped(self, tensors: dict[str, torch.Tensor]) -> Any:
        if not self._wrapper:
            return tensors
        state_dict = copy.copy(self._wrapper.state_dict)  # keeps the modules' versions, which are an attribute
        for stored in self._stored_keys.values():
            del state_dict[stored]
        state_dict.update(tensors)
        return pickled.replaced(self._wrapper.file.content, self._wrapper.route, state_dict)


def open_checkpoint(path: str, expected: Collection[str]) -> Checkpoint:
    """Open a file, an index of shards or a model's folder. `expected` are the keys of the model's state dict."""
    return Checkpoint(path, frozenset(expected))


def write_checkpoint(
    path: str, like: Checkpoint, forms: Mapping[str, TensorForm], tensor_of: Callable[[str], torch.Tensor]
) -> list[str]:
    """Write the kind of checkpoint that `path` names, whole or not at all, and return the paths of its files.

    `tensor_of` is called once for each key, in the order of `forms`, and its result is cast to the form's dtype.
    """
    kind = kind_of_output(path)
    target = index_of_output(path) if kind is Kind.SHARDED else path
    _check_target(target, like._files)

    def bytes_of(key: str) -> bytearray:
        tensor, form = tensor_of(key), forms[key]
        if tuple(tensor.shape) != tuple(form.shape):
            raise GraphdiffError(f"{key!r} came out with shape {tuple(tensor.shape)}, not {tuple(form.shape)}", path)
        return pickled.raw_bytes(tensor.to(form.dtype))

    if kind is Kind.PICKLE:
        like._write_pickle(path, forms, bytes_of)
        return [path]
    stored = {key: _stored_form(key, form, path) for key, form in forms.items()}
    if kind is Kind.SHARDED:
        return write_shards(target, stored, like._metadata, bytes_of, shard_bytes=like._shard_bytes, inputs=like._files)
    with replacing(path) as file:
        write_safetensors(file, stored, like._metadata, bytes_of)
    return [path]


def _check_target(path: str, inputs: Collection[str]) -> None:
    target = os.path.realpath(path)  # this also sees through `missing/..`, as writing does
    if not os.path.exists(target):
        return
    if any(os.path.exists(file) and os.path.samefile(target, file) for file in inputs):
        raise GraphdiffError("belongs to the checkpoint that is being read; write to another path", path)
    if not os.path.isfile(target):
        raise GraphdiffError("is not a regular file, as a checkpoint must be", path)


def _stored_form(key: str, form: TensorForm, path: str) -> StoredForm:
    if form.dtype not in _CODE_OF_DTYPE:
        raise GraphdiffError(f"cannot hold {key!r}, which is {form.dtype}; write a .pt file", path)
    return StoredForm(tuple(form.shape), _CODE_OF_DTYPE[form.dtype])
