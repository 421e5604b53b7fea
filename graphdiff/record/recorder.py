"""Record models from their code, at any revision: from the cache if it has the answer, and else in the worker."""

import contextlib
import math
import os
import shutil
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from itertools import product
from typing import TYPE_CHECKING, Any

from msgspec import structs

from graphdiff import shell
from graphdiff.config.loading import nearest_config
from graphdiff.errors import GraphdiffError
from graphdiff.formats import read_data
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Tree, TreeKind, importable_modules, of_commit
from graphdiff.graph.code import Variant
from graphdiff.graph.model import Graph
from graphdiff.graph.recording import Recording, given_limits
from graphdiff.graph.target import parse_target
from graphdiff.progress import announce
from graphdiff.project import path_within
from graphdiff.record.borrowing import Loan, lend, loan_for
from graphdiff.record.cache import Cache
from graphdiff.record.interpreter import project_python
from graphdiff.record.job import CarryOver, Convert, Job, JobAnswer, ListMembers, Measure, Refer, Task
from graphdiff.record.models import Lister, Model
from graphdiff.record.states import files_of
from graphdiff.weights.conversion import Port

if TYPE_CHECKING:
    from graphdiff.record.worker_client import RunningJob, Worker

_DEFAULT_SECONDS = 1800
_PATIENCE_SECONDS = 30  # before a recipe's output is shown
_MOST_AT_ONCE = 4  # each holds a whole model in memory
_FEWEST_IN_A_LIBRARY = 3  # so many models from one module share its import
_SECONDS_FOR_A_CALL = 60  # a method that nobody asked for may loop until an end that drawn weights never give

Side = tuple[Model, Tree | None]


@dataclass
class Recorded:
    name: str
    dot: str
    is_recipe_lent: bool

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


@dataclass(eq=False)
class _Request:
    """One job on its way: from the cache, or else through the worker."""

    model: Model
    side: Tree | None
    job: Job
    is_cached: bool
    answer: JobAnswer | None = None
    running: "RunningJob | None" = None
    missing: Sequence[str] = ()  # the files and submodules of its revision that the clone lacks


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
        self._shared_paths = cache(partial(_shared_paths, self._root))
        self._files_of = cache(partial(files_of, self._root))
        self._repository, self._sides = repository, set[Tree]()
        self._modules_of = cache(importable_modules)
        self.cached_sides: dict[str, None] = {}  # the labels of the sides that the cache answered for

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def record(self, wanted: Sequence[tuple[Model, Tree]], today: Tree) -> list[Recorded | UnbuiltError]:
        """Record each model at its revision, and make sure that it ran that revision's code.

        A revision that lacks the recipe borrows it from `today`.
        """
        sides = {id(side): side for _, side in wanted}
        self._sides.update([today, *sides.values()])
        if len(wanted) < _FEWEST_IN_A_LIBRARY * len(sides):
            return self._results([self._request(model, side, today) for model, side in wanted])
        results: dict[int, Recorded | UnbuiltError] = {}
        for (
            side
        ) in sides.values():  # in turn, since one side's recordings serve every model that the other leaves alone
            own = {place: self._request(model, side, today) for place, (model, at) in enumerate(wanted) if at is side}
            results |= zip(own, self._results(list(own.values())), strict=True)
        return [results[place] for place in range(len(wanted))]

    def record_on_disk(self, models: Sequence[Model], working_tree: Tree | None) -> list[Recorded | UnbuiltError]:
        """Record each model as it is now, wherever its code comes from."""
        return self._results([self._request(model, working_tree, None) for model in models])

    @property
    def has_torch(self) -> bool:
        return self._python != sys.executable or bool(find_spec("torch"))

    def record_variants(
        self, variants: Sequence[Variant], old: Side, new: Side, today: Tree | None, newly_named: Sequence[Variant]
    ) -> list[list[Recorded | UnbuiltError]]:
        """Record the old and the new model with each variant. One that calls a method needs `today`.

        For a variant that only the new recipe names, the old side borrows that recipe.
        """
        requests = []
        for variant, own in product(variants, (old, new)):
            model, side = own
            recipe, loan = replace(model.recipe, how=model.recipe.how._replace(variant=variant)), None
            if variant in newly_named and own is old and today and side and new[1]:
                loan = loan_for(recipe, new[1], side, replaces_its_own=True)
            requests.append(self._request(replace(model, recipe=recipe), side, today, loan=loan))
        found = self._results(requests)
        return [found[start : start + 2] for start in range(0, len(found), 2)]

    def port(
        self, old: tuple[Model, Tree | None], new: tuple[Model, Tree | None], today: Tree | None, task: CarryOver
    ) -> Port | None:
        """Carry the old model's weights over to the new one. Without `today`, both are taken as they are on disk."""
        request = self._request(*new, today, task, is_cached=not task.converter and not task.keeps_initial)
        if not request.answer:
            self.prepare(*old, today, Refer(task.reference))
        return self._answer(request).port

    def prepare(self, model: Model, side: Tree | None, today: Tree | None, task: Task) -> None:
        """Build a model for a task that leaves its result in the shared folder."""
        self._answer(self._request(model, side, today, task, is_cached=False))

    def lister(self, side: Tree | None) -> Lister:
        """Return the function that gets the arguments of a model which stands for many, as this revision lists them."""

        def listed(family: Model) -> Any:
            model = replace(family, recipe=replace(family.recipe, model=family.recipe.lister), inputs=())
            return self._answer(self._request(model, side, None, ListMembers())).listed

        return listed

    def perform(self, task: Convert | Measure, name: str) -> JobAnswer:
        """Carry out a task for which no model is built."""
        job = Job("", os.curdir, Recording(), (), self._root, self._root, _time_limit(), task=task)
        self._worker.start(running := self._running(job, name))
        while not (answer := self._worker.answer(running)):
            announce(f"{name}: {running.step}")
            self._worker.wait()
        return answer

    @property
    def shared_folder(self) -> str:
        return self._worker.shared_folder

    def _request(
        self,
        model: Model,
        side: Tree | None,
        today: Tree | None,
        task: Task = None,
        is_cached: bool = True,
        loan: Loan | None = None,
    ) -> _Request:
        recipe = model.recipe
        how = recipe.how._replace(**given_limits.get())
        job = Job(recipe.model, recipe.folder, how, model.inputs, self._root, self._root, _time_limit(), task=task)
        if side and today:
            job.sources = [path for path in side.blobs if path.endswith(".py")]
            job.loan = (loan or loan_for(recipe, today, side)) if side.kind is not TreeKind.WORKING_TREE else None
        if recipe.how.variant and recipe.how.variant.calls_a_method:
            assert side and today
            job.access.is_unasked, job.seconds = True, min(job.seconds, _SECONDS_FOR_A_CALL)
        elif parse_target(job.target).is_script:
            job.access.is_unasked, job.access.shared = True, self._shared_paths(recipe.folder)
            if not side:
                _make_folder_the_root(job)
        elif side and side.kind is not TreeKind.WORKING_TREE:
            job.access.shared = self._shared_paths(recipe.folder)
        request = _Request(model, side, job, is_cached)
        if side and side.kind is TreeKind.COMMIT and not side.commits:
            request.answer = JobAnswer(fault="there is no commit yet", is_absent=True)
        elif self._cache and side and is_cached:
            request.answer = self._cache.find(job, self._files_of(side), only_own=not self._trusts_cache)
            self.cached_sides |= {side.label: None} if request.answer and not task and self._trusts_cache else {}
        return request

    def _answer(self, request: _Request) -> JobAnswer:
        """Carry out one request, and raise if its model cannot be built."""
        if isinstance(result := self._results([request])[0], UnbuiltError):
            raise result
        assert request.answer
        return request.answer

    def _results(self, requests: list[_Request]) -> list[Recorded | UnbuiltError]:
        while sys.platform == "linux" and (libraries := _libraries(requests)):  # elsewhere a fork is not safe
            for library in libraries:
                self._start(library, shares_import=True)
                self._wait_for(library, starts_jobs=False)  # those that need another attempt share its import too
        self._wait_for(requests)
        return list(map(_result, requests))

    def _wait_for(self, requests: list[_Request], starts_jobs: bool = True) -> None:
        at_once = min(max(os.cpu_count() or 2, 2), _MOST_AT_ONCE)
        while waiting := [each for each in requests if not each.answer and (starts_jobs or each.running)][:at_once]:
            for request in waiting:
                if not request.running:
                    self._start([request])
                self._collect(request)
            if all(request.running and not request.answer for request in waiting):
                announce(_progress(waiting, sum(not each.answer for each in requests)))
                self._worker.wait()

    def _start(self, requests: list[_Request], shares_import: bool = False) -> None:
        """Check the revision out, and start one job, or several that branch off one import."""
        side, first = requests[0].side, requests[0].job
        main, missing = self._running(first, requests[0].model.name), list[str]()
        if first.access.is_unasked or (side and side.kind is not TreeKind.WORKING_TREE):
            first.folder = str(main.folder / "code" / os.path.basename(self._root))
            missing = _check_out(side, first)
            if first.loan and not lend(first.loan, first.folder):
                first.loan = None
        own_modules = self._own_modules(side)
        for request in requests:
            request.job.folder, request.job.loan, request.missing = first.folder, first.loan, missing
            request.job.access, request.job.own_modules = first.access, own_modules
            request.running = self._running(request.job, request.model.name, main) if shares_import else main
        if members := [request.running for request in requests if request.running and shares_import]:
            main.job = structs.replace(first, members=tuple(member.folder.name for member in members))
        for running in (*members, main):
            self._worker.start(running)

    def _own_modules(self, side: Tree | None) -> frozenset[str]:
        """Return the modules that the project has in any of the versions at hand, or at its last commit."""
        sides = filter(None, (side, self._head, *self._sides))
        return frozenset(name for each in sides for name in self._modules_of(each))

    @cached_property
    def _head(self) -> Tree | None:
        return of_commit(self._repository, self._repository.commit("HEAD"), "HEAD") if self._repository else None

    def _collect(self, request: _Request) -> None:
        """Take a job's answer if it is there, and keep it in the cache."""
        job, side, missing = request.job, request.side, request.missing
        if not request.running or not (answer := self._worker.answer(request.running)):
            return
        shutil.rmtree(request.running.folder, ignore_errors=True)
        if answer.blocked and (access := job.access.after(answer.blocked)):
            job.access, request.running = access, None
            return
        if answer.lacking and answer.lacking not in job.stand_ins:
            job.stand_ins, request.running = (*job.stand_ins, answer.lacking), None
            return
        request.answer = answer
        if answer.fault:
            answer.fault += answer.blocked.advice() if answer.blocked else ""
            answer.fault += f"; this clone lacks {missing[0]} as that revision has it" if missing else ""
            answer.fault += " (with today's recipe, as it has none)" if job.loan else ""
            answer.is_absent, answer.is_broken = (flag and not missing for flag in (answer.is_absent, answer.is_broken))
            if job.access.is_unasked and answer.blocked and answer.blocked.is_elsewhere:
                answer.is_broken = False  # it may well run with the rights that it was denied
        read = [f"{path}/" for _, path, _ in answer.reads.paths] if answer.reads else []
        is_whole = not any(path.startswith(f"{lacking}/") for lacking in missing for path in read)
        if self._cache and side and request.is_cached and is_whole:
            self._cache.keep(job, self._files_of(side), answer)

    def _running(self, job: Job, name: str, leader: "RunningJob | None" = None) -> "RunningJob":
        from graphdiff.record.worker_client import RunningJob

        return RunningJob(job, self._worker.new_folder(), name, leader=leader)

    @cached_property
    def _worker(self) -> "Worker":
        from graphdiff.record.worker_client import Worker

        if threading.current_thread() is threading.main_thread():
            self._exits.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
            )
        return self._exits.enter_context(contextlib.closing(Worker(self._python, self._echo_after, self._needs_torch)))


def _progress(running: list[_Request], unanswered: int) -> str:
    """Return a line for each job that runs, with its model, its side and its step, and one for those that wait."""
    lines = []
    for request in running:
        assert request.running
        side = f", {request.side.label}" if request.side else ""
        variant = ", a variant" if request.job.how.variant else ""
        lines.append(f"{request.model.name}{side}{variant}: {request.running.step}")
    if unanswered > len(running):
        lines.append(f"{unanswered - len(running)} more to record")
    return "\n".join(lines)


def _shared_paths(root: str, folder: str) -> list[str]:
    """Return the paths that today's configuration shares. A revision's own has no say in that."""
    config = nearest_config(os.path.join(root, folder))
    paths = (os.path.join(os.path.realpath(config.folder), path) for path in config.shared_paths)
    return [os.path.relpath(path, root).replace(os.sep, "/") for path in paths]


def _make_folder_the_root(job: Job) -> None:
    """Outside git, the recipe's folder is what gets copied. A script beyond it is run where it is."""
    folder = os.path.realpath(os.path.join(job.root, job.start))
    target = parse_target(job.target)
    file = os.path.join(folder, target.module)
    job.target = str(target._replace(module=path_within(folder, file) or file))
    job.access.shared = [shell.relative(os.path.join(job.root, path), folder) for path in job.access.shared]
    job.root, job.start = folder, ""


def _check_out(side: Tree | None, job: Job) -> list[str]:
    """Write a revision into the job's folder, and settle what the job may write to. Return what the clone lacks."""
    from graphdiff.git.checkout import check_out, check_out_folder
    from graphdiff.record.confinement import can_confine, writable_folders

    access = job.access
    if access.attempt == 1:
        access.is_confined = access.may_link = can_confine()
    if side:
        checkout = check_out(side, job.folder, access.shared, access.may_link)
    else:
        checkout = check_out_folder(job.root, job.folder, access.shared)
    access.left_out = checkout.left_out
    if access.is_confined:
        shared = [os.path.realpath(os.path.join(job.root, path)) for path in access.shared]
        access.writable = [*writable_folders({job.root, *checkout.linked}), *shared]
    return checkout.missing


def _libraries(requests: list[_Request]) -> list[list[_Request]]:
    """Return the open requests of each large group of models that one import of their module can serve."""
    groups: dict[object, list[_Request]] = {}
    for request in requests:
        job = request.job
        if parse_target(job.target).is_script:
            continue
        key = id(request.side), parse_target(job.target).module, job.start, job.how, job.inputs, str(job.loan)
        groups.setdefault(key, []).append(request)
    libraries: dict[object, list[_Request]] = {}
    for number, group in enumerate(groups.values()):
        if len(group) >= _FEWEST_IN_A_LIBRARY:
            for request in (request for request in group if not request.answer):
                libraries.setdefault((number, repr(request.job.access), request.job.stand_ins), []).append(request)
    return list(libraries.values())


def _result(request: _Request) -> Recorded | UnbuiltError:
    answer, is_compared = request.answer, request.job.sources is not None
    assert answer
    if answer.fault:
        return UnbuiltError(request.model, request.side if is_compared else None, answer)
    return Recorded(request.model.name, answer.dot, bool(request.job.loan))


def _time_limit() -> float:
    text = os.environ.get("GRAPHDIFF_TIMEOUT") or str(_DEFAULT_SECONDS)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return min(float(text), 1e6)
    raise GraphdiffError(f"GRAPHDIFF_TIMEOUT cannot be {text!r}; give a number of seconds")
