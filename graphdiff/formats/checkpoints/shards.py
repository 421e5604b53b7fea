"""Read the index of a sharded checkpoint, and write shards so that an older set stays whole until the new one is."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import msgspec

from graphdiff.errors import GraphdiffError
from graphdiff.files import created, read_bytes, scratch_folder
from graphdiff.formats.checkpoints.kinds import INDEX_SUFFIX, SAFETENSORS_SUFFIX
from graphdiff.formats.checkpoints.safetensors_file import StoredForm, write_safetensors
from graphdiff.formats.model_file import leaves_folder


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def shard_of_each_key(index: str) -> dict[str, str]:
    """Return the path of the shard that holds each tensor. Every one of them exists."""
    names = weight_map(read_bytes(index), index)
    paths = {name: os.path.join(os.path.dirname(index), name) for name in names.values()}
    for name, path in paths.items():
        if not os.path.isfile(path):
            raise GraphdiffError(f"names a shard that is missing: {name!r}", index)
    return {key: paths[name] for key, name in names.items()}


def weight_map(data: bytes, source: str) -> dict[str, str]:
    """Return the name of the shard that holds each tensor."""
    names = _decoded(data, source)
    if outside := next(filter(leaves_folder, dict.fromkeys(names.values())), None):
        raise GraphdiffError(f"names a shard outside its folder: {outside!r}", source)
    return names


def _decoded(data: bytes, source: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(data, type=_Index).weight_map
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GraphdiffError(f"is not an index of shards ({error})", source) from None


def index_of_output(path: str) -> str:
    return path if path.endswith(INDEX_SUFFIX) else os.path.join(path, "model" + INDEX_SUFFIX)


def write_shards(
    index: str,
    forms: Mapping[str, StoredForm],
    metadata: Mapping[str, str],
    bytes_of: Callable[[str], bytearray],
    *,
    shard_bytes: int,
    inputs: Collection[str],
) -> list[str]:
    """Write shards and their index, and return their paths. Older shards are removed, unless they are `inputs`."""
    folder, index_name = os.path.split(index)
    stem = index_name.removesuffix(INDEX_SUFFIX)
    if os.path.lexists(single := os.path.join(folder, stem + SAFETENSORS_SUFFIX)):
        raise GraphdiffError("would be loaded in place of the new shards; write them to another folder", single)
    groups = _grouped(forms, shard_bytes)
    shards = dict(zip(_unused_names(folder, stem, len(groups)), groups, strict=True))
    content = {
        "metadata": {"total_size": sum(form.nbytes for form in forms.values())},
        "weight_map": {key: name for name, group in shards.items() for key in group},
    }
    older = _older_shards(index, stem, inputs)
    target = Path(folder).resolve()
    is_new = not target.exists()
    with scratch_folder(str(target.parent if is_new else target), index) as scratch:
        staged = scratch / "partial"
        staged.mkdir()
        for name, group in shards.items():
            with created(staged / name) as file:
                write_safetensors(file, group, metadata, bytes_of)
        with created(staged / index_name) as file:
            file.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        if is_new:
            staged.rename(target)
        else:
            _move_in(staged, target, shards, index_name)
    for path in older:
        with contextlib.suppress(OSError):  # the new checkpoint is whole either way
            os.remove(path)
    return [os.path.join(folder, name) for name in (*shards, index_name)]


def _move_in(staged: Path, target: Path, shards: Collection[str], index_name: str) -> None:
    """Move the index last: that one step switches from the older shards to the new ones."""
    try:
        for name in (*shards, index_name):
            os.replace(staged / name, target / name)
    finally:
        if (staged / index_name).exists():
            for name in shards:
                (target / name).unlink(missing_ok=True)


def _grouped(forms: Mapping[str, StoredForm], shard_bytes: int) -> list[dict[str, StoredForm]]:
    """Fill shards in order. A tensor that is too large for any gets its own."""
    groups: list[dict[str, StoredForm]] = [{}]
    filled = 0
    for key, form in forms.items():
        if groups[-1] and filled + form.nbytes > shard_bytes:
            groups.append({})
            filled = 0
        groups[-1][key] = form
        filled += form.nbytes
    return groups


def _unused_names(folder: str, stem: str, count: int) -> list[str]:
    """Return the usual names of shards, or others if one is taken: several files cannot be replaced in one step."""
    stems = (f"{stem}-v{version}" if version > 1 else stem for version in itertools.count(1))
    choices = ([f"{stem}-{n + 1:05}-of-{count:05}{SAFETENSORS_SUFFIX}" for n in range(count)] for stem in stems)
    return next(names for names in choices if not any(os.path.lexists(os.path.join(folder, name)) for name in names))


def _older_shards(index: str, stem: str, inputs: Collection[str]) -> list[str]:
    """Return the shards that an existing index lists and that are named after it."""
    try:
        names = set(_decoded(read_bytes(index), index).values())
    except GraphdiffError:
        return []
    pattern = re.compile(rf"{re.escape(stem)}(-v\d+)?-\d+-of-\d+\.safetensors")
    paths = (os.path.join(os.path.dirname(index), name) for name in names if pattern.fullmatch(name))
    kept = set(map(os.path.realpath, inputs))
    return [path for path in paths if os.path.isfile(path) and os.path.realpath(path) not in kept]
