"""Run a captured model again, on weights that are drawn or converted."""

import contextlib
import warnings
from collections.abc import Container, Iterator, Mapping
from functools import partial

import torch

from graphdiff.record.backend import Run
from graphdiff.record.torch import Captured, exclusively, on_cpu
from graphdiff.record.torch.port.tracer import WiringTracer
from graphdiff.record.torch.port.weight_ops import evaluate
from graphdiff.record.torch.running import factors
from graphdiff.record.torch.running.backend import TorchBackend
from graphdiff.record.torch.running.sketching import sketch
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.weights import Draws, GivenWeight, WeightDraw, Weights
from graphdiff.weights import steps
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Wiring


@contextlib.contextmanager
def running(captured: Captured) -> Iterator[Stage]:
    assert captured.stage
    root, quiet = captured.stage.backend.inventory.root, warnings.catch_warnings(action="ignore")
    with exclusively(root), on_cpu(), quiet, torch.inference_mode(False), torch.enable_grad():
        yield captured.stage


def wiring_of(backend: TorchBackend, weights: Weights, run: Run, until: Step | None = None) -> Wiring:
    """Return how the model uses these weights in one run, which ends early at the layer whose weight is `until`."""
    tracer, dtype = WiringTracer(until), getattr(torch, run.conditions.dtype)

    def values(name: str) -> torch.Tensor:
        made = own.values() if isinstance(own := weights[name], GivenWeight) else factors.drawn(own)
        return made.to(dtype.to_complex() if made.is_complex() else dtype)

    named = {
        name: GivenWeight(own.shape, partial(tracer.weight, name, partial(values, name)))
        for name, own in weights.items()
    }
    arguments, outputs = backend.arguments(run.inputs, run.conditions), []
    with tracer.until_reached():
        observed = backend.run(
            named,
            lambda session: session.call(arguments, entry=tracer.watching(backend.inventory.entry)),
            run.conditions,
        )
        outputs = list(observed.outputs.values())
    return Wiring(tracer.layers(outputs), list(map(sketch, outputs)))


def converted_weights(values: Mapping[str, Step], draws: Draws) -> Weights:
    """Return the new model's weights that these steps make of the old model's draws."""

    def drawn(key: steps.Key | steps.Initial) -> torch.Tensor:
        return factors.drawn(draws[key.name])

    def weight(step: Step) -> torch.Tensor:
        return evaluate(step, drawn).contiguous()

    return {
        name: draws[step.name] if isinstance(step, steps.Key) else GivenWeight(step.shape, partial(weight, step))
        for name, step in _made_from(values, draws).items()
    }


def built_values(stage: Stage, tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy of a tensor as the recipe built it. One on meta stays there if its values cannot be made."""
    watcher = stage.recipe.watcher
    return (watcher.with_values(tensor) if watcher else tensor).detach().clone()


def built_weights(stage: Stage, only_on_meta: bool = False) -> Weights:
    """Return the model's own values for the weights that the probe draws."""

    def values(tensor: torch.Tensor) -> torch.Tensor:
        return built_values(stage, tensor).cpu()

    return {
        each.name: GivenWeight(tuple(each.tensor.shape), partial(values, each.tensor))
        for each in stage.backend.held
        if each.name in stage.weights and (each.tensor.is_meta or not only_on_meta)
    }


def without_factors(weights: Weights) -> Weights:
    """Return the same values as whole tensors, whose gradients can be carried back through a conversion."""
    return {
        name: GivenWeight(own.shape, partial(factors.drawn, own)) if isinstance(own, WeightDraw) and own.rank else own
        for name, own in weights.items()
    }


def evaluated(values: Mapping[str, Step], old: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return the new model's tensors that these steps make of the old ones."""
    return {name: evaluate(step, lambda key: old[key.name]) for name, step in _made_from(values, old).items()}


def _made_from(values: Mapping[str, Step], names: Container[str]) -> dict[str, Step]:
    return {
        name: step
        for name, step in values.items()
        if not isinstance(step, steps.Initial) and all(key.name in names for key in steps.keys_in(step))
    }


def digest_of(captured: Captured) -> str:
    return captured.graph.probe.graph if captured.graph.probe else ""
