"""Record several revisions at once, each in a folder and a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import msgspec

from graphdiff.errors import GraphdiffError
from graphdiff.formats import read_data
from graphdiff.git.checkout import check_out
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Kind, Tree
from graphdiff.graph.model import Graph
from graphdiff.record.borrowing import lend
from graphdiff.record.cache import Cache
from graphdiff.record.interpreter import project_python
from graphdiff.record.job import Answer, Job
from graphdiff.record.models import Model

# The project's Python may have another graphdiff or none, and may lack the libraries that lie beside this one.
_START = """
import importlib.util, os, sys
sys.path.append(os.path.dirname(sys.argv[1]))
spec = importlib.util.spec_from_file_location("graphdiff", os.path.join(sys.argv[1], "__init__.py"))
sys.modules["graphdiff"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["graphdiff"])
from graphdiff.record.worker import main
files, sys.argv[1:] = sys.argv[2:], []
main(*files)
"""
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_OF_THE_HOOK = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


class Recorded(NamedTuple):
    graph: Graph
    is_recipe_lent: bool


class UnbuiltError(GraphdiffError):
    def __init__(self, model: Model, side: Tree, reason: str, is_absent: bool = False) -> None:
        self.reason, self.is_absent = reason, is_absent
        commit = side.commits[0][:10] if side.kind is Kind.COMMIT and side.commits else ""
        place = f"in the {side.label}" if side.kind is not Kind.COMMIT else f"at {side.label}"
        place += f" ({commit})" if commit not in side.label else ""
        super().__init__(f"cannot be built {place}: {reason}", model.name)


class Recorder:
    def __init__(self, repository: Repository, python: str | None = None, trusts_cache: bool = True) -> None:
        self._trusts_cache = trusts_cache
        self._repository, self._root = repository, os.path.realpath(repository.root)
        self._python = python or (None if find_spec("torch") else project_python(self._root)) or sys.executable
        self._cache = os.path.join(
            self._root, repository.line("rev-parse", "--git-common-dir") or "", "graphdiff-cache"
        )

    def record(self, model: Model, sides: Sequence[Tree], today: Tree) -> list[Recorded | UnbuiltError]:
        return self.record_each([(model, side) for side in sides], today)

    def record_each(self, wanted: Sequence[tuple[Model, Tree]], today: Tree) -> list[Recorded | UnbuiltError]:
        with contextlib.ExitStack() as stack:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            pending = [self._start(model, side, today, stack) for model, side in wanted]
            return [finish() for finish in pending]

    def _start(
        self, model: Model, side: Tree, today: Tree, stack: contextlib.ExitStack
    ) -> Callable[[], Recorded | UnbuiltError]:
        if side.kind is Kind.COMMIT and not side.commits:
            return lambda: UnbuiltError(model, side, "there is no commit yet", is_absent=True)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="graphdiff-"))).resolve()
        job, missing = self._job(model, side, today, str(scratch / "code" / os.path.basename(self._root)))
        cache = Cache(self._cache, self._python, job)
        cached = cache.find() if self._trusts_cache else None
        process = None if cached else self._spawn(job, scratch, stack)

        def finish() -> Recorded | UnbuiltError:
            answer = cached or _answer(process, scratch)
            if answer.fault:
                advice = f"; this clone lacks its commit of the submodule {missing[0]}" if missing else ""
                advice += " (with today's recipe, as it has none)" if job.lent_file else ""
                return UnbuiltError(model, side, answer.fault + advice, answer.is_absent and not missing)
            if not cached and answer.reads:
                cache.keep(answer)
            return Recorded(read_data(answer.dot.encode(), model.name), bool(job.lent_file))

        return finish

    def _job(self, model: Model, side: Tree, today: Tree, folder: str) -> tuple[Job, list[str]]:
        recipe, sources = model.recipe, [path for path in side.blobs if path.endswith(".py")]
        job = Job(recipe.model, recipe.folder, recipe.how, model.inputs, self._root, self._root, sources)
        if side.kind is Kind.WORKING_TREE:
            return job, []
        os.makedirs(folder)
        job.folder = folder
        missing = check_out(self._repository, side.commits[0] if side.kind is Kind.COMMIT else None, folder)
        if loan := lend(recipe, today, side, folder):
            job.lent_file, job.lent_classes, job.uses_old_code = loan
        return job, missing

    def _spawn(self, job: Job, scratch: Path, stack: contextlib.ExitStack) -> "subprocess.Popen[bytes]":
        (scratch / "job").write_bytes(msgspec.json.encode(job))
        command = [self._python, "-B", "-P", "-c", _START, _PACKAGE, str(scratch / "job"), str(scratch / "answer")]
        env = {name: value for name, value in os.environ.items() if name not in _OF_THE_HOOK}
        if paths := env.get("PYTHONPATH"):  # they start at this folder, and the process at another
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        log = stack.enter_context((scratch / "log").open("wb"))
        try:
            process = subprocess.Popen(
                command, cwd=job.folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        except OSError as error:
            raise GraphdiffError(f"cannot be run: {error.strerror}", self._python) from None
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process


def _answer(process: "subprocess.Popen[bytes] | None", scratch: Path) -> Answer:
    code = process and process.wait()
    if (scratch / "answer").exists():
        return msgspec.json.decode((scratch / "answer").read_bytes(), type=Answer)
    last_words = (scratch / "log").read_text(errors="replace").strip().rpartition("\n")[2]
    return Answer(fault=f"Python ended with code {code}" + (f": {last_words}" if last_words else ""))
