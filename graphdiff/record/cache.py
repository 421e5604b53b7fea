"""Earlier recordings, each with what it read. One serves any revision in which those files are the same."""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec

from graphdiff.errors import GraphdiffError
from graphdiff.files import write_atomically
from graphdiff.record import reads
from graphdiff.record.job import Answer, Job

_MOST_KEPT = 64  # for each model


class Cache:
    def __init__(self, folder: str, python: str, job: Job) -> None:
        facts = python, os.environ.get("PYTHONPATH"), job.target, job.start, job.how, job.inputs
        self._folder, self._job = Path(folder, _digest(msgspec.json.encode(facts))), job
        self._prefix = "lent-" if job.lent_file else "own-"  # a lent recipe is held to more

    def find(self) -> Answer | None:
        for file in self._newest_first():
            with contextlib.suppress(OSError, msgspec.DecodeError):
                if file.name.startswith(self._prefix):
                    answer = msgspec.json.decode(file.read_bytes(), type=Answer)
                    if answer.reads and reads.still_holds(answer.reads, self._job.folder):
                        file.touch()
                        return answer
        return None

    def keep(self, answer: Answer) -> None:
        with contextlib.suppress(OSError, GraphdiffError):  # a clone that cannot be written to is only slower
            data = msgspec.json.encode(answer)
            write_atomically(str(self._folder / f"{self._prefix}{_digest(data)}"), data.decode())
            for file in self._newest_first()[_MOST_KEPT:]:
                file.unlink()

    def _newest_first(self) -> list[Path]:
        try:
            return sorted(self._folder.iterdir(), key=lambda file: -file.stat().st_mtime_ns)
        except OSError:
            return []


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]
