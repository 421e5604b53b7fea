"""Read a file within the size limit, and write one so that a failure leaves the old one as it was."""

import codecs
import contextlib
import io
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO, Self

from graphdiff import limits
from graphdiff.errors import GraphdiffError

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# ONNX has no signature, but protobuf writes fields in order: the IR version, then another field of a model.
ONNX_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")
START_BYTES = 3  # enough to tell which limit holds

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a]")
_INDEX_OF_SHARDS = re.compile(rb'\s*\{.*"weight_map"\s*:\s*\{', re.DOTALL)
_OPEN_FILES = "/proc/self/fd"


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
    """Write a text file such that it is always whole. Raise GraphdiffError rather than replace weights with it."""
    data = text.encode(errors="replace")
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be replaced
        with _writing(path):
            Path(path).write_bytes(data)
        return
    protect_weights(path)
    with NewFile(path) as new:
        new.file.write(data)
        new.publish(replaces=True)


def protect_weights(path: str) -> None:
    """Raise GraphdiffError if text that is written to this path could replace weights.

    Weights come in many formats, and ONNX's external data has no signature at all. So only text may be replaced.
    """
    target = os.path.realpath(path)  # this sees through `missing/..`, as writing does
    if not os.path.isfile(target):
        return
    head = read_head(target, 1 << 20)
    if _INDEX_OF_SHARDS.match(head):
        raise GraphdiffError("is the index of a checkpoint, and is not replaced; write to another file", path)
    if not _is_text(head[:256]):
        cause = "holds weights or other binary data, and is not replaced; write to another file, or delete it first"
        raise GraphdiffError(cause, path)


def _is_text(head: bytes) -> bool:
    encoding = "utf-16" if head.startswith(codecs.BOM_UTF16_LE) else "utf-8"  # as PowerShell's `>` writes it
    try:
        return not _CONTROL_CHARACTER.search(codecs.getincrementaldecoder(encoding)().decode(head))
    except UnicodeDecodeError:
        return False


class NewFile:
    """A file that appears at `path` only when it is published. An OSError in its block is told as one of `path`.

    On Linux it has no name until then, so that not even `kill -9` leaves anything. Where the system or the file
    system has no such files, it lies in plain sight, under a name that ends in `.partial`.
    """

    def __init__(self, path: str) -> None:
        self._path, self._target = path, Path(os.path.realpath(path))
        self.folder = next(folder for folder in self._target.parents if folder.exists())
        self._partial = self.folder / f"{self._target.name.lstrip('.')[:50]}.{os.urandom(4).hex()}.partial"

    def __enter__(self) -> Self:
        with _writing(self._path):
            unnamed = _unnamed_file(self.folder)
            self._is_named = unnamed is None
            self.file: BinaryIO = unnamed or open(self._partial, "xb")
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with contextlib.suppress(OSError):  # it is either on the disk already, or not wanted
            self.file.close()
        self._partial.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise GraphdiffError(f"cannot be written: {error.strerror}", self._path) from None

    def flush(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def publish(self, *, replaces: bool) -> None:
        self.flush()
        self._target.parent.mkdir(parents=True, exist_ok=True)
        exists = self._target.exists()
        if exists and not replaces:
            raise GraphdiffError("was made by another program meanwhile, and is not replaced", self._path)
        if not self._is_named and not exists and not replaces:
            _link(self.file, self._target)
            return
        if not self._is_named:  # a link cannot replace a file
            _link(self.file, self._partial)
        self.file.close()
        if exists:
            shutil.copymode(self._target, self._partial)
        os.replace(self._partial, self._target)


def _unnamed_file(folder: Path) -> BinaryIO | None:
    if not hasattr(os, "O_TMPFILE") or not os.path.isdir(_OPEN_FILES):
        return None
    try:
        return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:  # as on NFS
        return None


def _link(unnamed: BinaryIO, path: Path) -> None:
    # Only with a folder's descriptor does Python use the system call that follows the link in /proc.
    open_files = os.open(_OPEN_FILES, os.O_RDONLY)
    try:
        os.link(str(unnamed.fileno()), path, src_dir_fd=open_files)
    finally:
        os.close(open_files)


@contextlib.contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphdiffError(f"cannot be written: {error.strerror}", path) from None
