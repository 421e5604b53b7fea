"""Tell a checkpoint's kind: by its first bytes for reading, and by its name for writing."""

import enum
import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from graphdiff.errors import GraphdiffError
from graphdiff.files import LFS_POINTER, read_head

SAFETENSORS_SUFFIX = ".safetensors"
INDEX_SUFFIX = ".safetensors.index.json"
PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pth.tar")
ZIP_START = b"PK\x03\x04"
PICKLE_START = b"\x80"
# In the order in which transformers looks for them, so that a folder means here what it means there.
_MAIN_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")  # which it loads on top of those
_TRAINER_FILES = ("training_args.bin", "optimizer.*", "scheduler.*", "scaler.pt", "rng_state*.pth")
_DISTRIBUTED_SUFFIX = ".distcp"
_DISTRIBUTED = (
    "holds pieces from torch.distributed.checkpoint; join them with its dcp_to_torch_save, or with "
    "`python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER model.pt`"
)
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+$")


class Kind(enum.Enum):
    SAFETENSORS = enum.auto()
    SHARDED = enum.auto()
    PICKLE = enum.auto()


def main_file(path: str) -> str:
    """Return the checkpoint or the index that a folder holds, and any other path as it is."""
    if not os.path.isdir(path):
        return path
    return os.path.join(path, main_name([file.name for file in Path(path).glob("*")], path))


def main_name(files: Collection[str], folder: str) -> str:
    """Return which of a folder's files is its checkpoint or its index.

    >>> main_name(["adapter_model.safetensors", "pytorch_model.bin"], "run")
    'pytorch_model.bin'
    >>> main_name(["unet.bin", "unet.safetensors", "optimizer.pt"], "run")
    'unet.safetensors'
    """
    for name in _MAIN_FILES:
        if name in files:
            return name
    names = sorted(name for name in files if not any(fnmatchcase(name, pattern) for pattern in _TRAINER_FILES))
    # Files with one stem are one checkpoint: an index and its shards, or the same weights in two formats.
    by_stem: dict[str, list[str]] = {}
    for suffix in (INDEX_SUFFIX, SAFETENSORS_SUFFIX, ".bin.index.json", *PICKLE_SUFFIXES):
        found: dict[str, list[str]] = {}
        for name in names:
            if name.endswith(suffix):
                found.setdefault(_SHARD_NUMBER.sub("", name.removesuffix(suffix)), []).append(name)
        by_stem = found | by_stem
    choices = sorted(name for own in by_stem.values() for name in own)
    indexes = [name for name in choices if name.endswith(".index.json")]
    choices = indexes or choices  # shards may have any names
    if len(choices) > 1:
        raise GraphdiffError(f"holds both {choices[0]} and {choices[1]}; pass one checkpoint, or its index", folder)
    if not choices and any(name.endswith(_DISTRIBUTED_SUFFIX) for name in files):
        raise GraphdiffError(_DISTRIBUTED, folder)
    if not choices:
        raise GraphdiffError(
            "is a folder that holds no checkpoint and no index of shards; pass a file inside it", folder
        )
    return choices[0]


def kind_of_file(path: str) -> Kind:
    if os.path.exists(path) and not os.path.isfile(path):
        raise GraphdiffError("is not a regular file, as a checkpoint must be", path)
    if path.endswith(_DISTRIBUTED_SUFFIX):
        raise GraphdiffError(_DISTRIBUTED, path)
    head = read_head(path, 64)
    if head.startswith(LFS_POINTER):
        raise GraphdiffError("is a git LFS pointer, not the checkpoint itself; run `git lfs pull`", path)
    if not head:
        raise GraphdiffError("is empty", path)
    # The header's length comes first, and its low bytes can look like any signature.
    if head[7:9] == b"\x00{":
        return Kind.SAFETENSORS
    if head.startswith((ZIP_START, PICKLE_START)):
        if path.endswith(SAFETENSORS_SUFFIX):  # torch.load goes by that name
            raise GraphdiffError("starts like a file from torch.save; if it is one, rename it to end in .pt", path)
        return Kind.PICKLE
    if path.endswith(SAFETENSORS_SUFFIX):
        return Kind.SAFETENSORS  # its reader tells what is wrong with it
    if head.lstrip().startswith(b"{"):
        return Kind.SHARDED
    raise GraphdiffError("is neither a .safetensors file, an index of shards, nor a file from torch.save", path)


def kind_of_output(path: str) -> Kind:
    """Return the kind of checkpoint that a name asks for.

    >>> [kind_of_output(name).name for name in ("new.safetensors", "new.ckpt", "llama-3.1/")]
    ['SAFETENSORS', 'PICKLE', 'SHARDED']
    """
    if os.path.isdir(path) or path.endswith((INDEX_SUFFIX, "/", os.sep)):
        return Kind.SHARDED
    if path.endswith(SAFETENSORS_SUFFIX):
        return Kind.SAFETENSORS
    if path.endswith(PICKLE_SUFFIXES):
        return Kind.PICKLE
    if path and not os.path.splitext(path)[1]:
        return Kind.SHARDED
    endings = ", ".join((SAFETENSORS_SUFFIX, INDEX_SUFFIX, *PICKLE_SUFFIXES))
    raise GraphdiffError(f"names no kind of checkpoint; end it with {endings}, or with / for a folder", path)
