"""Have the worker run two models with their own weights. Each is an ONNX file, or a PyTorch model."""

import contextlib
import os
from collections.abc import Callable
from importlib.util import find_spec

from graphdiff.errors import GraphdiffError, MissingPackageError
from graphdiff.files import read_head
from graphdiff.graph.drift import Drift
from graphdiff.graph.model import Graph
from graphdiff.progress import announce
from graphdiff.record.job import Measure, RunAsShipped, Shipped
from graphdiff.record.recorder import Recorder

REQUIREMENT = "onnxruntime>=1.21"  # as in the extra

# A PyTorch model stands as the function that carries out its task.
Runnable = Graph | Callable[[RunAsShipped], None]


def can_run(graph: Graph) -> bool:
    """Return True if the graph's file holds both its ops and its weights."""
    return graph.shows.own_weights and graph.shows.inputs and graph.parsed is not None


def drift_between(old: Runnable, new: Runnable, example: str, recorder: Recorder) -> Drift:
    from graphdiff.formats.onnx import on_disk

    for graph in (side for side in (old, new) if isinstance(side, Graph)):
        if not can_run(graph):
            raise GraphdiffError("cannot be run; only an ONNX file can, or a PyTorch model from its code", graph.source)
        if not find_spec("onnxruntime"):
            cause = (
                "running ONNX needs the extra model-graphdiff[run]; run `pip install onnxruntime` where graphdiff is"
            )
            raise MissingPackageError(f"{cause} installed", graph.source)
    if example:
        read_head(example, 1)  # a file that is missing is refused before anything is built
    announce("running both models")
    with contextlib.ExitStack() as files:
        before, after = (
            Shipped(os.path.abspath(files.enter_context(on_disk(side))), True)
            if isinstance(side, Graph)
            else Shipped(name, False)
            for side, name in ((old, "old-runs"), (new, "new-runs"))
        )
        plan = Measure(before, after, os.path.abspath(example) if example else "")
        for side, shipped in ((old, before), (new, after)):
            if callable(side):
                side(RunAsShipped(plan, shipped))
        answer = recorder.perform(plan, "both models")
    if answer.is_placed:
        raise GraphdiffError(answer.fault)
    return answer.drift or Drift(("", answer.fault))  # as when the runtime crashes


def drift_of_files(old: Graph, new: Graph, example: str = "") -> Drift:
    with Recorder(None, needs_torch=False) as recorder:
        return drift_between(old, new, example, recorder)
