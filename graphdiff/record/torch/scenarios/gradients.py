"""Note the gradients for one drawn direction, as a trace that runs backwards through the modules."""

import torch

from graphdiff.graph import tolerances
from graphdiff.graph.names import parent
from graphdiff.graph.probe import ModuleCall, ScenarioRecord, Sketch, Trace, digest
from graphdiff.record.torch.running.observation import GIVEN, TAKEN
from graphdiff.record.torch.running.sketching import sketch, sketch_of_sample
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.scenarios.training_step import sampled_digest, training_step


def record(stage: Stage) -> ScenarioRecord | None:
    if not any(parameter.requires_grad for parameter in stage.backend.inventory.root.parameters()):
        return None
    step = training_step(stage)
    sketches = {
        name: sketch_of_sample(torch.zeros(1) if each is None else each)
        for name, each in sorted(step.gradients.items())
    }
    summaries = _summaries(sketches)
    own: dict[str, list[torch.Tensor]] = {}
    for name, summary in summaries.items():
        own.setdefault(parent(name), []).append(summary)
    places: dict[Sketch, int] = {}
    calls = []
    for module, found in reversed(step.observed.gradients):
        if GIVEN in found and (TAKEN in found or module in own):
            passed_on = found[TAKEN] if TAKEN in found else sketch_of_sample(torch.cat(own[module]))
            incoming, outgoing = (places.setdefault(each, len(places)) for each in (found[GIVEN], passed_on))
            calls.append(ModuleCall(module, (incoming,), (outgoing,)))
    # Only the same parameters can be compared, so their names count among the inputs.
    inputs = digest(" ".join([step.trace.inputs, *summaries]))
    is_finite = all(each is None or bool(each.isfinite().all()) for each in step.gradients.values())
    outputs = (("gradients", sketch(torch.cat([torch.zeros(1), *summaries.values()]))),)
    trace = Trace(tuple(places), tuple(calls), outputs, inputs=inputs, is_finite=is_finite)
    # The forward pass goes along, since gradients are compared only where that agrees.
    traces = {
        "backward": stage.stored(trace),
        "forward": Trace((), (), step.trace.outputs, inputs=step.trace.inputs, is_finite=step.trace.is_finite),
    }
    return ScenarioRecord(
        traces=traces,
        sampled=sampled_digest(step),
        redrawn_in=step.noise.redrawn_in,
        no_gradient=_without_gradient(step.gradients, sketches) if is_finite else (),
    )


def _without_gradient(gradients: dict[str, torch.Tensor | None], sketches: dict[str, Sketch]) -> tuple[str, ...]:
    """Return the parameters whose gradient is missing, or is only rounding around zero."""
    floor = tolerances.NO_GRADIENT * max((each.size for each in sketches.values()), default=0)
    # A sketch is of a sample, which may miss the few rows of a table that were looked up.
    faint = {name: gradients[name] for name, each in sketches.items() if each.size <= floor}
    return tuple(name for name, each in faint.items() if each is None or not bool((each.abs() > floor).any()))


def _summaries(sketches: dict[str, Sketch]) -> dict[str, torch.Tensor]:
    """Return a few numbers for each parameter's gradient, scaled so that small gradients count as much as large."""
    floor = tolerances.FAINT_GRADIENT * max((each.size for each in sketches.values()), default=0) or 1
    return {
        name: torch.tensor([*each.marks, 0], dtype=torch.float64) * each.size / (each.size + floor)
        + torch.tensor([0, 0, 0, each.size / floor], dtype=torch.float64).log1p()
        for name, each in sketches.items()
    }
