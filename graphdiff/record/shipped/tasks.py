"""In the recording process: run one model as it is shipped, or measure two against each other.

A PyTorch model leaves its runs in the shared folder, since two revisions of it cannot live in one process.
"""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from graphdiff.graph.drift import Drift
from graphdiff.record.job import Measure, RunAsShipped
from graphdiff.record.shipped.measuring import measure
from graphdiff.record.shipped.runner import RecordedRunner, RunError, Runner, Trial
from graphdiff.record.shipped.trials import InputForm, read_example, trials_for

if TYPE_CHECKING:
    from graphdiff.record.torch import Captured


def run_as_shipped(model: "Captured", task: RunAsShipped, shared: str) -> None:
    """Run a PyTorch model on the trials of the one before it, or else choose them, and store the runs."""
    from graphdiff.record.torch.running.own_weights import example_trials, recorded

    plan, others = task.plan, [side for side in (task.plan.old, task.plan.new) if side != task.side]
    if not others[0].is_file and (earlier := Path(shared, others[0].path)).exists():
        trials = pickle.loads(earlier.read_bytes()).trials
    else:
        example = [Trial(read_example(plan.example))] if plan.example else example_trials(model)
        trials = trials_for(example, _forms([_runner(side.path, True, shared) for side in others if side.is_file]))
    runs = recorded(model, trials, keeps_values=task.side == plan.old and plan.new.is_file)
    Path(shared, task.side.path).write_bytes(pickle.dumps(runs))


def measured(plan: Measure, shared: str) -> Drift:
    old, new = (_runner(side.path, side.is_file, shared) for side in (plan.old, plan.new))
    if known := next((each for each in (old, new) if isinstance(each, RecordedRunner)), None):
        return measure(old, new, known.trials)
    try:
        trials = trials_for([Trial(read_example(plan.example))] if plan.example else [], _forms([old, new]))
    except RunError as error:
        return Drift(("old", str(error)))
    return measure(old, new, trials)


def _runner(path: str, is_file: bool, shared: str) -> Runner:
    if not is_file:
        runner: RecordedRunner = pickle.loads(Path(shared, path).read_bytes())
        return runner
    from graphdiff.record.shipped.onnx_runtime import OnnxRunner

    return OnnxRunner(path)


def _forms(runners: Sequence[Runner]) -> list[list[InputForm]]:
    return [runner.forms for runner in runners if hasattr(runner, "forms")]
