"""Run the example on a model that was used before, and hold that against a fresh model."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from graphdiff.graph import tolerances
from graphdiff.graph.distance import distance
from graphdiff.graph.probe import LeftValue, ScenarioRecord, Variation
from graphdiff.graph.scenarios import OTHER_WEIGHTS, Consistency
from graphdiff.record.backend import Inputs, ModelError
from graphdiff.record.torch.preserve import seeded
from graphdiff.record.torch.running import factors
from graphdiff.record.torch.running.backend import Session, inputs_digest
from graphdiff.record.torch.running.factored_weight import FactoredWeight
from graphdiff.record.torch.running.observation import Detail, Observation
from graphdiff.record.torch.scenarios.consistency import consistency
from graphdiff.record.torch.scenarios.left_values import LeftValues
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.weights import WeightDraw

_LARGER, _SMALLER = "a larger input", "a smaller input"
_LENGTHS = (531, 67)  # past a table of 512 positions, and past one of 64
_RUNS_ON_THE_EXAMPLE = 10  # for a model that keeps state


def record(stage: Stage) -> ScenarioRecord | None:
    """Return None for a model that writes nothing, which one run on a larger input shows."""
    stage.afford([stage.inputs], 3)
    larger, writes = _first_taken(stage, _larger_inputs(stage))
    if not writes and Variation.AGAIN not in stage.backend.runs:
        return None
    stage.afford([stage.inputs], _RUNS_ON_THE_EXAMPLE)
    fresh, left = _fresh_run(stage)
    smaller, _ = _first_taken(stage, _smaller_inputs(stage))
    earlier = {_LARGER: larger, _SMALLER: smaller}
    checks = [_after_input(stage, trial, inputs, fresh) for trial, inputs in earlier.items() if inputs]
    return ScenarioRecord(checks=(*checks, _after_other_weights(stage)), left=left)


def _larger_inputs(stage: Stage) -> Iterator[Inputs]:
    """Yield the larger inputs that fit the limit, the largest first."""
    if not (layout := stage.layout):
        return
    batch, lengths = layout.sizes_in(stage.inputs)
    sizes = [(1, [length]) for length in _LENGTHS if len(lengths) == 1 and length > 2 * lengths[0]]
    if lengths:
        sizes += [(batch, [2 * size for size in lengths]), (batch, [size + 1 for size in lengths])]
    for size in [*sizes, (batch + 1, list(lengths))]:
        inputs = layout.resized(stage.inputs, *size)
        if 2 * stage.cost_of(inputs) <= stage.limit:
            yield inputs


def _smaller_inputs(stage: Stage) -> Iterator[Inputs]:
    if layout := stage.layout:
        batch, lengths = layout.sizes_in(stage.inputs)
        yield layout.resized(stage.inputs, batch, [-(-size // 2) for size in lengths])


def _first_taken(stage: Stage, candidates: Iterator[Inputs]) -> tuple[Inputs | None, bool]:
    """Return the first inputs that the model takes, and whether it writes state on them."""
    for inputs in candidates:
        if inputs_digest(inputs) in stage.backend.stateless:
            return inputs, False
        with contextlib.suppress(ModelError), stage.sparing(inputs):
            return inputs, stage.backend.run(stage.weights, inputs, stage.conditions, Detail.EFFECTS).keeps_state
    return None, False


def _example_call(stage: Stage, session: Session, detail: Detail = Detail.NONE) -> Observation:
    with seeded(stage.conditions.salt):  # earlier calls may have drawn random numbers
        return session.call(stage.backend.arguments(stage.inputs, stage.conditions), detail)


def _fresh_run(stage: Stage) -> tuple[Observation, tuple[LeftValue, ...]]:
    """Return a fresh model's first call, and what its second leaves on the modules."""
    found: list[LeftValue] = []

    def calls(session: Session) -> Observation:
        left = LeftValues(stage.backend.inventory)
        observed = _example_call(stage, session, Detail.TENSORS)
        with contextlib.suppress(ModelError):  # the probe's own further call tells that
            session.call(stage.backend.arguments(stage.inputs, stage.conditions), entry=left.entry)
            found.extend(left.found(session))
        return observed

    return stage.backend.run(stage.weights, calls, stage.conditions), tuple(found)


def _after_input(stage: Stage, trial: str, earlier: Inputs, fresh: Observation) -> Consistency:
    def calls(session: Session) -> Observation:
        with stage.sparing(earlier):
            session.call(stage.backend.arguments(earlier, stage.conditions))
        return _example_call(stage, session, Detail.TENSORS)

    return _held_against(stage, trial, fresh, lambda: stage.backend.run(stage.weights, calls, stage.conditions))


def _after_other_weights(stage: Stage) -> Consistency:
    """Evaluate on other weights, train, and evaluate again.

    A cache may be renewed by `train`, by a call in train mode or by a weight's version, so all three occur.
    The fresh model makes the call in train mode too, since that may rightly write statistics.
    """
    backend = stage.backend
    trained = [each for each in backend.held if each.tensor.requires_grad and each.name in stage.weights]
    draws = {each.name: draw for each in trained if isinstance(draw := stage.weights[each.name], WeightDraw)}
    earlier = {name: draw._replace(seed=f"earlier {draw.seed}") for name, draw in draws.items()}

    def set_mode(session: Session, is_training: bool) -> None:
        with session.substituting(), contextlib.suppress(NotImplementedError):  # an exported module has no modes
            backend.inventory.root.train(is_training)

    def train_and_evaluate(session: Session) -> Observation:
        set_mode(session, True)
        with contextlib.suppress(ModelError):  # the scenario `training` tells that
            _example_call(stage, session)
        set_mode(session, False)
        return _example_call(stage, session, Detail.TENSORS)

    def with_history(session: Session) -> Observation:
        keep, wide = session.substitution.keep, session.substitution.wide
        copies = {each.name: keep(each.tensor, _own_copy(wide(each.tensor))) for each in trained}
        _example_call(stage, session)
        set_mode(session, True)
        with torch.no_grad():
            for name, draw in draws.items():
                _update(copies[name], draw)
        return train_and_evaluate(session)

    try:
        fresh = backend.run(stage.weights, train_and_evaluate, stage.conditions)
    except ModelError as error:
        return Consistency(OTHER_WEIGHTS, None, error.module)
    weights = {**stage.weights, **earlier}
    return _held_against(stage, OTHER_WEIGHTS, fresh, lambda: backend.run(weights, with_history, stage.conditions))


def _own_copy(weight: torch.Tensor) -> torch.Tensor:
    return weight if isinstance(weight, FactoredWeight) else weight.detach().clone()


def _update(weight: torch.Tensor, draw: WeightDraw) -> None:
    if isinstance(weight, FactoredWeight):
        weight.update(factors.factors_of(draw, weight.dtype))
    else:
        weight.copy_(factors.drawn(draw))


def _held_against(stage: Stage, trial: str, fresh: Observation, run: Callable[[], Observation]) -> Consistency:
    try:
        used = run()
    except ModelError as error:
        return Consistency(trial, None, error.module)
    return consistency(trial, fresh, used, distance, tolerances.NO_ERROR[stage.conditions.dtype])
