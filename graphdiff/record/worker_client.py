"""Start the worker process, hand it jobs, and wait for their answers."""

import contextlib
import multiprocessing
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

from graphdiff import shell
from graphdiff.errors import GraphdiffError
from graphdiff.graph.target import parse_target, script_advice
from graphdiff.record.job import JOB, OUTPUT, STACK, Job, JobAnswer, Report
from graphdiff.record.processes import descriptor_of, kill_group
from graphdiff.record.reads import is_installed
from graphdiff.redaction import redacted

_PROGRAM = [os.path.join(os.path.dirname(os.path.abspath(__file__)), "worker_main.py")]
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # elsewhere the system's libraries do not survive a fork
_HIDDEN_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GRAPHDIFF_TOKEN")  # a hook's, and the Action's
_PREFIX, _LOCK, _LOCK_TAKEN = "graphdiff-scratch-", "lock", "lock-taken"
_GRACE_SECONDS = 120  # beyond the time limit, which does not count Python's start and the import of torch
_LONGEST_QUOTE = 300  # characters of output in a message
_ECHO_SECONDS = 0.1  # between two looks at the output
# glibc's caches of small chunks keep freed tensors from merging, and what it gives back is faulted in again.
_MALLOC = ("tcache_count=0", "mxfast=0", "mmap_max=0", f"trim_threshold={1 << 30}")
_MOST_OUTPUT = 1 << 20  # bytes, so that a flood fills neither the disk nor a log


@dataclass(eq=False)
class RunningJob:
    job: Job
    folder: Path
    name: str
    leader: "RunningJob | None" = None  # the job that this one branches off
    is_sent: bool = False
    step: str = "starting"
    started: float | None = None  # None while it waits for its turn
    echoed: int | None = None  # bytes of its output; None until it is shown at all
    answer: JobAnswer | None = None


class Worker:
    """A worker and its scratch folder. A recipe's output is shown once it has run for `echo_after` seconds."""

    def __init__(self, python: str, echo_after: float, preloads_torch: bool = True) -> None:
        self._echo_after = echo_after
        self._scratch = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        self._open: dict[str, RunningJob] = {}  # the jobs without an answer, by the name of their folder
        preloaded = "graphdiff.record.torch.entry" if preloads_torch else ""
        # Without -B, bytecode would hide an edit of equal length that is made within a second.
        self._command = [python, "-B", "-P", *_PROGRAM, str(self._scratch), _START_METHOD, preloaded]
        with contextlib.ExitStack() as exits:
            exits.callback(shutil.rmtree, self._scratch, ignore_errors=True)
            self._launch()
            exits.callback(self._stop)
            _lock_and_sweep(self._scratch, exits)
            self._exits = exits.pop_all()

    @property
    def shared_folder(self) -> str:
        return str(self._scratch)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def start(self, running: RunningJob) -> None:
        running.job.shared = self.shared_folder
        running.job.is_in_library = bool(running.leader or running.job.members)
        (running.folder / JOB).write_bytes(msgspec.json.encode(running.job))
        for name in (OUTPUT, STACK):
            (running.folder / name).touch()
        self._open[running.folder.name] = running
        if not running.leader:
            self._send(running)

    def answer(self, running: RunningJob) -> JobAnswer | None:
        """Return the job's answer, or None if `wait` has not brought it yet."""
        if not running.leader and not running.is_sent:  # it could not branch off, and imports for itself
            self._send(running)
        return running.answer

    def wait(self) -> None:
        """Wait a moment for the next report, and show what the jobs have printed."""
        sent = [running for running in self._open.values() if running.is_sent]
        if not sent:
            return
        try:
            message = self._pipe.recv_bytes() if self._pipe.poll(_ECHO_SECONDS) else None
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):  # Python closes the pipe before it has its exit code
                self._process.wait(1)
            self._stop()
            for running in sent:
                self._finish(running, JobAnswer(fault=_ending_text(self._process.returncode, self._scratch)))
            return
        if message:
            self._last_heard = time.monotonic()
            self._take(msgspec.json.decode(message, type=Report))
        elif time.monotonic() - self._last_heard > sent[0].job.seconds + _GRACE_SECONDS:
            self._stop()  # a job stops itself at its limit, unless it is frozen or never began
            for running in sent:
                self._finish(running, JobAnswer(fault=_timeout_text(running.job, "")))
        for running in self._open.values():
            self._echo(running)

    def close(self) -> None:
        self._exits.close()

    def _launch(self) -> None:
        env = {name: value for name, value in os.environ.items() if name not in _HIDDEN_VARIABLES}
        env["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it as it starts, which it does only in a job
        env["PYTHONUNBUFFERED"] = "1"  # unlike -u, it reaches a spawned job
        env.setdefault("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{each}" for each in _MALLOC))
        if paths := env.get("PYTHONPATH"):  # they start at this folder, and a recipe runs in another
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        self._pipe, far_end = multiprocessing.Pipe()
        with far_end, (self._scratch / OUTPUT).open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    self._command, env=env, stdin=descriptor_of(far_end), stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                raise GraphdiffError(f"cannot be run: {error.strerror}", self._command[0]) from None

    def _stop(self) -> None:
        if not self._pipe.closed:
            kill_group(self._process.pid)
            self._process.wait()
            self._pipe.close()

    def _send(self, running: RunningJob) -> None:
        if self._pipe.closed:  # an earlier job took the worker with it
            self._launch()
        running.is_sent, self._last_heard = True, time.monotonic()
        with contextlib.suppress(OSError):  # `wait` tells why the worker ended
            self._pipe.send_bytes(running.folder.name.encode())

    def _take(self, report: Report) -> None:
        running = self._open.get(report.folder)
        if not running:  # the exit of a job that has answered
            return
        if report.step:
            running.step = report.step
            running.started = running.started or time.monotonic()
            if running.leader:
                self._echo(running.leader, has_ended=True)
                running.leader.started = None  # its import is done
        elif report.cannot_fork:
            del self._open[report.folder]
            for member in self._members_of(running):
                member.leader = None
        elif report.answer:
            report.answer.fault += _last_words(running.folder) if report.answer.has_exited else ""
            self._finish(running, report.answer)
        elif stack := (running.folder / STACK).read_text(errors="replace"):
            self._finish(running, JobAnswer(fault=_timeout_text(running.job, stack)))
        else:
            self._finish(running, JobAnswer(fault=_ending_text(report.exit_code, running.folder)))

    def _finish(self, running: RunningJob, answer: JobAnswer) -> None:
        """Give a job its answer. The members that it leaves unanswered share that."""
        self._echo(running, has_ended=True)
        for each in (running, *self._members_of(running)):
            each.answer, each.is_sent = msgspec.structs.replace(answer), True
            del self._open[each.folder.name]

    def _members_of(self, leader: RunningJob) -> list[RunningJob]:
        return [self._open[name] for name in leader.job.members if name in self._open]

    def _echo(self, running: RunningJob, has_ended: bool = False) -> None:
        """Show a job's new output once that is due, and keep its file short."""
        if running.started is None:
            return
        is_due = running.echoed is None and time.monotonic() - running.started >= self._echo_after
        if is_due and (running.folder / OUTPUT).stat().st_size:
            running.echoed = 0
            if self._echo_after:
                _show(f"graphdiff: note: {running.name!r} is still running; its output follows\n")
        with (running.folder / OUTPUT).open("r+b") as output:
            if running.echoed is not None and running.echoed < _MOST_OUTPUT:
                output.seek(running.echoed)
                new = output.read(_MOST_OUTPUT - running.echoed)
                is_flood = output.tell() == _MOST_OUTPUT
                if is_flood or not has_ended:  # whole lines only, since half a secret would not be recognised
                    new = new[: max(new.rfind(b"\n"), new.rfind(b"\r")) + 1]
                _show(new.decode(errors="replace"))
                running.echoed += len(new)
                if is_flood:
                    running.echoed = _MOST_OUTPUT
                    _show(f"graphdiff: note: further output of {running.name!r} is left out\n")
            if output.seek(0, os.SEEK_END) > 2 * _MOST_OUTPUT:
                output.truncate(_MOST_OUTPUT)


def _show(text: str) -> None:
    sys.stderr.write(redacted(text))


def _timeout_text(job: Job, stack: str) -> str:
    """Word a recipe's timeout, with the innermost line of the user's code in the stack that faulthandler wrote."""
    main = stack.rpartition("Thread 0x")[2]
    frames = re.findall(r'File "([^<].*)", line (\d+)', main)
    own = [f"{file.removeprefix(job.folder + os.sep)}:{line}" for file, line in frames if not is_installed(file)]
    place = f", at {own[0]}" if own else ""
    said = f"it was stopped after {job.seconds:g} s{place}"
    importing = [file for file in re.findall(r'File "([^<].*)", line \d+ in <module>', main) if not is_installed(file)]
    if importing and not parse_target(job.target).is_script:
        script = shell.relative(importing[0], os.path.join(job.folder, job.start))
        return f"{said}, while it imported {script}. {script_advice(script)}"
    return f"{said}; GRAPHDIFF_TIMEOUT sets that limit in seconds"


def _ending_text(code: int | None, folder: Path) -> str:
    """Word the end of a process that gave no answer."""
    cause = f" ({signal.strsignal(-code)})" if code and code < 0 else ""
    return f"Python ended with code {code}{cause}{_last_words(folder)}"


def _last_words(folder: Path) -> str:
    """Return a colon and the end of the last line that a process printed, or "" if it printed nothing."""
    with (folder / OUTPUT).open("rb") as output:
        output.seek(max(output.seek(0, os.SEEK_END) - _MOST_OUTPUT, 0))
        last_line = output.read(_MOST_OUTPUT).decode(errors="replace").strip().rpartition("\n")[2]
    last_words = redacted(last_line)[-_LONGEST_QUOTE:]
    return f": {last_words}" if last_words else ""


def _lock_and_sweep(scratch: Path, exits: contextlib.ExitStack) -> None:
    """Lock the scratch folder until `exits` closes. Remove the unlocked ones, which a killed worker left behind."""
    from filelock import FileLock  # slow to import, so the worker starts first

    exits.enter_context(FileLock(scratch / _LOCK))
    for marker in list(scratch.parent.glob(f"{_PREFIX}*/{_LOCK_TAKEN}")):
        with contextlib.suppress(OSError):  # also the timeout, where the folder is in use
            other = FileLock(marker.with_name(_LOCK))
            other.acquire(timeout=0)
            other.release()
            shutil.rmtree(marker.parent)
    (scratch / _LOCK_TAKEN).touch()  # only now, or another command could sweep the folder before it is locked
