"""In the recording process: the three steps from two recipes to a converted checkpoint."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints.kinds import Kind, kind_of_output
from graphdiff.progress import announce
from graphdiff.record.job import CarryOver, Convert, Job, JobAnswer, Refer, Written
from graphdiff.record.torch import Captured
from graphdiff.record.torch.checkpoints import TensorForm, open_checkpoint, write_checkpoint
from graphdiff.record.torch.port.applying import ConvertedState
from graphdiff.record.torch.port.converter import Converter
from graphdiff.record.torch.port.reference import reference_of
from graphdiff.record.torch.port.verifying import attempted, initial_tensors, port_of
from graphdiff.weights.conversion import Port


def prepared(task: Refer | CarryOver, job: Job, converter: Converter | None) -> Callable[[Captured], Port | None]:
    """Return what is to be done with the job's model, once that is recorded."""
    file = Path(job.shared, task.reference)
    reference = pickle.loads(file.read_bytes()) if isinstance(task, CarryOver) and file.exists() else None

    def work(model: Captured) -> Port | None:
        if not model.stage:
            return None
        if isinstance(task, Refer):
            file.write_bytes(pickle.dumps(attempted(lambda: reference_of(model))))
            return None
        port = attempted(lambda: port_of(reference, model, job.how, converter)) if reference else None
        if port and task.keeps_initial:
            torch.save(initial_tensors(model, port.conversion), _initial_file(job.shared, task))
        return port

    return work


def convert(task: Convert, shared: str, converter: Converter | None) -> JobAnswer:
    initial = torch.load(_initial_file(shared, task.after), "cpu", weights_only=True, mmap=True)
    with open_checkpoint(task.checkpoint, [key for entry in task.conversion.old for key in entry.keys]) as old:
        try:
            state = ConvertedState(task.conversion, old.forms, old.tensor, initial, converter)
        except GraphdiffError as error:
            raise GraphdiffError(error.cause, error.source or task.checkpoint) from None

        def tensor_of(key: str) -> torch.Tensor:
            announce(f"converting {key}")
            return state.tensor(key)

        forms = {key: TensorForm(*form) for key, form in state.forms.items()}
        files = write_checkpoint(task.output, old, forms, tensor_of)
        carried = list(old.left_as_is) if kind_of_output(task.output) is Kind.PICKLE else []
        dropped = [*state.dropped, *(name for name in old.left_as_is if name not in carried)]
    return JobAnswer(written=Written(files, dropped, carried))


def _initial_file(shared: str, task: CarryOver) -> str:
    return os.path.join(shared, f"{task.reference}.pt")
