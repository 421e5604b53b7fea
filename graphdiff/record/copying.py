"""In the recording process: copy a file that was left out of the checkout at the moment when Python asks for it."""

import contextlib
import importlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from graphdiff.git.checkout import source_of
from graphdiff.project import path_within
from graphdiff.record.states import MODULE_ENDINGS

_list_folder, _scan_folder, _status = os.listdir, os.scandir, os.stat  # before they are replaced


class Copier:
    def __init__(self, checkout: str, left_out: Mapping[str, str]) -> None:
        self._checkout, self._left_out = checkout, left_out
        self._fetched: set[str] = set()  # each only once, so that what the recipe deletes stays away
        self._is_listing = False
        self.originals: dict[str, str] = {}  # of each copy
        self._children: dict[str, dict[str, str]] = {}  # by folder, the source of each name that is left out
        for path, source in left_out.items():
            folder, _, name = path.rpartition("/")
            self._children.setdefault(folder, {})[name] = source

    def fetch(self, file: str, keeps_content: bool = True) -> None:
        """Put a left-out file in its place, with the folders above it. A folder is made empty."""
        if not self._left_out or not file or not (path := path_within(self._checkout, file)):
            return
        if path in self._fetched or not (source := source_of(path, self._left_out)):
            return
        self._fetched.add(path)
        place = os.path.join(self._checkout, path)
        self.fetch(os.path.dirname(place))
        if os.path.lexists(place) or os.path.basename(path) == "__pycache__":
            return
        if os.path.isdir(source):
            os.makedirs(place)
        elif os.path.isfile(source) and keeps_content:
            os.makedirs(os.path.dirname(place), exist_ok=True)
            shutil.copy2(source, place)
            self.originals[file] = source
        importlib.invalidate_caches()

    def stop(self) -> None:
        """Copy nothing more, so that one can look at what the checkout lacks."""
        self._left_out, self._children = {}, {}

    def fetch_module(self, stem: str) -> None:
        if self._left_out:
            for ending in MODULE_ENDINGS:
                self.fetch(stem + ending)

    def fetch_folder(self, folder: str) -> None:
        """Copy a folder's own files, before it is listed in a way that `complete_listings` does not reach."""
        if self._left_out and not self._is_listing:
            for name in self._waiting_in(folder):
                self.fetch(os.path.join(folder, name))

    def complete_listings(self, paused: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        """Make `os.listdir` and `os.scandir` show the files that are left out, so that a listing copies none."""
        if not self._left_out:
            return

        def waiting_in(path: Any) -> dict[str, str]:
            with paused():
                return self._waiting_in(os.fspath(path)) if isinstance(path, str | os.PathLike) else {}

        def listdir(path: Any = os.curdir) -> list[Any]:
            return [*waiting_in(path), *self._list(_list_folder, path)]

        def scandir(path: Any = os.curdir) -> Any:
            if not (waiting := waiting_in(path)):
                return self._list(_scan_folder, path)
            entries = (_Entry(name, os.path.join(path, name), source) for name, source in waiting.items())
            return _Entries([*self._list(_scan_folder, path), *entries])

        os.listdir, os.scandir = listdir, scandir

    def _list(self, function: Callable[[Any], Any], path: Any) -> Any:
        self._is_listing = True
        try:
            return function(path)
        finally:
            self._is_listing = False

    def _waiting_in(self, folder: str) -> dict[str, str]:
        """Return the source of each name that this folder of the checkout still lacks."""
        path = "" if os.path.realpath(folder) == self._checkout else path_within(self._checkout, folder)
        if path is None:
            return {}
        self.fetch(folder)
        if not os.path.isdir(folder):
            return {}
        waiting = self._children.get(path, {})
        if source := source_of(path, self._left_out):
            waiting = {name: os.path.join(source, name) for name in _list_folder(source)}
        present, start = {"__pycache__", *_list_folder(folder)}, f"{path}/" if path else ""
        return {
            name: source
            for name, source in waiting.items()
            if name not in present and start + name not in self._fetched
        }


class _Entry:
    """Stands for the `os.DirEntry` of a file that is not copied yet."""

    def __init__(self, name: str, path: str, source: str) -> None:
        self.name, self.path, self._source = name, path, source

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode())

    def is_file(self, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode())

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path)

    def _mode(self) -> int:
        with contextlib.suppress(OSError):
            return _status(self._source).st_mode
        return 0


class _Entries(contextlib.AbstractContextManager["_Entries"]):
    """Stands for the iterator that `os.scandir` returns."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close
