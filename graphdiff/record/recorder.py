"""Record models from their code, at any revision: from the cache if it has the answer, and else in the worker."""

import contextlib
import math
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from graphdiff.errors import GraphdiffError
from graphdiff.formats import read_data
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Tree, TreeKind
from graphdiff.graph.model import Graph
from graphdiff.graph.recording import Recording
from graphdiff.record.borrowing import lend, loan_for
from graphdiff.record.cache import Cache
from graphdiff.record.interpreter import project_python
from graphdiff.record.job import CarryOver, Convert, Job, JobAnswer, Measure, Refer, Task
from graphdiff.record.models import Model
from graphdiff.record.states import files_of
from graphdiff.weights.conversion import Port

if TYPE_CHECKING:
    from graphdiff.record.worker_client import RunningJob, Worker

_DEFAULT_SECONDS = 1800
_PATIENCE_SECONDS = 30  # before a recipe's output is shown
_POLL_SECONDS = 0.02
_MOST_AT_ONCE = 4  # each holds a whole model in memory


@dataclass
class Recorded:
    name: str
    dot: str
    is_recipe_lent: bool
    is_traced: bool  # all that the recipe read is known, and none of it is a file of another revision
    port: Port | None = None

    @cached_property
    def graph(self) -> Graph:
        return read_data(self.dot.encode(), self.name)


class UnbuiltError(GraphdiffError):
    """A model could not be recorded. `answer` says why."""

    def __init__(self, model: Model, side: Tree | None, answer: JobAnswer) -> None:
        self.answer = answer
        if side is None:
            super().__init__(answer.fault, None if answer.is_placed else model.recipe.model)
            return
        commit = side.commits[0][:10] if side.kind is TreeKind.COMMIT and side.commits else ""
        place = f"in the {side.label}" if side.kind is not TreeKind.COMMIT else f"at {side.label}"
        place += f" ({commit})" if commit not in side.label else ""
        super().__init__(f"cannot be built {place}: {answer.fault}", model.name)


class Recorder:
    """Use it in a `with` block, which ends the worker. Outside git there is no repository, and no cache."""

    def __init__(
        self,
        repository: Repository | None,
        python: str | None = None,
        trusts_cache: bool = True,
        echo_after: float = _PATIENCE_SECONDS,
        needs_torch: bool = True,
    ) -> None:
        self._root = os.path.realpath(repository.root if repository else os.curdir)
        self._python = (
            python or (None if not needs_torch or find_spec("torch") else project_python(self._root)) or sys.executable
        )
        self._trusts_cache = trusts_cache and not os.environ.get("GRAPHDIFF_NO_CACHE")
        self._echo_after, self._needs_torch, self._exits = echo_after, needs_torch, contextlib.ExitStack()
        git_folder = repository.line("rev-parse", "--git-common-dir") if repository else None
        self._cache = (
            Cache(os.path.join(self._root, git_folder, "graphdiff-cache"), self._python) if git_folder else None
        )
        self._files_of = cache(partial(files_of, self._root))
        self.cached_sides: dict[str, None] = {}  # the labels of the sides that the cache answered for

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def record(self, wanted: Sequence[tuple[Model, Tree]], today: Tree) -> list[Recorded | UnbuiltError]:
        """Record each model at its revision, and make sure that it ran that revision's code.

        A revision that lacks the recipe borrows it from `today`.
        """
        return self._record_all([self._steps(model, side, today) for model, side in wanted])

    def record_on_disk(self, models: Sequence[Model], working_tree: Tree | None) -> list[Recorded | UnbuiltError]:
        """Record each model as it is now, wherever its code comes from."""
        return self._record_all([self._steps(model, working_tree, None) for model in models])

    def port(
        self, old: tuple[Model, Tree | None], new: tuple[Model, Tree | None], today: Tree | None, task: CarryOver
    ) -> Port | None:
        """Carry the old model's weights over to the new one. Without `today`, both are taken as they are on disk."""
        is_cached = not task.converter and not task.keeps_initial
        if is_cached and (answer := self._cached(self._job(*new, today, task), new[1])):
            return answer.port
        self.prepare(*old, today, Refer(task.reference))
        (result,) = self._record_all([self._steps(*new, today, task, is_cached)])
        if isinstance(result, UnbuiltError):
            raise result
        return result.port

    def prepare(self, model: Model, side: Tree | None, today: Tree | None, task: Task) -> None:
        """Build a model for a task that leaves its result in the shared folder."""
        (result,) = self._record_all([self._steps(model, side, today, task, is_cached=False)])
        if isinstance(result, UnbuiltError):
            raise result

    def perform(self, task: Convert | Measure, name: str) -> JobAnswer:
        """Carry out a task for which no model is built."""
        job = Job("", os.curdir, Recording(), (), self._root, self._root, _time_limit(), task=task)
        running, _ = self._start(job, name, None)
        while not (answer := self._worker.answer(running)):
            time.sleep(_POLL_SECONDS)
        return answer

    @property
    def shared_folder(self) -> str:
        return self._worker.shared_folder

    def _record_all(self, waiting: list[Iterator[Recorded | UnbuiltError | None]]) -> list[Recorded | UnbuiltError]:
        results, unfinished = {}, dict(enumerate(waiting))
        at_once = min(max(os.cpu_count() or 2, 2), _MOST_AT_ONCE)
        while unfinished:
            before = len(unfinished)
            for place in list(unfinished)[:at_once]:
                if result := next(unfinished[place]):
                    results[place] = result
                    del unfinished[place]
            time.sleep(_POLL_SECONDS if len(unfinished) == before else 0)
        return [results[place] for place in range(len(waiting))]

    def _job(self, model: Model, side: Tree | None, today: Tree | None, task: Task) -> Job:
        recipe = model.recipe
        job = Job(
            recipe.model, recipe.folder, recipe.how, model.inputs, self._root, self._root, _time_limit(), task=task
        )
        if side and today:
            job.sources = [path for path in side.blobs if path.endswith(".py")]
            job.loan = loan_for(recipe, today, side) if side.kind is not TreeKind.WORKING_TREE else None
        return job

    def _cached(self, job: Job, side: Tree | None) -> JobAnswer | None:
        return self._cache.find(job, self._files_of(side)) if self._cache and side and self._trusts_cache else None

    def _steps(
        self, model: Model, side: Tree | None, today: Tree | None, task: Task = None, is_cached: bool = True
    ) -> Iterator[Recorded | UnbuiltError | None]:
        """Yield None while the model is being recorded, and then the result."""
        compared = side if today else None
        if side and side.kind is TreeKind.COMMIT and not side.commits:
            yield UnbuiltError(model, side, JobAnswer(fault="there is no commit yet", is_absent=True))
        job = self._job(model, side, today, task)
        answer = self._cached(job, side) if is_cached else None
        if answer and side:
            self.cached_sides[side.label] = None
        else:
            running, missing = self._start(job, model.name, side)
            while not (answer := self._worker.answer(running)):
                yield None
            shutil.rmtree(running.folder, ignore_errors=True)
            if answer.fault:
                answer.fault += f"; this clone lacks {missing[0]} as that revision has it" if missing else ""
                answer.fault += " (with today's recipe, as it has none)" if job.loan else ""
                answer.is_absent, answer.is_broken = (
                    flag and not missing for flag in (answer.is_absent, answer.is_broken)
                )
                yield UnbuiltError(model, compared, answer)
            read = [f"{path}/" for _, path, _ in answer.reads.paths] if answer.reads else []
            is_whole = not any(path.startswith(f"{lacking}/") for lacking in missing for path in read)
            if self._cache and side and is_cached and is_whole:
                self._cache.keep(job, self._files_of(side), answer)
        yield Recorded(model.name, answer.dot, bool(job.loan), bool(answer.reads), answer.port)

    def _start(self, job: Job, name: str, side: Tree | None) -> tuple["RunningJob", list[str]]:
        """Check the revision out and start the job. Return it, with the files and submodules that the clone lacks."""
        from graphdiff.git.checkout import check_out
        from graphdiff.record.worker_client import RunningJob

        folder, missing = self._worker.new_folder(), []
        if side and side.kind is not TreeKind.WORKING_TREE:
            job.folder = str(folder / "code" / os.path.basename(self._root))
            missing = check_out(side.repository, side.commits[0] if side.kind is TreeKind.COMMIT else None, job.folder)
            if job.loan and not lend(job.loan, job.folder):
                job.loan = None
        self._worker.start(running := RunningJob(job, folder, name))
        return running, missing

    @cached_property
    def _worker(self) -> "Worker":
        from graphdiff.record.worker_client import Worker

        if threading.current_thread() is threading.main_thread():
            self._exits.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
            )
        return self._exits.enter_context(contextlib.closing(Worker(self._python, self._echo_after, self._needs_torch)))


def _time_limit() -> float:
    text = os.environ.get("GRAPHDIFF_TIMEOUT") or str(_DEFAULT_SECONDS)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return min(float(text), 1e6)
    raise GraphdiffError(f"GRAPHDIFF_TIMEOUT cannot be {text!r}; give a number of seconds")
