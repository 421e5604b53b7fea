"""Tell whether what a recording read is still the same, on disk or in a revision that is not checked out."""

import hashlib
import os
import posixpath
import sys
import zlib
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from importlib.machinery import all_suffixes
from typing import Literal

from msgspec import Struct

from graphdiff.git.trees import Tree, TreeKind
from graphdiff.record.imports import import_alike

# A path was read, listed, tried as an import, or only looked for.
PathUse = Literal["file", "folder", "module", "presence"]
MODULE_ENDINGS = ("", "/__init__.py", *all_suffixes())  # what an import tries after a module's name
NO_DATA = (".md", ".rst", ".dot", ".pyc", "__pycache__", ".git")
_LARGE = 1 << 25  # bytes; a checkpoint is known by its stamp, since hashing it takes longer than recording
_ABSENT, _FOLDER, _FILE = "absent", "folder", "file"
_MOST_LINKS = 8  # in a row


class Reads(Struct):
    """All that a recording depended on."""

    variables: dict[str, str]  # a digest of each environment variable
    paths: list[tuple[PathUse, str, str]]  # each with its state; inside the project, a path is relative
    installed: bytes  # the installed files that were loaded, compressed
    installed_stamp: str
    only_imported: dict[str, list[str]] = {}  # sources that the model did not use, with what their import ran


class ProjectFiles:
    """The files under `root` as they are on disk. `tree` lists those that git knows."""

    def __init__(self, root: str, tree: Tree | None = None) -> None:
        self.root, self.tree = root, tree
        self.state, self._imports_alike = cache(self._state), cache(self._import_is_alike)

    def hold(self, reads: Reads) -> bool:
        """Return True if a recording would read the same again."""
        return (
            all(digest(os.environ.get(name)) == value for name, value in reads.variables.items())
            and all(self._is_as_read(reads, *read) for read in reads.paths)
            and reads.installed_stamp == installed_stamp(reads.installed)
        )

    def _is_as_read(self, reads: Reads, use: PathUse, path: str, state: str) -> bool:
        if self.state(use, path) == state:
            return True
        ran = reads.only_imported.get(path) if use == "file" else None
        return ran is not None and self._imports_alike(path, state, frozenset(ran))

    def _import_is_alike(self, path: str, oid: str, ran: frozenset[str]) -> bool:
        """Return True if a source differs from the blob with this id only in functions that never ran."""
        if not self.tree or path not in self.tree.blobs:
            return False
        before, after = self.tree.repository.attempt("cat-file", "blob", oid).output, self.tree.read(path)
        return bool(before and after and import_alike(before, after, ran))

    def _state(self, use: PathUse, path: str) -> str:
        if use == "folder":
            return digest(sorted(name for name in self._names_in(path) if not name.endswith(NO_DATA)))
        if use == "module":
            return " ".join(f"+{ending}" for ending in MODULE_ENDINGS if self._kind(path + ending) != _ABSENT)
        if use == "presence":
            return self._kind(path)
        return self._file_state(path)

    def _kind(self, path: str) -> str:
        file = os.path.join(self.root, path)
        if os.path.isfile(file):
            return _FILE
        return _FOLDER if os.path.isdir(file) else _ABSENT

    def _file_state(self, path: str) -> str:
        """Return the id that git would give the file, so that one recording can serve a commit too."""
        file = os.path.join(self.root, path)
        try:
            if not os.path.isfile(file):
                return _FOLDER if os.path.isdir(file) else _ABSENT
            status = os.stat(file)
            if status.st_size > _LARGE and _has_change_time(status):
                return digest(_stamp_of(status))
            with open(file, "rb") as stream:
                return hashlib.file_digest(stream, lambda: hashlib.sha1(b"blob %d\0" % status.st_size)).hexdigest()
        except OSError:
            return "unreadable"

    def _names_in(self, folder: str) -> Iterable[str]:
        try:
            return os.listdir(os.path.join(self.root, folder))
        except OSError:
            return ()


class RevisionFiles(ProjectFiles):
    """The files that a checkout of `tree` would have: its own, and today's ignored ones."""

    tree: Tree

    def as_in_git(self, use: PathUse, path: str, state: str) -> str:
        """Return git's state for one that was seen in a checkout, which may have converted line ends.

        A file that is not in git keeps the state in which it was read, since it may have changed since then.
        """
        target = self._through_links(path)
        is_in_git = target in self.tree.blobs or _prefix_among(target, self.tree.submodules)
        return self.state(use, path) if is_in_git or use in ("folder", "module") else state

    def _kind(self, path: str) -> str:
        target = self._through_links(path)
        if target in self.tree.blobs:
            return _FILE
        if target in self._folders:
            return _FOLDER
        on_disk = super()._kind(target)
        if submodule := _prefix_among(target, self.tree.submodules):
            return f"{self.tree.submodules[submodule]} {on_disk}"
        return on_disk if on_disk == _ABSENT or self._is_todays(target) else _ABSENT

    def _is_todays(self, path: str) -> bool:
        """Return True if a checkout takes this path from the disk."""
        is_outside = os.path.isabs(path) or path.startswith("../")
        return is_outside or path in self.tree.blobs or bool(_prefix_among(path, self._ignored))

    def _file_state(self, path: str) -> str:
        path = self._through_links(path)
        if oid := self.tree.blobs.get(path):
            return oid
        if path in self._folders:
            return _FOLDER
        on_disk = super()._file_state(path)
        if submodule := _prefix_among(path, self.tree.submodules):
            return f"{self.tree.submodules[submodule]} {on_disk}"
        return on_disk if on_disk == _ABSENT or self._is_todays(path) else _ABSENT

    def _names_in(self, folder: str) -> Iterable[str]:
        folder = self._through_links(folder)
        if submodule := _prefix_among(folder, self.tree.submodules):
            return [self.tree.submodules[submodule], *super()._names_in(folder)]
        own = (*self.tree.blobs, *self.tree.links, *self._folders, *self.tree.submodules)
        names = {posixpath.basename(path) for path in own if path != "." and (posixpath.dirname(path) or ".") == folder}
        on_disk = super()._names_in(folder)
        return names | {name for name in on_disk if self._kind(posixpath.join(folder, name)) != _ABSENT}

    def _through_links(self, path: str) -> str:
        for _ in range(_MOST_LINKS):
            path = path if os.path.isabs(path) else posixpath.normpath(path)
            if not (link := _prefix_among(path, self.tree.links)):
                break
            path = posixpath.join(posixpath.dirname(link), self.tree.link_text(link)) + path[len(link) :]
            path = path.removeprefix(f"{self.root}/")  # a checkout turns such a link to its own file
        return path

    @cached_property
    def _folders(self) -> set[str]:
        innermost = {path.rpartition("/")[0] for path in (*self.tree.blobs, *self.tree.links, *self.tree.submodules)}
        return {".", *(prefix for folder in innermost for prefix in _prefixes(folder))}

    @cached_property
    def _ignored(self) -> set[str]:
        return set(self.tree.repository.ignored())


def files_of(root: str, tree: Tree) -> ProjectFiles:
    return ProjectFiles(root, tree) if tree.kind is TreeKind.WORKING_TREE else RevisionFiles(root, tree)


def _prefixes(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _prefix_among(path: str, known: Collection[str]) -> str | None:
    return next((prefix for prefix in _prefixes(path) if prefix in known), None) if known else None


@cache
def installed_stamp(installed: bytes) -> str:
    """Return a digest of the sizes and times of these files, which an upgrade or an edit by hand changes."""
    return digest([_stamp(file) for file in zlib.decompress(installed).split(b"\0")])


@cache
def _stamp(file: bytes) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return _stamp_of(status)


def _stamp_of(status: os.stat_result) -> tuple[int, ...]:
    """Return what tells two versions of a file apart. A program can set the first time back, and not the second."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _has_change_time(status: os.stat_result) -> bool:
    """Return False on Windows, which gives the time of creation, and on a file system that keeps only a coarse time."""
    return sys.platform != "win32" and status.st_ctime_ns % 10**7 != 0


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
