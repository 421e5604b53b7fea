"""Earlier recordings, each with what it read. One serves every revision in which all of that is the same."""

import contextlib
import os
import time
import zlib
from pathlib import Path

import msgspec

from graphdiff.errors import GraphdiffError
from graphdiff.files import write_atomically
from graphdiff.record.job import Job, JobAnswer
from graphdiff.record.states import ProjectFiles, RevisionFiles, digest

_MOST_KEPT = 64  # for each model
_KEPT_SECONDS = 30 * 24 * 3600  # after the last use
_PYTHON_VARIABLES = ("PYTHONPATH", "PYTHONOPTIMIZE", "GRAPHDIFF_PORTABLE")


class Cache:
    def __init__(self, folder: str, python: str) -> None:
        self._folder, self._python = Path(folder), python
        self._own: set[str] = set()  # the entries that this process wrote

    def find(self, job: Job, files: ProjectFiles, only_own: bool = False) -> JobAnswer | None:
        """Return the answer that the job would give on these files, if it was recorded before."""
        for entry in (entry for entry in self._entries(job) if not only_own or entry.name in self._own):
            with contextlib.suppress(OSError, msgspec.DecodeError, zlib.error):
                data = entry.read_bytes()
                answer = msgspec.json.decode(data, type=JobAnswer)
                if entry.name == digest(data) and answer.reads and files.hold(answer.reads):  # else it is damaged
                    with contextlib.suppress(OSError):
                        entry.touch()
                    return answer
        return None

    def keep(self, job: Job, files: ProjectFiles, answer: JobAnswer) -> None:
        """Store an answer, and drop the entries that have long been unused."""
        if not (reads := answer.reads):
            return
        if isinstance(files, RevisionFiles):
            reads.paths = [(use, path, files.as_in_git(use, path, state)) for use, path, state in reads.paths]
        data = msgspec.json.encode(answer)
        self._own.add(digest(data))
        with contextlib.suppress(OSError, GraphdiffError):  # a clone that cannot be written to is only slower
            write_atomically(str(self._folder / self._key(job) / digest(data)), data.decode())
            unused = [
                entry for entry in self._folder.glob("*/*") if entry.stat().st_mtime < time.time() - _KEPT_SECONDS
            ]
            for entry in {*unused, *self._entries(job)[_MOST_KEPT:]}:
                entry.unlink()
                if not any(entry.parent.iterdir()):
                    entry.parent.rmdir()

    def _key(self, job: Job) -> str:
        """Name all that decides an answer besides what is read. A job whose sources are checked is stricter."""
        variables = [os.environ.get(name) for name in _PYTHON_VARIABLES]
        recipe = job.target, job.start, job.how, job.inputs, job.loan, job.access.shared
        return digest((self._python, variables, *recipe, job.sources is None, job.task))

    def _entries(self, job: Job) -> list[Path]:
        """Return the entries for the job's model, the most recently used first."""
        try:
            return sorted((self._folder / self._key(job)).iterdir(), key=lambda entry: -entry.stat().st_mtime_ns)
        except OSError:
            return []
