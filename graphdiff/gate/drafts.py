"""Acceptances that are not committed yet. git carries them from branch to branch, so their origin is recorded."""

import contextlib
import json
import os
from typing import NamedTuple

from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes, write_atomically
from graphdiff.git.repository import Repository


class _Origin(NamedTuple):
    branch: str | None
    dump: str
    written: int  # the file's mtime; if it differs, git wrote the file as part of a commit


class Drafts:
    """The uncommitted acceptance files, each with the branch and the dump for which it was written."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._file = os.path.join(repository.root, repository.line("rev-parse", "--git-path", "graphdiff-drafts") or "")
        self.by_path: dict[str, _Origin] = {}
        with contextlib.suppress(GraphdiffError, ValueError):  # without the record, every acceptance counts
            for path, facts in json.loads(read_bytes(self._file)).items():
                if self._mtime(path) == _Origin(*facts).written and not self._is_committed(path):
                    self.by_path[path] = _Origin(*facts)

    def note(self, dumps_by_path: dict[str, str]) -> None:
        """Record that these acceptance files, each given with its dump, were just written on the current branch."""
        for path, dump in dumps_by_path.items():
            self.by_path[path] = _Origin(self._branch(), dump, self._mtime(path))
        write_atomically(self._file, json.dumps(self.by_path))

    def left_over(self) -> list[str]:
        """Return the files that were written on another branch, for a dump that has since changed or gone."""
        remade = [path for path, draft in self.by_path.items() if not 0 < self._mtime(draft.dump) <= draft.written]
        return [path for path in remade if self.by_path[path].branch != self._branch()]

    def _branch(self) -> str | None:
        return self._repository.line("symbolic-ref", "-q", "HEAD")

    def _is_committed(self, path: str) -> bool:
        return bool(self._repository.line("rev-parse", "-q", "--verify", f"HEAD:{path}"))

    def _mtime(self, path: str) -> int:
        file = os.path.join(self._repository.root, path)
        return os.stat(file).st_mtime_ns if os.path.exists(file) else 0
