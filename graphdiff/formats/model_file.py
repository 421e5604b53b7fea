"""A file that holds weights, wherever it lies. It is opened again for its values, and may name files beside it."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import IO, BinaryIO

from graphdiff.errors import GraphdiffError
from graphdiff.files import opened
from graphdiff.graph.tensor_values import ValuesGoneError


class ModelFile(ABC):
    has_folder = True  # so that a file which is not beside it is missing
    stands_for_folder = False  # the user named the folder, so an adapter beside the file belongs to it

    def __init__(self, source: str) -> None:
        self.source = source  # how a message names it
        self._stamp: tuple[int, ...] | None = None

    @cached_property
    def path(self) -> str:
        """A path on disk with this file's content, valid for as long as this object lives."""
        try:
            return self._put_on_disk()
        except OSError as error:
            raise GraphdiffError(f"cannot be copied to a temporary folder: {error.strerror}", self.source) from None

    @abstractmethod
    def _put_on_disk(self) -> str: ...

    @abstractmethod
    def beside(self, name: str) -> ModelFile | None:
        """Return the file that has this name from this file's folder, or None if there is none."""

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """Open the file. Raise ValuesGoneError if it is no longer the one that was opened first."""
        if self._stamp and not os.path.isfile(self.path):
            raise ValuesGoneError("was removed after it was read", self.source)
        with self.named_in_errors(), opened(self.path) as file:
            status = os.fstat(file.fileno())
            stamp = status.st_ino, status.st_size, status.st_mtime_ns
            self._stamp = self._stamp or stamp
            if stamp != self._stamp:
                raise ValuesGoneError("was written again after it was read", self.source)
            yield file

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Put the file's own name in place of its path, which may be that of a temporary copy."""
        path = self.path
        try:
            yield
        except GraphdiffError as error:
            if error.source != path or error.line is not None:
                raise
            raise type(error)(error.cause, self.source) from None

    def temporary_path(self, name: str) -> str:
        """Return a path for a copy, which is removed with this object."""
        folder = tempfile.mkdtemp(prefix="graphdiff-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return os.path.join(folder, name)


class FileOnDisk(ModelFile):
    def __init__(self, path: str, source: str = "", has_folder: bool = True) -> None:
        super().__init__(source or path)
        self.has_folder = has_folder
        self._path = os.path.abspath(path)  # the values may be read after a change of folder

    def _put_on_disk(self) -> str:
        return self._path

    def beside(self, name: str) -> ModelFile | None:
        path = os.path.join(os.path.dirname(self.path), name)
        if not self.has_folder or not os.path.isfile(path):
            return None
        if not any(Path(path).resolve().is_relative_to(home) for home in self._homes()):
            raise GraphdiffError(f"names a link that leads outside its folder: {name!r}", self.source)
        return FileOnDisk(path, os.path.join(os.path.dirname(self.source), name))

    def _homes(self) -> list[Path]:
        """Return the folders in which the files that this one names may lie."""
        # A download cache makes each file a link into one store, so the folder that this file leads to counts too.
        homes = [Path(self.path).parent.resolve(), Path(self.path).resolve().parent]
        # In Hugging Face's cache, large files lie in a store for all repositories.
        for folder in homes[0].parents:
            repository = folder.parent
            if folder.name == "snapshots" and repository.name.startswith(("models--", "datasets--", "spaces--")):
                homes += [repository / "blobs", repository.parent / "blobs"]
        return homes


class FileInMemory(ModelFile):
    has_folder = False

    def __init__(self, data: bytes, source: str) -> None:
        super().__init__(source)
        self._data = data

    def _put_on_disk(self) -> str:
        Path(path := self.temporary_path("model")).write_bytes(self._data)
        return path

    def beside(self, name: str) -> None:
        return None

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        yield io.BytesIO(self._data)


class FileFromStream(ModelFile):
    """What is left in a stream, after the `head` that was read from it."""

    has_folder = False

    def __init__(self, head: bytes, stream: IO[bytes], source: str) -> None:
        super().__init__(source)
        self._head, self._stream = head, stream

    def _put_on_disk(self) -> str:
        with open(path := self.temporary_path("model"), "wb") as copy:
            copy.write(self._head)
            shutil.copyfileobj(self._stream, copy)
        return path

    def beside(self, name: str) -> None:
        return None


def leaves_folder(name: str) -> bool:
    """Return True for a relative name that may lead elsewhere. Windows' rules know both separators, and drives.

    >>> [leaves_folder(name) for name in ("data/w.bin", "../w.bin", "/etc/w", "C:w")]
    [False, True, True, True]
    """
    return bool(PureWindowsPath(name).anchor) or ".." in PureWindowsPath(name).parts or "\0" in name
