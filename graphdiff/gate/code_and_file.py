"""A model's code against a file: its export, or a checkpoint."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from graphdiff.analysis import Analysis, analyse
from graphdiff.git import sources
from graphdiff.git.repository import Repository
from graphdiff.record.current import current_model
from graphdiff.record.own_runs import drift_between


def is_file(word: str) -> bool:
    """Return True if an argument beside --model names a file, and not a revision."""
    if os.path.isdir(word):  # a branch may be named like a folder of code
        return word.endswith("/") or not Repository(os.curdir).commit(word)
    return ":" in word or os.path.isfile(word) or word.endswith((".onnx", ".safetensors", "/"))


@contextlib.contextmanager
def code_against_file(
    name: str, inputs: Sequence[str], source: str, strict: bool, example: str | None
) -> Iterator[Analysis]:
    """Yield the analysis, for which the two are run if `example` is a path or "". A checkpoint is the old side."""
    (file,) = sources.read_sources(source)
    with current_model(name, inputs) as found:
        drift = None if example is None else drift_between(found.prepare, file, example, found.recorder)
        if file.shows.inputs:
            yield analyse(found.graph, file, f"{name} → {source}", strict=strict, old_code=found.tree, drift=drift)
        else:
            yield analyse(file, found.graph, f"{source} → {name}", strict=strict, code=found.tree)
