"""Start the worker process, hand it jobs, and wait for their answers."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from graphdiff.errors import GraphdiffError
from graphdiff.progress import announce
from graphdiff.record.job import ANSWER, EXIT_CODE, JOB, OUTPUT, STACK, STEP, Job, JobAnswer
from graphdiff.record.reads import OWN_FOLDER, is_installed

# The project's Python may have another graphdiff or none, and may lack the libraries that lie beside this one.
_START = """
import importlib.util, os, sys
(package, scratch, preloads_torch), sys.argv[1:] = sys.argv[1:], []
sys.path.append(os.path.dirname(package))
spec = importlib.util.spec_from_file_location("graphdiff", os.path.join(package, "__init__.py"))
sys.modules["graphdiff"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["graphdiff"])
from graphdiff.record.worker import main
main(scratch, bool(preloads_torch))
"""
_HIDDEN_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GRAPHDIFF_TOKEN")  # a hook's, and the Action's
_PREFIX, _LOCKED = "graphdiff-scratch-", "locked"


@dataclass(eq=False)
class RunningJob:
    job: Job
    folder: Path
    name: str
    started: float | None = None  # when it was first asked for, since it may have waited for its turn
    echoed: int | None = None  # bytes of its output; None until it is shown at all
    leader: "RunningJob | None" = None  # the job that this one branches off


class Worker:
    """A worker and its scratch folder. A recipe's output is shown once it has run for `echo_after` seconds."""

    def __init__(self, python: str, echo_after: float, preloads_torch: bool = True) -> None:
        self._echo_after = echo_after
        self._scratch = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        self._lock = _lock_and_sweep(self._scratch)
        env = {name: value for name, value in os.environ.items() if name not in _HIDDEN_VARIABLES}
        env["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it as it starts, which it does only in a job
        if paths := env.get("PYTHONPATH"):  # they start at this folder, and a recipe runs in another
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        # Without -B, bytecode would hide an edit of equal length that is made within a second.
        command = [python, "-B", "-P", "-u", "-c", _START, OWN_FOLDER.rstrip(os.sep), str(self._scratch)]
        command.append("torch" if preloads_torch else "")
        try:
            with (self._scratch / OUTPUT).open("wb") as output:
                self._process = subprocess.Popen(
                    command, 0, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
                )
        except OSError as error:
            shutil.rmtree(self._scratch)
            raise GraphdiffError(f"cannot be run: {error.strerror}", python) from None

    @property
    def shared_folder(self) -> str:
        return str(self._scratch)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def start(self, running: RunningJob) -> None:
        running.job.shared = self.shared_folder
        (running.folder / JOB).write_bytes(msgspec.json.encode(running.job))
        for name in (OUTPUT, STEP, STACK):
            (running.folder / name).touch()
        if running.leader:
            return
        with contextlib.suppress(BrokenPipeError):  # `answer` tells why the worker ended
            assert self._process.stdin
            self._process.stdin.write(f"{running.folder.name}\n".encode())

    def answer(self, running: RunningJob) -> JobAnswer | None:
        """Return the job's answer, or None while it is still running."""
        is_orphan = running.leader is not None and (running.leader.folder / EXIT_CODE).exists()
        folder, has_ended = running.folder, (running.folder / EXIT_CODE).exists()
        if running.leader and is_orphan and not has_ended:  # the import failed
            return self.answer(running.leader)
        self._show_progress(running)
        if not has_ended and self._process.poll() is None:
            return None
        if (folder / ANSWER).exists():
            return msgspec.json.decode((folder / ANSWER).read_bytes(), type=JobAnswer)
        if stack := (folder / STACK).read_text(errors="replace"):
            return JobAnswer(fault=_timeout_text(running.job, stack))
        code = (folder / EXIT_CODE).read_text() if has_ended else self._process.returncode
        last_words = _last_line((folder if has_ended else self._scratch) / OUTPUT)
        return JobAnswer(fault=f"Python ended with code {code}" + (f": {last_words}" if last_words else ""))

    def close(self) -> None:
        self._process.communicate()  # the end of its input tells the worker to clean up
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)  # the children of a worker that was killed
            os.close(self._lock)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _show_progress(self, running: RunningJob) -> None:
        announce(f"{running.name}: {_last_line(running.folder / STEP) or 'building the model'}")
        running.started = running.started or time.monotonic()
        if running.echoed is None and time.monotonic() - running.started >= self._echo_after:
            running.echoed = 0
            if self._echo_after:
                print(f"graphdiff: note: {running.name!r} is still running; its output follows", file=sys.stderr)
        if running.echoed is not None:
            with (running.folder / OUTPUT).open("rb") as output:
                output.seek(running.echoed)
                sys.stderr.write(output.read().decode(errors="replace"))
                running.echoed = output.tell()


def _timeout_text(job: Job, stack: str) -> str:
    """Word a recipe's timeout, with the innermost line of the user's code in the stack that faulthandler wrote."""
    frames = re.findall(r'File "([^<].*)", line (\d+)', stack.rpartition("Thread 0x")[2])
    own = [f"{file.removeprefix(job.folder + os.sep)}:{line}" for file, line in frames if not is_installed(file)]
    place = f", at {own[0]}" if own else ""
    return f"it was stopped after {job.seconds:g} s{place}; GRAPHDIFF_TIMEOUT sets that limit in seconds"


def _last_line(file: Path) -> str:
    return file.read_text(errors="replace").strip().rpartition("\n")[2]


def _lock_and_sweep(scratch: Path) -> int:
    """Lock the scratch folder and return the lock. Remove the unlocked ones, which a killed worker left behind."""
    if sys.platform == "win32":
        return -1
    import fcntl

    fcntl.flock(lock := os.open(scratch, os.O_RDONLY), fcntl.LOCK_EX)
    for marker in scratch.parent.glob(f"{_PREFIX}*/{_LOCKED}"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, other := os.open(marker.parent, os.O_RDONLY))
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(marker.parent)
    (scratch / _LOCKED).touch()
    return lock
