"""Run two models with their own weights, where a PyTorch model or the example lives in this process."""

import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphdiff.graph.drift import Drift
from graphdiff.graph.model import Graph
from graphdiff.record.own_runs import drift_between
from graphdiff.record.recorder import Recorder
from graphdiff.record.shipped.tasks import run_as_shipped

if TYPE_CHECKING:
    from graphdiff.record.torch import Captured


def live_drift(old: "Graph | Captured", new: "Graph | Captured", example: Any) -> Drift:
    """Return the drift. A live model has its example already, so that is only for two files."""
    with Recorder(None, needs_torch=False) as recorder:
        shared, path = recorder.shared_folder, ""
        if isinstance(example, str | os.PathLike):
            path = os.fspath(example)
        elif example is not None and isinstance(old, Graph) and isinstance(new, Graph):
            np.savez(path := os.path.join(shared, "example.npz"), **_arrays(example))
        before, after = (s if isinstance(s, Graph) else partial(run_as_shipped, s, shared=shared) for s in (old, new))
        return drift_between(before, after, path, recorder)


def _arrays(example: Any) -> dict[str, Any]:
    given = example if isinstance(example, Mapping | tuple | list) else (example,)
    named = given.items() if isinstance(given, Mapping) else ((f"#{place}", each) for place, each in enumerate(given))
    return {name: np.asarray(each.detach().cpu() if hasattr(each, "detach") else each) for name, each in named}
