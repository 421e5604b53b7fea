"""In the recording process: run one model as it is shipped, or measure two against each other.

A PyTorch model leaves its runs in the shared folder, since two revisions of it cannot live in one process.
"""

import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from graphdiff.errors import GraphdiffError, MissingPackageError
from graphdiff.graph.drift import Drift
from graphdiff.record.backend import AS_SHIPPED, OWN_WEIGHTS, Backend, ModelError, Observation
from graphdiff.record.job import Measure, RunAsShipped, Shipped
from graphdiff.record.shipped.activations import Arrays
from graphdiff.record.shipped.measuring import measure
from graphdiff.record.shipped.tables import Corners, changed_tables, share_no_weight
from graphdiff.record.shipped.trials import Trial, trials_for

if TYPE_CHECKING:
    from graphdiff.record.shipped.onnx_runtime import OnnxBackend
    from graphdiff.record.torch import Captured

_ADVICE = "`diff --run --example FILE` takes your own inputs"


class StoredRuns(NamedTuple):
    trials: list[Trial]
    observations: list[Observation | ModelError]
    tables: Arrays
    corners: list[Corners]


def run_as_shipped(model: "Captured", task: RunAsShipped, shared: str) -> None:
    """Run a PyTorch model on the trials of the one before it, or else choose them, and store the runs."""
    from graphdiff.record.torch.running.own_weights import ShippedModel

    plan, shipped = task.plan, ShippedModel(model)
    is_old = task.side == plan.old
    other = plan.new if is_old else plan.old
    examples = [Trial(_read_example(plan.example))] if plan.example else shipped.examples()
    if other.is_file:
        file = _file(other)
        sides = (shipped.tables, file.tables) if is_old else (file.tables, shipped.tables)
        trials = trials_for(examples, [file.forms], list(changed_tables(*sides)), _taker(shipped if is_old else file))
    else:
        trials = examples if is_old else _stored(other, shared).trials
    observations = shipped.observations(trials, keeps_values=is_old and other.is_file)
    Path(shared, task.side.path).write_bytes(
        pickle.dumps(StoredRuns(trials, observations, shipped.tables, shipped.corners))
    )


def measured(plan: Measure, shared: str) -> Drift:
    old, new = (_file(side) if side.is_file else _stored(side, shared) for side in (plan.old, plan.new))
    tables = list(changed_tables(old.tables, new.tables))
    if isinstance(old, StoredRuns):
        trials = old.trials
    elif isinstance(new, StoredRuns):
        trials = new.trials
    else:
        examples = [Trial(_read_example(plan.example))] if plan.example else []
        foreign = [form for form in old.forms if not form.can_be_drawn]
        if foreign and not examples:
            reason = f"its input {foreign[0].name} holds {foreign[0].dtype}, which cannot be drawn; {_ADVICE}"
            return Drift(("old", reason))
        trials = trials_for(examples, [old.forms, new.forms], tables, _taker(old))
    before, after = (side.observations if isinstance(side, StoredRuns) else side for side in (old, new))
    drift = measure(before, after, trials)
    if drift.obstacle:
        side, reason = drift.obstacle
        if trials[0].is_drawn and not _fails_to_load(old if side == "old" else new):
            return Drift((side, f"{reason.rstrip('.')}. The inputs were drawn; {_ADVICE}."))
    elif not drift.is_same and plan.old.is_file != plan.new.is_file:
        drift = replace(drift, shares_no_weight=share_no_weight(old.corners, new.corners))
    return replace(drift, untried_tables=_untried([table.name for table in tables], trials, drift))


def _fails_to_load(side: "OnnxBackend | StoredRuns") -> bool:
    return not isinstance(side, StoredRuns) and not side.is_loaded


def _untried(tables: Sequence[str], trials: Sequence[Trial], drift: Drift) -> tuple[str, ...]:
    tried = {name for trial in trials if trial.sizes in drift.trials for name in trial.tables}
    return tuple(name for name in tables if name not in tried)


def _file(side: Shipped) -> "OnnxBackend":
    from graphdiff.record.shipped.onnx_runtime import OnnxBackend

    return OnnxBackend(side.path)


def _stored(side: Shipped, shared: str) -> StoredRuns:
    runs: StoredRuns = pickle.loads(Path(shared, side.path).read_bytes())
    return runs


def _taker(backend: Backend) -> Callable[[Trial], bool]:
    def takes(trial: Trial) -> bool:
        try:
            backend.run(OWN_WEIGHTS, trial.inputs, AS_SHIPPED)
        except ModelError:
            return False
        return True

    return takes


def _read_example(path: str) -> Arrays:
    """Return the tensors in a .npz, .safetensors or .pt file."""
    try:
        if path.endswith(".npz"):
            with np.load(path) as file:
                return dict(file)
        if path.endswith(".safetensors"):
            from safetensors.numpy import load_file

            return load_file(path)
        if path.endswith((".pt", ".pth")):
            from graphdiff.record.torch.running.own_weights import read_inputs

            return read_inputs(path)
    except ImportError as error:
        raise MissingPackageError(f"reading it needs {error.name}; run `pip install {error.name}`", path) from None
    except Exception as error:  # each library has its own
        raise GraphdiffError(f"cannot be read as an example: {error}".partition("\n")[0], path) from None
    raise GraphdiffError("an example must be a .npz, .safetensors or .pt file", path)
