"""In the recording process: turn imports of the working tree to the revision's files, however they were installed."""

import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from graphdiff.git.checkout import source_of
from graphdiff.project import path_within


class Redirect:
    def __init__(self, root: str, folder: str, left_out: Mapping[str, str]) -> None:
        self._root, self._folder, self._left_out = root, folder, left_out

    def install(self) -> None:
        sys.path[:] = [self.counterpart(entry) or entry for entry in sys.path]
        sys.meta_path.insert(0, self)

    def counterpart(self, file: str) -> str | None:
        """Return where the revision has this file of the working tree; None for any other file, or an ignored one."""
        real = os.path.realpath(file)
        if real == self._root:
            return self._folder
        if path_within(self._folder, real) or not (path := path_within(self._root, real)):
            return None
        if source_of(path, self._left_out):
            return None
        other = os.path.join(self._folder, path)
        return None if os.path.realpath(other) == real or "site-packages" in path.split("/") else other

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        found = getattr(spec and spec.loader, "path", None)
        if isinstance(found, str) and (file := self.counterpart(found)):
            if not os.path.isfile(file):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            return importlib.util.spec_from_file_location(name, file)
        if spec and not spec.has_location and any(map(self.counterpart, spec.submodule_search_locations or ())):
            spec.submodule_search_locations = [self.counterpart(p) or p for p in spec.submodule_search_locations or ()]
        return spec
