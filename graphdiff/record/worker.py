"""The worker process. It imports torch once, and runs each job in a child process, so no recipe affects another.

Its standard input is a two-way pipe: the name of each job's folder comes in, and reports go out. When the pipe closes,
graphdiff was killed, and the worker removes the scratch folder and ends with all that it started.
"""

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import random
import shutil
import signal
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from multiprocessing import connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import msgspec

from graphdiff import progress
from graphdiff.errors import GraphdiffWarning
from graphdiff.record.job import JOB, OUTPUT, STACK, Job, Report
from graphdiff.record.processes import Pipe, kill_group, take_standard_input
from graphdiff.record.recipe import answer_to

# By the pipe that a child reports on: its job's folder, and the function that ends it and returns its exit code.
_Children = dict[Any, tuple[Path, Callable[[], int | None]]]


def main(scratch: str, start_method: str, preloaded: str) -> None:
    del sys.argv[1:]  # a recipe may parse them
    # Both sides run at once, and threads that spin while they wait would take the cores from each other.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    client = take_standard_input()
    _keep_from_children(client)
    if start_method == "fork" and preloaded:
        gc.disable()  # torch's objects all stay, so the collector would scan them in vain, now and in each job
        with contextlib.suppress(Exception):  # each job then reports it
            import_module(preloaded)
        gc.freeze()
        gc.enable()
    context: Any = multiprocessing.get_context(start_method)
    children: _Children = {}
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            for pipe in connection.wait([client, *children]):
                if pipe is not client:
                    _pass_on(pipe, children, client)
                    continue
                folder = Path(scratch, client.recv_bytes().decode())
                reader, writer = multiprocessing.Pipe(duplex=False)
                process = context.Process(target=_run_job, args=(folder, writer))
                process.start()
                writer.close()
                children[reader] = folder, partial(_end_process, process)
    for _, end in children.values():
        end()
    shutil.rmtree(scratch, ignore_errors=True)
    kill_group()


def _pass_on(pipe: Any, children: _Children, parent: Pipe) -> None:
    """Pass a child's next report on. When its pipe closes, report its exit code."""
    try:
        message = pipe.recv_bytes()
    except (EOFError, OSError):
        folder, end = children.pop(pipe)
        pipe.close()
        _send(parent, Report(folder.name, exit_code=end()))
    else:
        parent.send_bytes(message)


def _end_process(process: BaseProcess) -> int | None:
    process.kill()  # one that is exiting already keeps its code
    process.join()
    return process.exitcode


def _end_fork(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _run_job(folder: Path, parent: Pipe) -> None:
    """Record one model, or import the module of several and record each in a process of its own."""

    def branch_off() -> Job:
        nonlocal folder, parent
        if not job.members:
            return job
        if not _can_fork(own_threads):
            _send(parent, Report(folder.name, cannot_fork=True))
            os._exit(0)
        faulthandler.cancel_dump_traceback_later()  # its thread would not survive the fork, and its lock would
        state = random.getstate()  # Python seeds it anew after a fork
        folder, parent = _fork_for_each([folder.parent / name for name in job.members], parent)
        random.setstate(state)
        return _enter(folder, parent)

    try:
        multiprocessing.set_start_method(None, force=True)  # the recipe chooses how its own processes start
        job = _enter(folder, parent)
        own_threads = _threads() if job.members else set()
        answer = answer_to(job, branch_off if job.is_in_library else None)
        _send(parent, Report(folder.name, answer=answer))
    except BaseException as error:
        print(repr(error), file=sys.__stderr__)
    finally:
        os._exit(1)  # tearing torch down takes half a second, and a thread of the recipe's may never end


def _enter(folder: Path, parent: Pipe) -> Job:
    """Return a folder's job, with its time limit set and all that this process prints going to its output file."""
    _keep_from_children(parent)
    job = msgspec.json.decode((folder / JOB).read_bytes(), type=Job)
    with (folder / OUTPUT).open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    faulthandler.dump_traceback_later(job.seconds, exit=True, file=os.open(folder / STACK, os.O_WRONLY))
    progress.listener.set(lambda step: _send(parent, Report(folder.name, step.encode(errors="replace").decode())))
    progress.announce("building the model")
    show_others = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if category is GraphdiffWarning:
            print(f"graphdiff: warning: {message}", file=sys.__stderr__)
        else:
            show_others(message, category, *place)

    warnings.showwarning = show_warning  # type: ignore[assignment]
    return job


def _can_fork(own_threads: set[str]) -> bool:
    """Return False if an import touched CUDA, or started threads that a fork would wait for in vain.

    Only a trial tells: torch marks a spoilt fork in the child, and OpenBLAS stops its threads as the fork begins.
    """
    from graphdiff.record.torch.entry import is_in_bad_fork

    trial = os.fork()
    if trial == 0:
        os._exit(is_in_bad_fork())
    return os.waitpid(trial, 0)[1] == 0 and _threads() <= own_threads


def _threads() -> set[str]:
    return set(os.listdir("/proc/self/task"))


def _fork_for_each(folders: list[Path], parent: Pipe) -> tuple[Path, Pipe]:
    """Return each folder and its pipe in a fork, one for each core at a time. This process ends after the last."""
    children: _Children = {}
    gc.freeze()  # a child's collector would else copy every page
    while folders or children:
        if folders and len(children) < len(os.sched_getaffinity(0)):
            folder = folders.pop(0)
            reader, writer = multiprocessing.Pipe(duplex=False)
            pid = os.fork()  # a Process could not return into the recording that began before the import
            if pid == 0:
                return folder, writer
            writer.close()
            children[reader] = folder, partial(_end_fork, pid)
        else:
            for pipe in connection.wait(list(children)):
                _pass_on(pipe, children, parent)
    os._exit(0)


def _keep_from_children(pipe: Pipe) -> None:
    """Make sure that the pipe closes with this process, whatever that starts and leaves running."""
    if sys.platform != "win32":
        os.set_inheritable(pipe.fileno(), False)
        os.register_at_fork(after_in_child=pipe.close)


def _send(pipe: Pipe, report: Report) -> None:
    pipe.send_bytes(msgspec.json.encode(report))
