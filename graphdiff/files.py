"""Read a file within the size limit, and write one so that a failure leaves the old one as it was."""

import contextlib
import io
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from graphdiff import limits
from graphdiff.errors import GraphdiffError

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# ONNX has no signature, but protobuf writes fields in order: the IR version, then another field of a model.
ONNX_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")
START_BYTES = 3  # enough to tell which limit holds


def read_bytes(path: str) -> bytes:
    with opened(path) as file:
        return read_any_format(file, path)


def read_head(path: str, count: int) -> bytes:
    with opened(path) as file:
        return file.read(count)


@contextlib.contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """Open a file for reading, and turn any failure into a GraphdiffError."""
    if os.path.isdir(path):
        raise GraphdiffError("is a folder; pass a model's file inside it", path)
    try:
        with open(path, "rb") as file:
            yield file
    except FileNotFoundError:
        raise GraphdiffError("no such file", path) from None
    except OSError as error:
        raise GraphdiffError(f"cannot be read: {error.strerror}", path) from None
    except ValueError:
        raise GraphdiffError("is not a usable file name", path) from None


def read_stream(stream: IO[bytes] | io.BufferedIOBase, source: str) -> bytes:
    """Return a stream's content, within the size limit for text."""
    return _read_rest(stream, b"", source)


def read_any_format(stream: IO[bytes], source: str, head: bytes = b"") -> bytes:
    """Return a stream's content, within the size limit of its format. `head` is what was read from it already."""
    return _read_rest(stream, head or stream.read(START_BYTES), source)


def _read_rest(stream: IO[bytes] | io.BufferedIOBase, start: bytes, source: str) -> bytes:
    with contextlib.suppress(OSError):  # a file on disk is refused before it is read
        check_size(os.fstat(stream.fileno()).st_size, start, source)
    whole = io.BytesIO()  # joining chunks would hold everything twice
    whole.write(start)
    check_size(len(start), start, source)
    while chunk := stream.read(1 << 24):
        whole.write(chunk)
        check_size(whole.tell(), start, source)
    return whole.getvalue()


def check_size(size: int, start: bytes, source: str) -> None:
    """Raise GraphdiffError if a file that starts with these bytes may not be so large."""
    if ONNX_START.match(start):
        check_onnx_size(size, source)
    elif size > limits.MAX_BYTES:
        raise GraphdiffError(f"is larger than the limit of {limits.MAX_BYTES >> 20} MiB, unpacked", source)


def check_onnx_size(size: int, source: str) -> None:
    if size > limits.MAX_ONNX_BYTES:
        cause = "is larger than the 2 GiB that an ONNX file can hold; export it with its weights as external data"
        raise GraphdiffError(cause, source)


def write_atomically(path: str, text: str) -> None:
    """Write a file such that it is always whole, and that `git add -A` finds nothing even after a kill."""
    data = text.encode(errors="replace")
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be replaced
        with _writing(path):
            Path(path).write_bytes(data)
        return
    with replacing(path) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Open a new file, which takes the place of `path` once the block has ended without an exception."""
    target = os.path.realpath(path)
    with scratch_folder(os.path.dirname(target), path) as scratch:
        with created(scratch / "partial") as file:
            yield file
        if os.path.exists(target):
            shutil.copymode(target, scratch / "partial")
        os.replace(scratch / "partial", target)


@contextlib.contextmanager
def scratch_folder(parent: str, output: str) -> Iterator[Path]:
    """Make a temporary folder that git ignores. An OSError in the block is told as a failure to write `output`."""
    scratch = Path(parent, f".graphdiff-{os.urandom(6).hex()}.tmp")
    try:
        with _writing(output):
            scratch.mkdir(parents=True)
            (scratch / ".gitignore").write_text("*")
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def created(path: Path) -> Iterator[BinaryIO]:
    """Open a new file, whose content is on the disk when the block ends."""
    with open(path, "xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphdiffError(f"cannot be written: {error.strerror}", path) from None
