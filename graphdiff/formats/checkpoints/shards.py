"""Read the index of a sharded checkpoint, and write shards so that an older set stays whole until the new one is."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import msgspec

from graphdiff.errors import GraphdiffError
from graphdiff.files import NewFile, read_bytes
from graphdiff.formats.checkpoints.kinds import INDEX_SUFFIX, SAFETENSORS_SUFFIX, Kind, kind_of_output
from graphdiff.formats.checkpoints.safetensors_file import StoredForm, write_safetensors
from graphdiff.formats.model_file import leaves_folder


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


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


def checked_output(output: str, inputs: Collection[str], force: bool) -> str:
    """Return the file or the index that `output` names. Raise GraphdiffError if it must not be written."""
    path = output
    if kind_of_output(output) is Kind.SHARDED:
        path = output if output.endswith(INDEX_SUFFIX) else os.path.join(output, "model" + INDEX_SUFFIX)
    target = os.path.realpath(path)  # this also sees through `missing/..`, as writing does
    if os.path.exists(target):
        if any(os.path.samefile(target, file) for file in inputs):
            raise GraphdiffError("belongs to the checkpoint that is being read; write to another path", path)
        if not os.path.isfile(target):
            raise GraphdiffError("is not a regular file, as a checkpoint must be", path)
        if not force:
            raise GraphdiffError("exists already; write to another path, or replace it with --force", path)
    single = path.removesuffix(INDEX_SUFFIX) + SAFETENSORS_SUFFIX
    if path.endswith(INDEX_SUFFIX) and os.path.lexists(single):
        raise GraphdiffError("would be loaded in place of the new shards; write them to another folder", single)
    return path


def write_shards(
    index: str,
    forms: Mapping[str, StoredForm],
    metadata: Mapping[str, str],
    bytes_of: Callable[[str], bytearray],
    *,
    shard_bytes: int,
    inputs: Collection[str],
    force: bool,
) -> list[str]:
    """Write shards and their index, and return their paths. Those of a replaced index are removed."""
    folder, index_name = os.path.split(index)
    stem = index_name.removesuffix(INDEX_SUFFIX)
    groups = _grouped(forms, shard_bytes)
    shards = dict(zip(_unused_names(folder, stem, len(groups)), groups, strict=True))
    content = {
        "metadata": {"total_size": sum(form.nbytes for form in forms.values())},
        "weight_map": {key: name for name, group in shards.items() for key in group},
    }
    older = _older_shards(index, stem, inputs)
    with contextlib.ExitStack() as stack:
        files = {}
        for name, group in shards.items():
            path = os.path.join(folder, name)
            files[path] = stack.enter_context(NewFile(path))
            write_safetensors(files[path].file, group, metadata, bytes_of)
            files[path].flush()
        new_index = stack.enter_context(NewFile(index))
        new_index.file.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        new_index.flush()
        _publish(files, new_index, force)
    for path in older:
        with contextlib.suppress(OSError):  # the new checkpoint is whole either way
            os.remove(path)
    return [os.path.join(folder, name) for name in (*shards, index_name)]


def _publish(shards: Mapping[str, NewFile], index: NewFile, force: bool) -> None:
    """Publish the index last: that one step switches from the older shards to the new ones."""
    published = []
    try:
        for path, shard in shards.items():
            shard.publish(replaces=False)
            published.append(path)
        index.publish(replaces=force)
    except (OSError, GraphdiffError):
        for path in published:
            os.remove(path)
        raise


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
    """Return the shards that an existing index lists, that are named after it, and that nothing else needs."""
    own = Path(index)
    others = [other for other in own.parent.glob("*.index.json") if other.name != own.name]
    needed = [*inputs, *(str(shard) for other in others for shard in _listed_shards(other))]
    kept = set(map(os.path.realpath, needed))
    pattern = re.compile(rf"{re.escape(stem)}(-v\d+)?-\d+-of-\d+\.safetensors")
    named = [path for path in _listed_shards(own) if path.parent == own.parent and pattern.fullmatch(path.name)]
    return [str(path) for path in named if os.path.isfile(path) and os.path.realpath(path) not in kept]


def _listed_shards(index: Path) -> set[Path]:
    try:
        return {index.parent / name for name in weight_map(read_bytes(str(index)), str(index)).values()}
    except GraphdiffError:
        return set()
