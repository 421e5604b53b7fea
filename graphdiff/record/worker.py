"""The worker process. It imports torch once, and runs each job in a child process, so no recipe affects another.

graphdiff sends it the folder of each job, a line each. When that input ends, graphdiff has finished or was killed,
and the worker stops its children and removes the scratch folder.
"""

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import queue
import random
import shutil
import signal
import sys
import threading
import warnings
from importlib import import_module
from pathlib import Path

import msgspec

from graphdiff import progress
from graphdiff.errors import GraphdiffWarning
from graphdiff.files import write_atomically
from graphdiff.record.job import ANSWER, EXIT_CODE, JOB, OUTPUT, STACK, STEP, Job
from graphdiff.record.recipe import answer_to

POLL_SECONDS = 0.02


def main(scratch: str, preloads_torch: bool) -> None:
    waiting, cleaning_up = queue.SimpleQueue[Path](), threading.Lock()
    threading.Thread(target=_take_jobs, args=(Path(scratch), waiting, cleaning_up), daemon=True).start()
    can_fork = sys.platform == "linux"  # elsewhere the system's libraries do not survive a fork
    if can_fork and preloads_torch:
        gc.disable()  # torch's objects all stay, so the collector would scan them in vain, now and in each job
        with contextlib.suppress(Exception):  # each job then reports it
            import_module("graphdiff.record.torch.entry")
        gc.freeze()
        gc.enable()
    context = multiprocessing.get_context("fork") if can_fork else multiprocessing.get_context("spawn")
    running: dict[Path, multiprocessing.process.BaseProcess] = {}
    while True:
        with contextlib.suppress(queue.Empty):
            folder = waiting.get(timeout=POLL_SECONDS)
            with cleaning_up:
                running[folder] = context.Process(target=_run_job, args=(folder,))
                running[folder].start()
        for folder in [folder for folder, child in running.items() if not child.is_alive()]:
            with cleaning_up:
                write_atomically(str(folder / EXIT_CODE), str(running.pop(folder).exitcode))


def _take_jobs(scratch: Path, waiting: "queue.SimpleQueue[Path]", cleaning_up: threading.Lock) -> None:
    """Queue the jobs that graphdiff sends. At the end of the input, clean up and end the worker."""
    with open(os.dup(0), "rb", buffering=0) as lines:  # unbuffered, since a fork would copy the buffer's lock
        for line in lines:
            waiting.put(scratch / line.decode().strip())
    cleaning_up.acquire()
    for child in multiprocessing.active_children():
        child.kill()
        child.join(1)
    shutil.rmtree(scratch, ignore_errors=True)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)  # also whatever the recipes started
    os._exit(0)


def _run_job(folder: Path) -> None:
    """Record one model, or import the module of several and record each in a process of its own."""
    job = _enter(folder)

    def branch_off() -> Job:
        nonlocal folder
        faulthandler.cancel_dump_traceback_later()  # its thread would not survive the fork, and its lock would
        state = random.getstate()  # Python seeds it anew after a fork
        folder = _fork_for_each([folder.parent / name for name in job.members])
        random.setstate(state)
        return _enter(folder)

    answer = answer_to(job, branch_off if job.members else None)
    write_atomically(str(folder / ANSWER), msgspec.json.encode(answer).decode())
    os._exit(0)  # tearing torch down takes half a second, and a thread of the recipe's may never end


def _enter(folder: Path) -> Job:
    """Return a folder's job, with its time limit set and all that this process prints going to its files."""
    job = msgspec.json.decode((folder / JOB).read_bytes(), type=Job)
    with (folder / OUTPUT).open("ab") as output, open(os.devnull) as nothing:
        for file, descriptor in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(file.fileno(), descriptor)
    faulthandler.dump_traceback_later(job.seconds, exit=True, file=os.open(folder / STACK, os.O_WRONLY | os.O_CREAT))
    step, show_warning = (folder / STEP).open("w", buffering=1, errors="replace"), warnings.showwarning
    progress.listener.set(lambda text: print(text, file=step))
    warnings.showwarning = lambda message, category, *place: (
        print(f"graphdiff: warning: {message}", file=sys.__stderr__)
        if category is GraphdiffWarning
        else show_warning(message, category, *place)
    )
    return job


def _fork_for_each(folders: list[Path]) -> Path:
    """Return each folder in a process of its own, one for each core at a time. This process ends after the last."""
    running: dict[int, Path] = {}
    gc.freeze()  # a child's collector would else copy every page
    while folders or running:
        if folders and len(running) < len(os.sched_getaffinity(0)):
            if not (child := os.fork()):
                return folders[0]
            running[child] = folders.pop(0)
        else:
            child, status = os.wait()
            if folder := running.pop(child, None):
                write_atomically(str(folder / EXIT_CODE), str(os.waitstatus_to_exitcode(status)))
    os._exit(0)
