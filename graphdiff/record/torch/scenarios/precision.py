"""Measure the error in float16, in bfloat16 and under autocast, on usual, large, zero and long inputs."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from graphdiff.graph import tolerances
from graphdiff.graph.distance import Distance, Incomparable, distance
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.probe import ScenarioRecord
from graphdiff.graph.scenarios import Consistency
from graphdiff.record.backend import Inputs, ModelError
from graphdiff.record.torch.running.observation import Detail
from graphdiff.record.torch.scenarios.consistency import consistency, first_output
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.weights import WeightDraw, Weights

_FORMATS = {"float16": ("float16", ""), "bfloat16": ("bfloat16", ""), "autocast": ("float32", "bfloat16")}
_SCALES = (32, 90, 256)  # a factor of 8 in a square, such as an attention's scale, always falls between two of them
_LONG = 640  # bfloat16 cannot count past 256, and gets a third of these positions wrong


class _Case(NamedTuple):
    name: str
    weights: Weights
    inputs: Inputs
    formats: tuple[str, ...]


def record(stage: Stage) -> ScenarioRecord | None:
    if not stage.layout:
        return None
    cases, runs = list[_Case](), list[Inputs]()
    for case in _cases(stage):  # the first must fit the limit, and the others are taken as far as they do
        own = [case.inputs] * (1 + len(case.formats))
        if not cases:
            stage.afford(own)
        if sum(map(stage.cost_of, runs + own)) <= stage.limit:
            cases.append(case)
            runs += own
    checks = tuple(check for case in cases for check in _checks(stage, case))
    return ScenarioRecord(checks=checks) if checks else None


def _cases(stage: Stage) -> Iterator[_Case]:
    inputs, layout = stage.inputs, stage.layout
    assert layout
    yield _Case("", stage.weights, inputs, tuple(_FORMATS))
    floats = [name for name in inputs if name in layout.drawn and inputs[name].is_floating_point()]
    for scale in reversed(_SCALES) if floats or stage.tables else ():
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
            f" on {_LONG} positions", stage.weights, layout.resized(inputs, 1, [_LONG]), ("bfloat16", "autocast")
        )


def _checks(stage: Stage, case: _Case) -> Iterator[Consistency]:
    """Yield the error of each narrow format against the wide run, unless the model does not take these inputs."""
    try:
        exact = stage.backend.run(case.weights, case.inputs, stage.conditions, Detail.TENSORS)
    except ModelError:
        return
    for name in case.formats if exact.is_finite and first_output(exact).is_floating_point() else ():
        dtype, autocast = _FORMATS[name]
        conditions = stage.conditions._replace(dtype=dtype, widens=False, autocast=autocast)
        try:
            narrow = stage.backend.run(case.weights, case.inputs, conditions, Detail.TENSORS)
        except ModelError as error:
            if not _lacks_a_kernel(error.__cause__):
                yield Consistency(name + case.name, None, error.module)
        else:
            yield consistency(name + case.name, exact, narrow, _typical_distance, tolerances.NO_ERROR["float64"], 0.25)


def _typical_distance(exact: torch.Tensor, narrow: torch.Tensor) -> Distance:
    """Return the distance without the worst quarter of the rows. Rounding alone can flip a choice in a few rows."""
    whole = distance(exact, narrow)
    if isinstance(whole, Incomparable) or exact.dim() < 2:
        return whole
    rows, others = exact.flatten(0, -2), narrow.flatten(0, -2)
    errors = (others.double().asinh() - rows.asinh()).where(rows > MASKED_BELOW, 0).norm(dim=1)
    kept = errors.argsort()[: len(errors) - len(errors) // 4]
    return distance(rows[kept], others[kept])


def _lacks_a_kernel(error: BaseException | None) -> bool:
    """Return True if torch has no CPU kernel for this dtype, which says nothing about the model on a GPU."""
    return isinstance(error, NotImplementedError) or any(
        words in str(error) for words in ("not implemented for", "nsupported dtype")
    )
