"""Find out whether an error in a scenario is the model's own, or comes only of the way in which graphdiff runs it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import torch
from msgspec import structs

from graphdiff.errors import show_if_debugging
from graphdiff.graph.probe import ScenarioRecord
from graphdiff.graph.scenarios import Omission, Unmade
from graphdiff.record.backend import ModelError
from graphdiff.record.torch.preserve import patched
from graphdiff.record.torch.running.backend import Session
from graphdiff.record.torch.running.guards import GuardWatcher
from graphdiff.record.torch.running.observation import Observation
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.tracing.outputs import named_outputs

Recorder = Callable[[Stage], ScenarioRecord | None]
_WHOLE = ""  # in the place of a trial's name, if the scenario got to none


def recorded(record: Recorder, stage: Stage, trains: bool) -> ScenarioRecord | None:
    """Return a scenario's record, in which every error is the model's own. Any other trial is told as not made.

    A trial that raises is made again as a user would run it. If it runs there, tamer conditions are tried first.
    """
    found = _attempt(record, stage)
    if not found or not (failed := _failures(found)):
        return found
    with patched(stage.backend, "scenario_guards", None):  # what a snapshot stores must not depend on own weights
        own = _failures(_attempt(_plain_training if trains else record, _plain(stage, failed)))
    if _WHOLE in own or not (ours := {trial: module for trial, module in failed.items() if trial not in own}):
        return found
    for tamer in _tamer(stage):
        if (again := _attempt(record, tamer)) and _failures(again).keys() <= own.keys():
            return again
    if _WHOLE in ours:
        return ScenarioRecord(Omission.NOT_AS_PROBED, ours[_WHOLE] or "the model")
    unmade = (Unmade(trial, Omission.NOT_AS_PROBED, module or "the model") for trial, module in ours.items())
    return structs.replace(
        found,
        checks=tuple(check for check in found.checks if check.trial not in ours),
        traces={trial: trace for trial, trace in found.traces.items() if trial not in ours},
        unmade=(*found.unmade, *unmade),
    )


def _attempt(record: Recorder, stage: Stage) -> ScenarioRecord | None:
    try:
        return record(stage)
    except ModelError as error:
        show_if_debugging(error)
        return ScenarioRecord(Omission.FAILED, str(error), error.module)


def _failures(found: ScenarioRecord | None) -> dict[str, str]:
    """Return the trials that raised an error, each with the module that did."""
    if not found:
        return {}
    if found.omission is Omission.FAILED:
        return {_WHOLE: found.failed_in or ""}
    checks = {check.trial: check.module or "" for check in found.checks if check.error is None}
    return checks | {trial: trace.failed_in for trial, trace in found.traces.items() if trace.failed_in is not None}


def _plain(stage: Stage, failed: Mapping[str, str]) -> Stage:
    """Return a stage for these trials with the model's own weights, dtypes and inputs, as far as it has values."""
    backend, example = stage.backend, stage.example
    has_values = not any(each.tensor.is_meta for each in backend.held)
    given = {each.name: each.given.detach().cpu() for each in example.inputs if not each.given.is_meta}
    conditions = stage.first_conditions
    if backend.tensors.dtype != torch.float64:
        conditions = conditions._replace(dtype="float32", widens=backend.tensors.dtype != torch.float32)
    plain = replace(
        stage,
        varied=example.values(given),
        weights={} if has_values else stage.weights,
        first_conditions=conditions,
        guards=GuardWatcher(),
        limit=sys.maxsize,
        shared={},
        repeats_rows=True,
        only=None if _WHOLE in failed else frozenset(failed),
    )
    plain.inputs = plain.varied
    if stage.layout and (sizes := stage.layout.sizes_in(stage.inputs)) != stage.layout.sizes_in(plain.inputs):
        plain.inputs = plain.resized(plain.inputs, *sizes)
    return plain


def _tamer(stage: Stage) -> Iterator[Stage]:
    """Yield stages that ask less of the model: float32 with its own casts, and inputs whose rows stay whole."""
    narrow = stage.first_conditions._replace(dtype="float32", widens=stage.backend.tensors.dtype != torch.float32)
    yield replace(stage, first_conditions=narrow, shared={})
    yield replace(stage, repeats_rows=True, shared={})


def _plain_training(stage: Stage) -> None:
    """Make a forward and a backward pass in train mode, with noise left as it is drawn."""
    conditions = stage.first_conditions._replace(mode="train")
    gradients = [(parameter, parameter.grad) for parameter in stage.backend.inventory.root.parameters()]

    def train(session: Session) -> Observation:
        observed = session.call(stage.backend.arguments(stage.inputs, conditions))
        outputs = [each for _, each in named_outputs(observed.result) if each.requires_grad]
        with session.substituting():
            torch.autograd.backward(outputs, [torch.ones_like(each) for each in outputs])
        return observed

    try:
        for parameter, _ in gradients:
            parameter.grad = None
        stage.backend.run(stage.weights, train, conditions)
    finally:
        for parameter, gradient in gradients:
            parameter.grad = gradient
