"""Carry an old model's weights over to a new one, and repeat the old model's runs on them."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph.recording import Recording
from graphdiff.graph.scenarios import Scenario
from graphdiff.progress import announce
from graphdiff.record.backend import Inputs, Run
from graphdiff.record.torch import Captured
from graphdiff.record.torch.port.converter import Converter, converted_by, converted_tensors
from graphdiff.record.torch.port.entries import entries_of
from graphdiff.record.torch.port.gradients import Tensors, carried_gradients
from graphdiff.record.torch.port.inference import inferred_conversion
from graphdiff.record.torch.port.reference import Reference
from graphdiff.record.torch.port.runs import (
    built_values,
    built_weights,
    converted_weights,
    digest_of,
    evaluated,
    running,
    wiring_of,
    without_factors,
)
from graphdiff.record.torch.running.guards import GuardWatcher
from graphdiff.record.torch.scenarios import run_scenarios
from graphdiff.record.torch.values import named_inputs
from graphdiff.record.weights import Draws, Weights
from graphdiff.weights.conversion import Conversion, Port, as_given
from graphdiff.weights.wiring import Wiring

_REPEATED_SCENARIOS = (Scenario.TRAINING, Scenario.SIZES)  # and the gradients; the others need no old weights
_Result = TypeVar("_Result")


def port_of(old: Reference, new: Captured, how: Recording, converter: Converter | None = None) -> Port:
    """Infer a conversion unless the user has one, and return it with the runs that tell whether it is right."""
    announce("carrying the weights over")
    with running(new) as stage:
        backend, names = stage.backend, list(named_inputs(stage.backend.example))
        renamed = {} if set(names) == set(old.input_names) else dict(zip(old.input_names, names, strict=False))

        def adopted(run: Run) -> Run:
            return run._replace(inputs=_renamed(run.inputs, renamed))

        first = adopted(old.search_run)
        converted: Callable[[Draws], Weights]
        convert: Callable[[Tensors], Tensors]
        if converter:
            sides = old.entries, old.undrawn, entries_of(stage, Wiring([]))
            converted, convert = (
                partial(converted_by, converter, *sides),
                partial(converted_tensors, converter, *sides),
            )
            given = converted(first.weights)
            wiring = wiring_of(backend, {**stage.weights, **given}, first)
            conversion = as_given(old.entries, entries_of(stage, wiring), given)
        else:
            wiring = wiring_of(backend, stage.weights, first)
            conversion = inferred_conversion(old, stage, wiring, first)
            values = {name: step for name, step in conversion.values.items() if name in stage.weights}
            converted, convert = partial(converted_weights, values), partial(evaluated, values)

        def weights_for(draws: Draws) -> Weights:
            return {**built_weights(stage, only_on_meta=True), **converted(draws)}

        announce("verifying the conversion")
        guards, runs = GuardWatcher(), {}
        for name, (run, trace) in old.runs.items():
            guards.run = name
            runs[name] = (
                trace,
                backend.trace(weights_for(run.weights), adopted(run).inputs, run.conditions, guards=guards),
            )
        weights = without_factors(weights_for(old.scenario_run.weights))
        again = dataclasses.replace(stage, weights=weights, guards=guards, shared={})
        again.inputs = adopted(old.scenario_run).inputs
        scenarios = run_scenarios(
            again, how._replace(scenarios=tuple(s for s in how.scenarios if s in _REPEATED_SCENARIOS))
        )
        scenarios |= carried_gradients(old, again, how, convert)
        enlarged_batch = (
            (old.enlarged_batch, backend.trace(weights_for(first.weights), first.inputs, first.conditions))
            if old.enlarged_batch
            else None
        )
        return Port(
            conversion, (old.graph, digest_of(new)), runs, scenarios, guards.idle(), enlarged_batch, bool(converter)
        )


def initial_tensors(new: Captured, conversion: Conversion) -> dict[str, torch.Tensor]:
    """Return copies of the new model's saved tensors that the conversion does not supply, by their names."""
    with running(new) as stage:
        held = stage.backend.inventory.checkpoint()
        kept = (each for each in conversion.new if each.keys and (each.name in conversion.kept or not each.is_weight))
        return {each.name: built_values(stage, held[each.name][1]) for each in kept}


def attempted(work: Callable[[], _Result]) -> _Result | None:
    """Return what the work gives, or None if a model does something that its weights cannot be followed through."""
    try:
        return work()
    except GraphdiffError:
        raise
    except Exception:
        if os.environ.get("GRAPHDIFF_DEBUG"):
            raise
        return None


def _renamed(inputs: Inputs, names: Mapping[str, str]) -> Inputs:
    return {names.get(name, name): value for name, value in inputs.items()}
