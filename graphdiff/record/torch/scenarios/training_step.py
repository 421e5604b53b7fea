"""Make one forward and backward pass in train mode. The scenarios `training` and `gradients` both read it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from graphdiff.graph.names import parent
from graphdiff.graph.probe import Sketch, Trace, digest
from graphdiff.record.backend import Conditions, ModelError
from graphdiff.record.torch.preserve import Contents, random_state_outside_torch
from graphdiff.record.torch.running import noise
from graphdiff.record.torch.running.backend import Session, inputs_digest
from graphdiff.record.torch.running.factored_weight import trainable
from graphdiff.record.torch.running.observation import Detail, GradientCall, Observation
from graphdiff.record.torch.running.sketching import sketch
from graphdiff.record.torch.scenarios.consistency import first_output
from graphdiff.record.torch.scenarios.expected_noise import ExpectedNoise
from graphdiff.record.torch.scenarios.left_values import LeftValues
from graphdiff.record.torch.scenarios.next_step import NextStep, NoiseWithDraws, next_step
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.tracing.forward import Arguments
from graphdiff.record.torch.tracing.outputs import named_outputs
from graphdiff.record.weights import WeightDraw

_LABELS = ("labels", "targets", "target")
_IGNORED = -100  # torch's default for a label that does not count
_COST_OF_BOTH_PASSES = 4  # in forward passes

_State = tuple[tuple[str, Sketch], ...]


class TrainingStep(NamedTuple):
    observed: Observation
    trace: Trace
    noise: ExpectedNoise
    gradients: dict[str, torch.Tensor | None]  # by the name of each trainable parameter; projected if it has factors
    state: _State  # as the forward pass wrote it
    backward_state: _State
    next: NextStep | None  # None if the step drew no noise and wrote nothing


def training_step(stage: Stage) -> TrainingStep:
    """Return the step, which is made only once. It has labels if the model takes some and the example gives none."""
    if "step" not in stage.shared:
        stage.afford_backward_pass(_COST_OF_BOTH_PASSES)
        conditions = stage.first_conditions._replace(mode="train")
        for labels in _labels(stage):
            try:
                stage.shared["step"] = _step(stage, conditions, labels)
                break
            except ModelError:  # these are not the labels that it takes
                if not labels:
                    raise
    step: TrainingStep = stage.shared["step"]
    return step


def _labels(stage: Stage) -> list[dict[str, torch.Tensor]]:
    """Return the arguments to try for labels: a class for each row of the first output, and at last none."""
    args, kwargs = stage.backend.example
    free = [name for name in list(stage.parameters)[len(args) :] if name in _LABELS and kwargs.get(name) is None]
    if not free:
        return [{}]
    scores = first_output(stage.backend.run(stage.weights, stage.inputs, stage.conditions))
    shapes = [
        scores.shape[:-1],
        *([stage.inputs[stage.layout.main.name].shape] if stage.layout and stage.layout.main.choices else []),
    ]
    drawn = [(noise.fractions("labels", shape) * scores.size(-1)).long() for shape in dict.fromkeys(shapes)]
    for labels in drawn:
        if labels.numel() > 4:
            labels.view(-1)[-2:] = _IGNORED
    return [*({free[0]: labels} for labels in drawn), {}]


def _step(stage: Stage, conditions: Conditions, labels: dict[str, torch.Tensor]) -> TrainingStep:
    steps: list[TrainingStep] = []

    def arguments() -> Arguments:
        args, kwargs = stage.backend.arguments(stage.inputs, conditions)
        return args, kwargs | {name: value.clone() for name, value in labels.items()}

    def train(session: Session) -> Observation:
        steps.append(_both_passes(stage, session, arguments, inputs_digest({**stage.inputs, **labels})))
        return steps[0].observed

    stage.backend.run(stage.weights, train, conditions)
    return steps[0]


def _both_passes(stage: Stage, session: Session, arguments: Callable[[], Arguments], inputs: str) -> TrainingStep:
    expected = NoiseWithDraws(0, session.running)
    session.new_rng = lambda salt: expected
    leaves, before = _swap_in_leaves(stage, session), _saved_buffers(stage, session)
    left, contents = LeftValues(stage.backend.inventory), Contents(stage.backend.inventory)
    outside = random_state_outside_torch()
    observed = session.call(arguments(), Detail.SKETCHES | Detail.GRADIENTS | Detail.OUTLINE)
    if random_state_outside_torch() != outside:
        expected.sampled.append("outside torch")
    trace = observed.trace(inputs)
    between = _saved_buffers(stage, session)
    # Whole numbers are left out here, since a batch norm counts its steps and one that is written out does not.
    state = _written(before, {name: value for name, value in between.items() if value.is_floating_point()})
    expected.is_backward = True
    _backward(session, observed.result)
    backward_state = _written(between, _saved_buffers(stage, session))
    gradients = {name: leaf.grad for name, leaf in leaves.items()}
    # The next step may reach this one's hooks, through a loss that the model sums up.
    observed.gradients = [GradientCall(call.module, dict(call.sketches)) for call in observed.gradients]
    following = None
    if expected.draws or expected.sampled or contents.has_changed() or session.substitution.has_written_state():
        following = next_step(session, arguments(), inputs, expected, left, list(leaves.values()))
    return TrainingStep(observed, trace, expected, gradients, state, backward_state, following)


def _written(before: dict[str, torch.Tensor], after: dict[str, torch.Tensor]) -> _State:
    """Return a sketch of the buffers that changed, for each module that has such."""
    written: dict[str, list[torch.Tensor]] = {}
    for name, value in sorted(after.items()):
        if name not in before or not torch.equal(value, before[name]):
            written.setdefault(parent(name), []).append(value.flatten())
    return tuple((module, _short(sketch(torch.cat(values), 1))) for module, values in written.items())


def _swap_in_leaves(stage: Stage, session: Session) -> dict[str, torch.Tensor]:
    """Put drawn weights in the trainable parameters' places, so custom functions get them too. Return their leaves."""
    inventory, leaves, by_id = stage.backend.inventory, {}, {}
    for name, key in stage.backend.ids.items():
        tensor = inventory.state[key].tensor if key in inventory.state else None
        if name not in stage.weights or tensor is None or not tensor.requires_grad:
            continue
        draw, weight = stage.weights[name], session.substitution.wide(tensor)
        if isinstance(draw, WeightDraw) and draw.rank:
            weight, leaves[name] = trainable(draw, weight.dtype, is_written=key in stage.backend.tensors.stateful)
        else:
            weight = leaves[name] = torch.nn.Parameter(weight)
        by_id[key] = session.substitution.keep(tensor, weight)
    for _, module in inventory.modules.values():
        own: Any = module._parameters
        own.update({name: by_id[id(tensor)] for name, tensor in own.items() if id(tensor) in by_id})
    return leaves


def _saved_buffers(stage: Stage, session: Session) -> dict[str, torch.Tensor]:
    """Return copies of the buffers that a checkpoint would hold now."""
    modules = stage.backend.inventory.modules.values()
    return {
        f"{path}.{name}".lstrip("."): session.substitution.wide(buffer).detach().clone()
        for path, module in modules
        for name, buffer in module._buffers.items()
        if buffer is not None and _is_plain(buffer) and name not in module._non_persistent_buffers_set
    }


def _is_plain(buffer: torch.Tensor) -> bool:
    """Return True for floats, and for whole numbers that have values."""
    return buffer.is_floating_point() or not (buffer.is_meta or buffer.is_complex() or buffer.is_quantized)


def _backward(session: Session, result: Any) -> None:
    """Send one drawn direction back through every output."""
    outputs = [each for _, each in named_outputs(result) if each.requires_grad and each.is_floating_point()]
    directions = tuple(noise.normal(f"direction {tuple(each.shape)}", each.shape).to(each.dtype) for each in outputs)
    if outputs:
        with session.substituting():  # `backward` would leave the substitution, which checkpointed modules need again
            torch.autograd.graph._engine_run_backward(
                tuple(outputs), directions, False, False, (), allow_unreachable=True, accumulate_grad=True
            )


def _short(whole: Sketch) -> Sketch:
    return Sketch(whole.count, float(f"{whole.size:.6g}"), tuple(round(mark, 5) for mark in whole.marks))


def sampled_digest(step: TrainingStep) -> str:
    """Return a digest of the draws that kept their sampled values or could not be measured, or "" if there are none."""
    unmeasured = (site for site in step.noise.sites.values() if not site.has_autograd and site.leaf.grad is None)
    draws = [*step.noise.sampled, *(f"{site.deviation:.3f}" for site in unmeasured)]
    return digest(" ".join(draws)) if draws else ""
