"""Measure the error in float16, in bfloat16 and under autocast, on usual, large, zero, long and shifted inputs."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import torch

from graphdiff.graph import tolerances
from graphdiff.graph.distance import Distance, Incomparable, distance
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.probe import ScenarioRecord
from graphdiff.graph.scenarios import NOT_FINITE, Consistency, Omission, Unmade
from graphdiff.record.backend import Inputs, ModelError
from graphdiff.record.torch.running.observation import Detail
from graphdiff.record.torch.running.substitution import lacks_a_kernel
from graphdiff.record.torch.scenarios.consistency import before_sizes_part, consistency, first_output, of_distance
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.weights import WeightDraw, Weights

_FORMATS = {"float16": ("float16", ""), "bfloat16": ("bfloat16", ""), "autocast": ("float32", "bfloat16")}
_SCALES = (32, 90, 256)  # a factor of 8 in a square, such as an attention's scale, always falls between two of them
_LONG = 640  # bfloat16 cannot count past 256, and gets a third of these positions wrong
_OFFSET = 24  # in deviations; bfloat16 then keeps the values to 4% of that, and their squares only to steps of 4
_LARGEST_SHIFTED = 10**7  # values of a table, which is then drawn in full
_NO_ERROR = tolerances.NO_ERROR["float64"]


class _Case(NamedTuple):
    name: str
    weights: Weights
    inputs: Inputs
    formats: tuple[str, ...]

    @property
    def trials(self) -> list[str]:
        return [each + self.name for each in self.formats]


def record(stage: Stage) -> ScenarioRecord | None:
    if not stage.layout:
        return None
    cases = {case.trials[0]: case for case in _cases(stage) if any(map(stage.wants, case.trials))}
    taken, left_out = stage.chosen({name: [case.inputs] * (1 + len(case.formats)) for name, case in cases.items()}, 1)
    made: list[Consistency | Unmade] = []
    for name in taken:
        with stage.sparing(cases[name].inputs):
            made += _checks(stage, cases[name])
    unmade = [cut._replace(trial=trial) for cut in left_out for trial in cases[cut.trial].trials]
    unmade += [each for each in made if isinstance(each, Unmade)]
    checks = tuple(each for each in made if isinstance(each, Consistency))
    return ScenarioRecord(checks=checks, unmade=tuple(unmade)) if made else None


def _cases(stage: Stage) -> Iterator[_Case]:
    inputs, layout = stage.inputs, stage.layout
    assert layout
    yield _Case("", stage.weights, inputs, tuple(_FORMATS))
    floats = [name for name in inputs if name in layout.drawn and inputs[name].is_floating_point()]
    if floats or stage.tables:
        for scale in reversed(_SCALES):
            tables = {
                name: draw._replace(spread=draw.spread * scale)
                for name, draw in stage.weights.items()
                if name in stage.tables and isinstance(draw, WeightDraw)
            }
            larger = {**inputs, **{name: inputs[name] * scale for name in floats}}
            yield _Case(f" on inputs times {scale}", {**stage.weights, **tables}, larger, ("float16",))
    if layout.main.name in floats:
        zeroed = inputs[layout.main.name].clone()
        zeroed.select(layout.batch_axis, -1).zero_()
        yield _Case(" on a sample of zeros", stage.weights, {**inputs, layout.main.name: zeroed}, ("float16",))
    if len(layout.lengths) == 1:
        yield _Case(
            f" on {_LONG} positions", stage.weights, stage.resized(inputs, 1, [_LONG]), ("bfloat16", "autocast")
        )
    if shifted := _far_from_zero(stage, floats):
        yield shifted


def _far_from_zero(stage: Stage, floats: list[str]) -> _Case | None:
    """Return the case in which a variance from the mean of squares loses all its digits."""
    small = {e.name for e in stage.backend.held if e.name in stage.tables and e.tensor.numel() <= _LARGEST_SHIFTED}
    tables = {
        name: draw._replace(centre=draw.spread * _OFFSET)
        for name, draw in stage.weights.items()
        if name in small and isinstance(draw, WeightDraw)
    }
    shifted = {**stage.inputs, **{name: stage.inputs[name] + _OFFSET for name in floats}}
    if not floats and not small:
        return None
    return _Case(" on inputs far from zero", {**stage.weights, **tables}, shifted, ("bfloat16",))


def _checks(stage: Stage, case: _Case) -> Iterator[Consistency | Unmade]:
    """Yield the error of each narrow format against the wide run. Whole numbers have none."""
    run = partial(stage.backend.run, case.weights, case.inputs)
    exact_in_full = cache(partial(run, stage.conditions, Detail.TENSORS))
    try:
        exact = run(stage.conditions)
    except ModelError as error:
        yield from (Consistency(trial, None, error.module) for trial in case.trials)
        return
    if not first_output(exact).is_floating_point():
        return
    for name, trial in zip(case.formats, case.trials, strict=True):
        dtype, autocast = _FORMATS[name]
        conditions = stage.conditions._replace(dtype=dtype, widens=False, autocast=autocast)
        try:
            narrow = run(conditions)
        except ModelError as error:
            if lacks_a_kernel(error.__cause__):
                yield Unmade(trial, Omission.NO_KERNEL, error.module or "the model")
            else:
                yield Consistency(trial, None, error.module)
            continue
        if first_output(exact).isnan().any():
            yield Consistency(trial, NOT_FINITE)
            continue
        check = of_distance(trial, _typical_distance(first_output(exact), first_output(narrow)), _NO_ERROR)
        if not check.is_measured:
            narrow = run(conditions, Detail.TENSORS)
            check = before_sizes_part(trial, exact_in_full(), narrow, _typical_distance, _NO_ERROR)
        elif check.error and check.error > tolerances.PRECISION_FLOOR:  # no smaller one is ever reported
            narrow = run(conditions, Detail.TENSORS)
            check = consistency(trial, exact_in_full(), narrow, _typical_distance, _NO_ERROR, 0.25)
        yield check


def _typical_distance(exact: torch.Tensor, narrow: torch.Tensor) -> Distance:
    """Return the distance without the worst quarter of the rows. Rounding alone can flip a choice in a few rows."""
    whole = distance(exact, narrow)
    if isinstance(whole, Incomparable) or exact.dim() < 2:
        return whole
    rows, others = exact.flatten(0, -2), narrow.flatten(0, -2)
    errors = (others.double().asinh() - rows.asinh()).where(rows > MASKED_BELOW, 0).norm(dim=1)
    kept = errors.argsort()[: len(errors) - len(errors) // 4]
    return distance(rows[kept], others[kept])
