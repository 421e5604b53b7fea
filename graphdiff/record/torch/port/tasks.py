"""In the recording process: the three steps from two recipes to a converted checkpoint."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.record.job import CarryOver, Convert, Job, JobAnswer, Refer
from graphdiff.record.torch import Captured
from graphdiff.record.torch.port.checkpoint import convert_checkpoint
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
    try:
        return JobAnswer(written=convert_checkpoint(task, initial, converter))
    except GraphdiffError as error:
        raise GraphdiffError(error.cause, error.source or task.checkpoint) from None


def _initial_file(shared: str, task: CarryOver) -> str:
    return os.path.join(shared, f"{task.reference}.pt")
