"""Remember what the last recording read, so that the hook can tell that there is nothing to do.

The hook runs for every commit, so this reads no configuration and no dump. It only hashes them.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphdiff.config.loading import FILE_NAMES
from graphdiff.errors import GraphdiffError
from graphdiff.files import write_atomically
from graphdiff.git.repository import Repository
from graphdiff.record import reads


class Memory:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._file = os.path.join(repository.line("rev-parse", "--absolute-git-dir") or "", "graphdiff", "idle.json")
        self._setting = self._current_setting()  # taken first, since a file may be edited while the model runs

    @classmethod
    def here(cls) -> "Memory | None":
        try:
            return cls(Repository.around())
        except (GraphdiffError, OSError):
            return None

    def current_snapshots(self) -> list[str] | None:
        """The snapshots, if they are all in git and recording them again would change none."""
        try:
            kept = json.loads(Path(self._file).read_bytes())
            paths = list(kept["snapshots"])
            holds = (
                kept["setting"] == self._setting
                and kept["snapshots"] == _hashes(paths)
                and all(reads.still_holds(record, self.repository.root) for record in kept["reads"])
            )
        except (OSError, ValueError, LookupError, TypeError):
            return None
        listed = Repository(os.curdir).attempt("--literal-pathspecs", "ls-files", "--error-unmatch", "--", *paths)
        return paths if holds and listed.output is not None else None

    def keep(self, paths: Sequence[str], records: Sequence[dict[str, Any] | None]) -> None:
        with contextlib.suppress(GraphdiffError, OSError):  # without it, the hook is only slower
            kept = {"setting": self._setting, "snapshots": _hashes(paths), "reads": records}
            write_atomically(self._file, json.dumps(None if None in records else kept))

    def _current_setting(self) -> list[Any]:
        """All that decides which recipes there are, and where their imports are looked for."""
        patterns = [f":(glob)**/{name}" for name in FILE_NAMES]
        listed = self.repository.records("ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns)
        above = [folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in FILE_NAMES]
        files = [*(os.path.join(self.repository.root, path) for path in listed), *map(str, above)]
        return [os.getcwd(), os.environ.get("PYTHONPATH"), _hashes(list(filter(os.path.isfile, files)))]


def _hashes(paths: Sequence[str]) -> dict[str, str]:
    return {path: hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in paths}
