"""Carry the new model's gradients back through the conversion, so that they can be held against the old model's.

If new = convert(old) and both models compute the same, the chain rule turns the gradients of the new weights into
exactly those of the old ones. A `detach` or another backward pass on one side breaks that.
"""

import dataclasses
from collections.abc import Callable, Mapping

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph.probe import ScenarioRecord
from graphdiff.graph.recording import Recording
from graphdiff.graph.scenarios import Omission, Scenario
from graphdiff.record.torch.port.reference import Reference
from graphdiff.record.torch.running import factors
from graphdiff.record.torch.scenarios import run_scenarios
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.scenarios.training_step import training_step

Tensors = Mapping[str, torch.Tensor]


def carried_gradients(
    old: Reference, stage: Stage, how: Recording, convert: Callable[[Tensors], Tensors]
) -> dict[str, ScenarioRecord]:
    """Return the scenario `gradients` of a model on converted weights, as the old model would record it."""
    how = how._replace(scenarios=tuple(name for name in how.scenarios if name == Scenario.GRADIENTS))
    records = run_scenarios(stage, how)
    if not records or records[Scenario.GRADIENTS].omission:
        return records
    step = training_step(stage)
    gradients = _carried_back(old, step.gradients, convert)
    if gradients is None:
        return {Scenario.GRADIENTS: ScenarioRecord(Omission.NOT_CARRIED)}
    return run_scenarios(dataclasses.replace(stage, shared={"step": step._replace(gradients=gradients)}), how)


def _carried_back(
    old: Reference, gradients: Mapping[str, torch.Tensor | None], convert: Callable[[Tensors], Tensors]
) -> dict[str, torch.Tensor | None] | None:
    """Return the gradient of each trainable old weight, or None if a new gradient cannot be followed to them."""
    leaves = {
        name: factors.drawn(draw).detach().requires_grad_(name in old.trainable)
        for name, draw in old.scenario_run.weights.items()
    }
    try:
        made = convert(leaves)
    except GraphdiffError:  # a converter need not work under autograd
        return None
    tensors, directions = [], []
    for name, tensor in made.items():
        if (gradient := gradients.get(name)) is None:
            continue
        if tensor.requires_grad:
            tensors.append(tensor)
            directions.append(gradient.to(tensor.dtype))
        elif not _is_filled(tensor):
            return None
    if tensors:
        torch.autograd.backward(tensors, directions)
    found = {name: leaves[name].grad for name in old.trainable}
    for name, gradient in found.items():
        if gradient is not None and (draw := old.scenario_run.weights[name]).rank:
            found[name] = factors.leaf_gradient(draw, gradient)
    return found


def _is_filled(tensor: torch.Tensor) -> bool:
    """Return True for a new weight that starts neutral, as a second bias does, and so stands for no old one."""
    return bool((tensor == 0).all() or (tensor == 1).all())
