"""Carry an old model's weights over to a new one, and repeat the old model's runs on them.

The two models may live in different processes, so all that the new side needs is in a `Reference`.
"""

import contextlib
import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from msgspec.structs import replace

from graphdiff.errors import GraphdiffError
from graphdiff.graph.probe import Trace
from graphdiff.graph.recording import Recording
from graphdiff.graph.scenarios import Scenario
from graphdiff.progress import announce
from graphdiff.record.backend import Inputs, Run
from graphdiff.record.torch import Captured, exclusively, noise, on_cpu
from graphdiff.record.torch.backend import TorchBackend, inputs_digest
from graphdiff.record.torch.guards import GuardWatcher
from graphdiff.record.torch.held import Provenance
from graphdiff.record.torch.port.converter import Converter, converted_by
from graphdiff.record.torch.port.marks import MOST_SAMPLES
from graphdiff.record.torch.port.tracer import WiringTracer
from graphdiff.record.torch.port.weight_ops import evaluate
from graphdiff.record.torch.preserve import patched
from graphdiff.record.torch.scenarios import run_scenarios
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.sketching import sketch
from graphdiff.record.torch.values import named_inputs
from graphdiff.record.weights import Draws, GivenWeight, Weights
from graphdiff.weights import steps
from graphdiff.weights.classifying import orders_of
from graphdiff.weights.conversion import Conversion, Entry, Port, as_given, completed
from graphdiff.weights.search import search
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Wiring, has_idle_experts

_REPEATED_SCENARIOS = (Scenario.TRAINING, Scenario.SIZES)  # the others hold a model against itself, or go by names
_MOST_SEARCHES = 4
_Result = TypeVar("_Result")


class Reference(NamedTuple):
    """What the old model holds, how it uses that, and what it gave."""

    graph: str
    entries: list[Entry]
    wiring: Wiring
    runs: dict[str, tuple[Run, Trace]]
    scenario_run: Run
    search_run: Run  # the one that gave the wiring
    crowded: Trace | None  # of that run, if its batch had to be enlarged
    input_names: list[str]
    undrawn: dict[str, torch.Tensor]  # the saved tensors that are no weights, by their keys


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


def reference_of(old: Captured) -> Reference:
    announce("following the old model's weights")
    with _running(old) as stage:
        backend = stage.backend
        runs = {name: run._replace(weights=_with_idle(stage, run.weights)) for name, run in backend.runs.items()}
        usual = runs[""]._replace(weights=_reseeded(runs[""].weights))
        search_run, wiring = _reaching_all_experts(stage, usual)
        entries, held = _entries(stage, wiring), backend.inventory.checkpoint()
        return Reference(
            _digest_of(old),
            entries,
            wiring,
            {name: (run, _trace(backend, run.weights, run)) for name, run in runs.items()},
            Run(_with_idle(stage, {}), stage.inputs, stage.conditions),
            search_run,
            None if search_run is usual else _trace(backend, search_run.weights, search_run),
            list(named_inputs(backend.example)),
            {key: held[each.name][1] for each in entries if not each.is_weight for key in each.keys},
        )


def port_of(old: Reference, new: Captured, how: Recording, converter: Converter | None = None) -> Port:
    """Infer a conversion unless the user has one, and return it with the runs that tell whether it is right."""
    announce("carrying the weights over")
    with _running(new) as stage:
        backend, names = stage.backend, list(named_inputs(stage.backend.example))
        renamed = {} if set(names) == set(old.input_names) else dict(zip(old.input_names, names, strict=False))

        def adopted(run: Run) -> Run:
            return run._replace(inputs=_renamed(run.inputs, renamed))

        first = adopted(old.search_run)
        weights_for: Callable[[Draws], Weights]
        if converter:
            weights_for = partial(converted_by, converter, old.entries, old.undrawn, _entries(stage, Wiring([])))
            given = weights_for(first.weights)
            wiring = _wiring(backend, {**stage.weights, **given}, first)
            conversion = as_given(old.entries, _entries(stage, wiring), given)
        else:
            wiring = _wiring(backend, stage.weights, first)
            conversion = _inferred(old, stage, wiring, first)
            weights_for = partial(_converted, {n: v for n, v in conversion.values.items() if n in stage.weights})
        announce("verifying the conversion")
        guards, runs = GuardWatcher(), {}
        with patched(backend, "guards", guards):
            for guards.run, (run, trace) in old.runs.items():
                runs[guards.run] = trace, _trace(backend, weights_for(run.weights), adopted(run))
        again = dataclasses.replace(stage, weights=weights_for(old.scenario_run.weights), guards=guards, shared={})
        again.inputs = adopted(old.scenario_run).inputs
        scenarios = run_scenarios(
            again, how._replace(scenarios=tuple(s for s in how.scenarios if s in _REPEATED_SCENARIOS))
        )
        crowded = (old.crowded, _trace(backend, weights_for(first.weights), first)) if old.crowded else None
        return Port(conversion, (old.graph, _digest_of(new)), runs, scenarios, guards.idle(), crowded, bool(converter))


def initial_tensors(new: Captured, conversion: Conversion) -> dict[str, torch.Tensor]:
    """Return copies of the new model's saved tensors that the conversion does not supply, by their names."""
    with _running(new) as stage:
        held = stage.backend.inventory.checkpoint()
        kept = (each for each in conversion.new if each.keys and (each.name in conversion.kept or not each.is_weight))
        return {each.name: held[each.name][1].detach().clone() for each in kept}


def _reaching_all_experts(stage: Stage, run: Run) -> tuple[Run, Wiring]:
    """Return the run and its wiring, on a larger batch if that reaches more of the weights."""
    wiring, layout = _wiring(stage.backend, run.weights, run), stage.layout
    if not layout or not has_idle_experts(wiring, run.weights):
        return run, wiring
    inputs = {name: value for name, value in run.inputs.items() if isinstance(value, torch.Tensor)}
    batch, lengths = layout.sizes_in(inputs)
    while has_idle_experts(wiring, run.weights) and (batch := batch * 4) * math.prod(lengths) <= MOST_SAMPLES:
        with contextlib.suppress(Exception):  # the model need not take another batch size
            larger = run._replace(inputs=layout.resized(inputs, batch, lengths))
            if len((found := _wiring(stage.backend, run.weights, larger)).layers) > len(wiring.layers):
                run, wiring = larger, found
    return run, wiring


def _inferred(old: Reference, stage: Stage, wiring: Wiring, run: Run) -> Conversion:
    def trace(values: Mapping[str, Step], until: Step | None) -> Wiring:
        own = {each.name: each.tensor for each in stage.backend.held if each.name in stage.weights}
        as_built = {
            name: GivenWeight(tuple(t.shape), partial(t.detach().to, "cpu", copy=True)) for name, t in own.items()
        }
        with contextlib.suppress(Exception):  # the model need not run on a wrong proposal
            return _wiring(stage.backend, {**as_built, **_converted(values, run.weights)}, run, until)
        return Wiring([])

    for _ in range(_MOST_SEARCHES):  # which experts run depends on the weights, and so on the conversion
        proposal = search(old.wiring, wiring, trace)
        known, wiring = wiring, proposal.seen if proposal.seen.layers else wiring
        if {layer.weight for layer in known.layers} == {layer.weight for layer in wiring.layers}:
            break
    orders = {
        name: tuple(found)
        for pair in proposal.pairs()
        if (found := list(orders_of(*pair)))
        for layer in pair[1]
        for name in layer.names
    }
    return replace(
        completed(old.entries, _entries(stage, wiring), proposal.weights(), proposal.partly_used()), orders=orders
    )


def _converted(values: Mapping[str, Step], draws: Draws) -> Weights:
    def drawn(key: steps.Key | steps.Initial) -> torch.Tensor:
        return noise.drawn(draws[key.name])

    def weight(step: Step) -> torch.Tensor:
        return evaluate(step, drawn).contiguous()

    return {
        name: draws[step.name] if isinstance(step, steps.Key) else GivenWeight(step.shape, partial(weight, step))
        for name, step in values.items()
        if not isinstance(step, steps.Initial) and all(key.name in draws for key in steps.keys_in(step))
    }


def _wiring(backend: TorchBackend, weights: Weights, run: Run, until: Step | None = None) -> Wiring:
    tracer, dtype = WiringTracer(until), getattr(torch, run.conditions.dtype)

    def values(name: str) -> torch.Tensor:
        made = own.values() if isinstance(own := weights[name], GivenWeight) else noise.drawn(own)
        return made.to(dtype.to_complex() if made.is_complex() else dtype)

    named = {
        name: GivenWeight(own.shape, partial(tracer.weight, name, partial(values, name)))
        for name, own in weights.items()
    }
    arguments, outputs = backend.arguments(run.inputs, run.conditions), []
    with backend.session(named, run.conditions) as session, tracer.until_reached():
        outputs = list(session.call(arguments, entry=tracer.watching(backend.inventory.entry)).outputs.values())
    return Wiring(tracer.layers(outputs), list(map(sketch, outputs)))


def _trace(backend: TorchBackend, weights: Weights, run: Run) -> Trace:
    try:
        return backend.run(weights, run.inputs, run.conditions)
    except Exception:  # whatever the model's code raises
        return Trace((), (), (), inputs=inputs_digest(run.inputs), failed_in=backend.running[-1])


def _entries(stage: Stage, wiring: Wiring) -> list[Entry]:
    inventory = stage.backend.inventory
    uses = {name: place for place, layer in reversed(list(enumerate(wiring.layers))) for name in layer.names}
    saved, held = inventory.checkpoint(), {each.name: each for each in stage.backend.held}
    named = {
        state.names[0]: (state.tensor, state.names) for state in inventory.state.values() if state.tensor is not None
    }
    named |= {name: (held[name].tensor, []) for name in stage.weights if name not in named}
    read = {source for node in stage.tape.nodes for source in node.inputs}
    read.update(source for each in stage.tape.value_reads for source in each.nodes)
    constants = {
        name
        for name, each in held.items()
        if each.is_saved
        and each.node in read
        and name not in stage.weights
        and id(each.tensor) not in stage.tape.written
    }
    return [
        Entry(
            name,
            tuple(tensor.shape),
            tuple(saved[own][0] for own in names if own in saved),
            is_weight=name in stage.weights,
            first_use=uses.get(name),
            is_computed=name in held and held[name].provenance is Provenance.COMPUTED and name not in stage.weights,
            values=sketch(tensor) if name in constants else None,
        )
        for name, (tensor, names) in named.items()
    ]


def _reseeded(draws: Draws) -> Draws:
    """Return the draws for the search. Those that verify are others, so a conversion cannot fit them by accident."""
    return {name: draw._replace(seed=f"search {draw.seed}") for name, draw in draws.items()}


def _with_idle(stage: Stage, draws: Draws) -> Draws:
    """Return the draws, and those of the weights that the recorded pass did not use."""
    return {name: own for name, own in {**stage.weights, **draws}.items() if not isinstance(own, GivenWeight)}


def _renamed(inputs: Inputs, names: Mapping[str, str]) -> Inputs:
    return {names.get(name, name): value for name, value in inputs.items()}


def _digest_of(captured: Captured) -> str:
    return captured.graph.probe.graph if captured.graph.probe else ""


@contextlib.contextmanager
def _running(captured: Captured) -> Iterator[Stage]:
    assert captured.stage
    root, quiet = captured.stage.backend.inventory.root, warnings.catch_warnings(action="ignore")
    with exclusively(root), on_cpu(), quiet, torch.inference_mode(False), torch.enable_grad():
        yield captured.stage
