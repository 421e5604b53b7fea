"""Gather all that a new model needs to know of an old one, which may live in another process."""

import contextlib
import math
from typing import NamedTuple

import torch

from graphdiff.graph.probe import Trace
from graphdiff.progress import announce
from graphdiff.record.backend import ModelError, Run
from graphdiff.record.torch import Captured
from graphdiff.record.torch.port.entries import entries_of
from graphdiff.record.torch.port.marks import MOST_SAMPLES
from graphdiff.record.torch.port.runs import digest_of, running, wiring_of
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.values import named_inputs
from graphdiff.record.weights import Draws, GivenWeight
from graphdiff.weights.conversion import ModelTensor
from graphdiff.weights.wiring import Wiring, has_idle_experts


class Reference(NamedTuple):
    """What the old model holds, how it uses that, and what it gave."""

    graph: str  # the digest of its outline
    entries: list[ModelTensor]
    wiring: Wiring
    runs: dict[str, tuple[Run, Trace]]  # the runs that verify a conversion and their results, by name
    scenario_run: Run  # the weights, inputs and conditions that the scenarios start from
    search_run: Run  # the run that gave the wiring
    enlarged_batch: Trace | None  # the results of `search_run`, if it took a larger batch to reach all experts
    input_names: list[str]
    undrawn: dict[str, torch.Tensor]  # the saved tensors that are no weights, by their keys
    trainable: list[str]  # the names of the weights that get gradients


def reference_of(old: Captured) -> Reference:
    """Run the old model, and return what a conversion is inferred from and verified against."""
    announce("following the old model's weights")
    with running(old) as stage:
        backend = stage.backend
        runs = {
            name: run._replace(weights=_with_unused_weights(stage, run.weights)) for name, run in backend.runs.items()
        }
        usual = runs[""]._replace(weights=_reseeded(runs[""].weights))
        search_run, wiring = _reaching_all_experts(stage, usual)
        entries = entries_of(stage, wiring)
        saved = backend.inventory.checkpoint()
        trainable = [
            each.name
            for each in backend.held
            if each.name in stage.weights and id(each.tensor) in backend.inventory.state and each.tensor.requires_grad
        ]
        return Reference(
            graph=digest_of(old),
            entries=entries,
            wiring=wiring,
            runs={name: (run, backend.trace(*run)) for name, run in runs.items()},
            scenario_run=Run(_with_unused_weights(stage, {}), stage.inputs, stage.conditions),
            search_run=search_run,
            enlarged_batch=None if search_run is usual else backend.trace(*search_run),
            input_names=list(named_inputs(backend.example)),
            undrawn={key: saved[each.name][1] for each in entries if not each.is_weight for key in each.keys},
            trainable=trainable,
        )


def _reaching_all_experts(stage: Stage, run: Run) -> tuple[Run, Wiring]:
    """Return the run and its wiring, on a larger batch if that reaches more of the weights."""
    wiring = wiring_of(stage.backend, run.weights, run)
    layout = stage.layout
    if not layout or not has_idle_experts(wiring, run.weights):
        return run, wiring
    inputs = {name: value for name, value in run.inputs.items() if isinstance(value, torch.Tensor)}
    batch, lengths = layout.sizes_in(inputs)
    while has_idle_experts(wiring, run.weights):
        batch *= 4
        if batch * math.prod(lengths) > MOST_SAMPLES:
            break
        with contextlib.suppress(ModelError):  # the model need not take another batch size
            larger = run._replace(inputs=layout.resized(inputs, batch, lengths))
            found = wiring_of(stage.backend, run.weights, larger)
            if len(found.layers) > len(wiring.layers):
                run, wiring = larger, found
    return run, wiring


def _reseeded(draws: Draws) -> Draws:
    """Return the draws for the search. Those that verify are others, so a conversion cannot fit them by accident."""
    return {name: draw._replace(seed=f"search {draw.seed}") for name, draw in draws.items()}


def _with_unused_weights(stage: Stage, draws: Draws) -> Draws:
    """Return the draws, and those of the weights that the recorded pass did not use."""
    return {name: own for name, own in {**stage.weights, **draws}.items() if not isinstance(own, GivenWeight)}
