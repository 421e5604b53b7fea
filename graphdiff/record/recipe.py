"""In the recording process: import the user's recipe, record its model, and word what went wrong."""

import contextlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from typing import Any

import msgspec

from graphdiff import shell
from graphdiff.errors import GraphdiffError
from graphdiff.formats.dot import stable_writer
from graphdiff.graph.facts import StandIn
from graphdiff.graph.target import parse_target
from graphdiff.record import require_numpy, require_torch
from graphdiff.record.blocking import blocked_by
from graphdiff.record.confinement import confine
from graphdiff.record.copying import Copier
from graphdiff.record.job import CarryOver, Convert, Job, JobAnswer, ListMembers, Measure, RunAsShipped
from graphdiff.record.origin import AbsentError, verify_origin
from graphdiff.record.reads import ReadWatcher, is_installed
from graphdiff.record.redirect import Redirect
from graphdiff.redaction import look_at_environment, redacted
from graphdiff.weights.conversion import Port


def answer_to(job: Job, branch_off: Callable[[], Job] | None = None) -> JobAnswer:
    """Record the job's model. This changes the process for good, so each job needs its own.

    `branch_off` is called once the recipe's module is imported, and returns a member's job in each member's process.
    """
    copier = Copier(job.folder, job.access.left_out) if job.folder != job.root else None
    try:
        return _recorded(job, branch_off, copier)
    except GraphdiffError as error:
        answer = JobAnswer(fault=str(error), is_placed=bool(error.source), is_absent=isinstance(error, AbsentError))
        answer.lacking = _stand_in_for(error)
        if copier and (cause := error.__cause__ or error.__context__):
            answer.blocked = blocked_by(cause, job, copier)
    except (Exception, SystemExit) as error:
        if os.environ.get("GRAPHDIFF_DEBUG"):
            traceback.print_exc()
        answer = _answer_for(error, job)
        answer.lacking = _stand_in_for(error)
        answer.blocked = blocked_by(error, job, copier) if copier else None
    look_at_environment()  # the recipe may have set variables that only this process knows
    answer.fault = redacted(answer.fault.replace(os.path.join(job.folder, ""), "")).encode(errors="replace").decode()
    return answer


def _stand_in_for(error: BaseException) -> StandIn | None:
    stand_ins = sys.modules.get("graphdiff.record.torch.stand_ins")  # it is there once the recipe has started
    return stand_ins.stand_in_for(error) if stand_ins else None


def _recorded(job: Job, branch_off: Callable[[], Job] | None, copier: Copier | None) -> JobAnswer:
    if isinstance(job.task, Measure):
        require_numpy()
        from graphdiff.record.shipped.tasks import measured

        return JobAnswer(drift=measured(job.task, job.shared))
    require_torch()
    from graphdiff.record.torch import Captured, entry
    from graphdiff.record.torch.advice import warning_of_training
    from graphdiff.record.torch.scripts import Script
    from graphdiff.record.torch.stand_ins import StandIns

    task = job.task
    work: Callable[[Captured], Port | None] | None = None
    if isinstance(task, RunAsShipped):
        require_numpy()
        from graphdiff.record.shipped.tasks import run_as_shipped

        work = partial(run_as_shipped, task=task, shared=job.shared)
    elif task and not isinstance(
        task, ListMembers
    ):  # before the reads are watched, and the revision's code takes the place of the working tree's
        from graphdiff.record.torch.port import tasks

        own = task.after if isinstance(task, Convert) else task
        converter = _converter(own.converter) if isinstance(own, CarryOver) and own.converter else None
        if isinstance(task, Convert):
            return tasks.convert(task, job.shared, converter)
        work = tasks.prepared(task, job, converter)
    start = os.path.join(job.folder, job.start)
    if not os.path.isdir(start):
        raise AbsentError(f"it has no folder {job.start}")
    os.chdir(start)
    if copier:
        _enter_checkout(job, copier)
    sys.path[:0] = filter(os.path.isdir, (os.getcwd(), os.path.abspath("src")))
    sys.path.append(job.folder)  # for a model in a subfolder that imports from the root
    watcher = ReadWatcher(job.folder, job.shared, copier)
    stand_ins = StandIns(job.stand_ins, job.own_modules)
    if isinstance(task, ListMembers):
        return JobAnswer(listed=_listed(_imported(job.target)()), reads=watcher.finish())

    def load() -> Any:
        if parse_target(job.target).is_script:
            return Script(parse_target(job.target))
        if not branch_off:
            with warning_of_training():
                return _imported(job.target)
        entry.use_one_thread()
        with watcher.importing():
            _module(parse_target(job.target).module)
        with watcher.paused():
            member = branch_off()
        return _imported(member.target)

    how = job.how._replace(scenarios=()) if work else job.how
    needs_weights = isinstance(task, RunAsShipped)
    with stand_ins.refusing_misuse():
        captured, classes = entry.record_recipe(load, how, job.inputs, owns_process=True, needs_weights=needs_weights)
        port = work(captured) if work else None
    stand_ins.name_in(captured.graph)
    reads = watcher.finish()
    is_self_contained = job.sources is None or verify_origin(job, classes, watcher.opened)
    dot = "" if work else stable_writer.render(captured.graph, is_private=True)
    return JobAnswer(dot, port, reads=reads if is_self_contained else None)


def _enter_checkout(job: Job, copier: Copier) -> None:
    """Turn this process away from the working tree, and fetch the files that an earlier attempt lacked."""
    access = job.access
    if access.is_confined:
        confine(job.shared, [job.shared, *access.writable])
    Redirect(job.root, job.folder, access.left_out).install()
    for path in access.copied:
        copier.fetch(os.path.join(job.folder, path))


def _converter(target: str) -> Any:
    """Import the user's converter, and forget the project's modules that came with it."""
    known, paths = set(sys.modules), list(sys.path)
    sys.path.insert(0, os.getcwd())
    try:
        return _imported(target)
    except (ImportError, AttributeError, FileNotFoundError) as error:
        raise GraphdiffError(f"cannot be imported: {error}", target) from None
    finally:
        sys.path[:] = paths
        _module.cache_clear()
        for name in set(sys.modules) - known:
            if (file := getattr(sys.modules[name], "__file__", None)) and not is_installed(file):
                del sys.modules[name]


def _listed(made: Any) -> list[Any] | dict[str, Any]:
    with contextlib.suppress(TypeError, msgspec.ValidationError):
        listed = msgspec.to_builtins(made if isinstance(made, Mapping | str) else list(made))
        return msgspec.convert(listed, list[Any] | dict[str, Any])
    raise GraphdiffError("must return a list of arguments, or a dict of them by name, that holds only plain values")


def _imported(text: str) -> Any:
    """Return what `package.module:function` or `path/to/file.py:function` names, with its arguments if it has any."""
    target = parse_target(text)
    found = reduce(getattr, target.function.split("."), _module(target.module))
    args, kwargs = target.arguments()
    return partial(found, *args, **kwargs) if target.call else found


@cache
def _module(name: str) -> Any:
    if name.endswith(".py"):
        file, name = os.path.abspath(name), os.path.basename(name).removesuffix(".py")
        sys.path.insert(0, os.path.dirname(file))
        name = f"_recipe_{name}" if name in sys.modules else name  # as for `types.py`
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return importlib.import_module(name)


def _answer_for(error: BaseException, job: Job) -> JobAnswer:
    """Word an exception of the user's code, at the last line of that code on the way to it."""
    said = str(error).strip().partition("\n")[0]
    frames = traceback.extract_tb(error.__traceback__)
    places = [(f.filename, f.lineno) for f in frames if not f.filename.startswith("<") and not is_installed(f.filename)]
    if isinstance(error, SyntaxError) and error.filename:
        said, places = error.msg, [(error.filename, error.lineno)]
    fault, words = f"{type(error).__name__}: {said}", said.lower().replace("_", " ").split()
    if "meta" in words:
        fault += " (a large model is built on the meta device, where its weights have no values)"
    elif "cuda" in words or "nvidia" in words or any(f"{os.sep}triton{os.sep}" in f.filename for f in frames):
        fault += " (recording needs no GPU, and runs no kernels for one: build the model with the project's plain path)"
    elif isinstance(error, PermissionError) and parse_target(job.target).is_script:
        fault += " (a script may write only to its scratch copy: give it a relative path, or list that in shared-paths)"
    elif (advice := sys.modules.get("graphdiff.record.torch.advice")) and (more := advice.advice_for(error)):
        fault += f" ({more})"
    has_exited = isinstance(error, SystemExit) and isinstance(error.code, int)
    is_guessed = bool(job.how.variant and job.how.variant.needs)  # the recipe itself has run on this revision
    is_broken = not job.loan or is_guessed or type(error) is SyntaxError
    if not places:
        return JobAnswer(fault=fault, has_exited=has_exited, is_broken=is_broken)
    file, line = places[-1]
    # A borrowed recipe may import a module that the revision does not have yet.
    is_absent = (
        bool(job.loan and file == os.path.join(job.folder, job.loan.path)) and type(error) is ModuleNotFoundError
    )
    fault = f"{shell.relative(file, job.folder)}:{line}: {fault}"
    return JobAnswer(fault=fault, is_placed=True, is_absent=is_absent, has_exited=has_exited, is_broken=is_broken)
