"""The user's code: where it is on disk, and how a report reads it."""

import os
from collections.abc import Iterable, Iterator
from typing import Protocol

from graphdiff import shell

_MOST_FOLDERS = 2_000


class Code(Protocol):
    """The files of a working tree, an index or a commit, by their paths from the repository's root."""

    def read(self, path: str, most: int) -> bytes | None: ...

    def paths(self) -> Iterable[str]: ...


def repository_around(folder: str) -> str | None:
    """Return the root of the git repository that holds a folder, or None."""
    folder = os.path.realpath(folder)
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def project_root() -> str:
    return repository_around(os.curdir) or os.path.realpath(os.curdir)


def path_within(root: str, file: str) -> str | None:
    """Return the file's path from `root` with links resolved, or None if it lies outside."""
    real, start = os.path.realpath(file), os.path.join(root, "")
    return real.removeprefix(start).replace(os.sep, "/") if real.startswith(start) else None


class CodeOnDisk:
    """The project that a dump lies in, or else the one around the current folder."""

    def __init__(self, dump: str) -> None:
        is_file = os.path.isfile(dump)
        self._root = (repository_around(os.path.dirname(dump) or os.curdir) if is_file else None) or project_root()

    def read(self, path: str, most: int) -> bytes | None:
        """Return a file's first bytes, or None. A path that leaves the project, as a dump's may, is refused."""
        try:
            if path_within(self._root, file := os.path.join(self._root, path)) == path and os.path.isfile(file):
                with open(file, "rb") as stream:
                    return stream.read(most)
        except (OSError, ValueError):
            return None
        return None

    def paths(self) -> Iterator[str]:
        for _, (folder, folders, files) in zip(range(_MOST_FOLDERS), os.walk(self._root), strict=False):
            is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
            folders[:] = sorted(name for name in folders if not is_environment and name[0] != ".")
            for name in sorted(name for name in files if name.endswith(".py")):
                yield shell.relative(os.path.join(folder, name), self._root).replace(os.sep, "/")
