"""The two steps that `record: true` adds. The first has the token, and has ended when the second runs the code."""

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator, Sequence

from graphdiff.errors import GraphdiffError
from graphdiff.gate.dumps import ModelChange, changed_files
from graphdiff.gate.from_code import add_variants_of_its_code, changed_models, library_of
from graphdiff.git import trees
from graphdiff.git.trees import Tree
from graphdiff.github import events, git_access, handover, inputs, job_python, models, precautions, runner
from graphdiff.record.models import Model
from graphdiff.record.recorder import Recorder

_COMMAND_FILES = ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")


def prepare() -> int:
    """Fetch the commits, which the next step cannot do without the token. Return the exit code."""
    precautions.refuse_privileged_event()
    event, token = inputs.event(), inputs.text("token")
    with contextlib.closing(git_access.open_checkout(token)) as repository:
        precautions.refuse_kept_credentials(repository, token)
        span = events.range_of(events.History(repository), event, event.get("pull_request"), inputs.text("base"))
    runner.set_outputs(
        base=span.base or "",
        head=span.head,
        folder=tempfile.mkdtemp(prefix="graphdiff-recorded-", dir=os.environ.get("RUNNER_TEMP")),
        hidden=" ".join(precautions.variables_holding(token)),
    )
    return 0


def record() -> int:
    """Record the configured models, and leave the graphs for the step that judges. Return the exit code."""
    precautions.refuse_privileged_event()
    with contextlib.closing(git_access.open_checkout("")) as repository:
        base, head = (
            trees.of_commit(repository, commit or None, commit[:10] or "nothing")
            for commit in (inputs.text("old"), inputs.text("new"))
        )
        folder = inputs.text("recorded")
        with (
            _without_command_files(),
            Recorder(repository, _enter_job_environment(), trusts_cache=False, echo_after=math.inf) as recorder,
        ):
            wanted = models.wanted(head, inputs.paths(repository), handover.noting(folder, recorder.lister(head)))
            for changed in _recorded(recorder, wanted, base, head):
                handover.write(folder, changed)
    if not wanted:
        runner.annotate("warning", "`record: true` found no configured model, so no code was checked.")
    return 0


def _recorded(recorder: Recorder, wanted: Sequence[Model], base: Tree, head: Tree) -> Iterator[ModelChange]:
    """Record both sides of each model that is not stored, and of the others the new side and the variants."""
    yield from changed_models(recorder, base, head, [model for model in wanted if not model.recipe.output], head)
    stored = [model for model in wanted if model.recipe.output]
    snapshots = _changed_snapshots(stored, base, head)
    library = library_of(list(snapshots.values()))
    for model, found in zip(stored, recorder.record([(model, head) for model in stored], head), strict=True):
        if isinstance(found, GraphdiffError):
            yield ModelChange(model.name, model.name, error=found)
            continue
        recorded = ModelChange(model.name, model.name, new=found.graph)
        if changed := snapshots.get(model.name):
            add_variants_of_its_code(recorder, changed, base, head, library)
            recorded.variants = changed.variants
        yield recorded


def _changed_snapshots(stored: Sequence[Model], base: Tree, head: Tree) -> dict[str, ModelChange]:
    paths = [model.name for model in stored if model.name in head.blobs]
    loaded = (file.loaded() for file in changed_files(base, head, paths)) if paths else ()
    return {changed.path: changed for changed in loaded if changed}


def _enter_job_environment() -> str:
    """Switch to the job's own library path, which decides the libpython, and return the job's Python."""
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    if libraries := inputs.text("job-libraries"):
        environment["LD_LIBRARY_PATH"] = libraries
    python = job_python.prepared(inputs.text("python") or "python", environment)
    os.environ.clear()
    os.environ.update(environment)
    return python


@contextlib.contextmanager
def _without_command_files() -> Iterator[None]:
    """Hide the files through which a step sets up the later ones, and empty them afterwards."""
    files = [os.environ.pop(name) for name in _COMMAND_FILES if name in os.environ]
    try:
        yield
    finally:
        for path in files:  # their names can be guessed
            with contextlib.suppress(OSError):
                os.truncate(path, 0)
