"""Get from a Git LFS pointer to the file that it stands for."""

import os
import re

from graphdiff.errors import GraphdiffError
from graphdiff.files import LFS_POINTER, check_onnx_size, read_bytes, read_head
from graphdiff.formats.onnx import has_onnx_name
from graphdiff.git.repository import Repository

_FETCH_SECONDS = 300
_SLOWEST_FETCH = 5 << 20  # bytes a second; a large file gets the time that it needs at this rate
_LARGEST_TIMED = 1 << 38  # bytes; keeps that time within what a timer can hold


def size_of(pointer: bytes) -> int:
    """Return the size of the file that a pointer stands for."""
    found = re.search(rb"^size (\d{1,18})", pointer, re.M)
    return int(found[1]) if found else 0


def local_object(repository: Repository, pointer: bytes) -> str | None:
    """Return the path of the pointer's file in this clone's LFS store, or None if it is not there."""
    found = re.search(rb"^oid sha256:([0-9a-f]{64})", pointer, re.M)
    folder = repository.line("rev-parse", "--git-common-dir")
    if not found or not folder:
        return None
    oid = found[1].decode()
    path = os.path.join(repository.root, folder, "lfs", "objects", oid[:2], oid[2:4], oid)
    return path if os.path.isfile(path) else None


def resolved(repository: Repository, data: bytes, source: str) -> bytes:
    """Return the data itself, or for a pointer the file that it stands for, fetched if need be."""
    if not data.startswith(LFS_POINTER):
        return data
    if path := local_object(repository, data):
        return read_bytes(path)
    return _smudged(repository, data, source)


def fetch(repository: Repository, pointer: bytes, source: str, path: str) -> None:
    """Write the file that a pointer stands for to a path."""
    if has_onnx_name(source):  # before gigabytes are fetched in vain
        check_onnx_size(size_of(pointer), source)
    _smudged(repository, pointer, source, path)


def _smudged(repository: Repository, pointer: bytes, source: str, into: str = "") -> bytes:
    environment = {"GIT_LFS_SKIP_SMUDGE": "0"}
    seconds = _FETCH_SECONDS + min(size_of(pointer), _LARGEST_TIMED) / _SLOWEST_FETCH
    output = repository.download("lfs", "smudge", stdin=pointer, env=environment, seconds=seconds, into=into).output
    if output is None or (read_head(into, len(LFS_POINTER)) if into else output).startswith(LFS_POINTER):
        cause = "is a Git LFS pointer, and its file could not be fetched; run `git lfs fetch --all`, or exclude it"
        raise GraphdiffError(cause, source)
    return output
