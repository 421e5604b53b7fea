"""A model's code against a file: its export, or a checkpoint."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from functools import partial

from graphdiff.analysis import Analysis, analyse
from graphdiff.git import sources, trees
from graphdiff.git.repository import Repository
from graphdiff.project import repository_around
from graphdiff.record import models
from graphdiff.record.own_runs import drift_between
from graphdiff.record.recorder import Recorder, UnbuiltError


def is_file(word: str) -> bool:
    """Return True if an argument beside --model names a file, and not a revision."""
    return ":" in word or os.path.isfile(word) or word.endswith((".onnx", ".safetensors", "/"))


@contextlib.contextmanager
def code_against_file(
    name: str, inputs: Sequence[str], source: str, strict: bool, example: str | None
) -> Iterator[Analysis]:
    """Yield the analysis, for which the two are run if `example` is a path or "". A checkpoint is the old side."""
    (file,) = sources.read_sources(source)
    with contextlib.ExitStack() as exits:
        repository = exits.enter_context(contextlib.closing(Repository.around())) if repository_around(".") else None
        tree = trees.of_working_tree(repository) if repository else None
        recorder = exits.enter_context(Recorder(repository))
        model = models.named(name, inputs, tree) if tree else models.named_on_disk(name, inputs)
        (found,) = recorder.record_on_disk([model], tree)
        if isinstance(found, UnbuiltError):
            raise found
        running = partial(recorder.prepare, model, tree, None)
        drift = None if example is None else drift_between(running, file, example, recorder)
        if file.shows.inputs:
            yield analyse(found.graph, file, f"{name} → {source}", strict=strict, old_code=tree, drift=drift)
        else:
            yield analyse(file, found.graph, f"{source} → {name}", strict=strict, code=tree)
