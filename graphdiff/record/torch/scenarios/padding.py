"""Compare a sample alone with the same sample padded, on either side, in a batch and by itself."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch

from graphdiff.graph import tolerances
from graphdiff.graph.distance import Distance, Incomparable, distance
from graphdiff.graph.probe import ScenarioRecord
from graphdiff.graph.scenarios import Consistency, Omission
from graphdiff.record.backend import Conditions, Inputs, ModelError
from graphdiff.record.torch.running.backend import Session
from graphdiff.record.torch.running.observation import Detail, Observation
from graphdiff.record.torch.scenarios.consistency import consistency
from graphdiff.record.torch.scenarios.expected_noise import ExpectedNoise
from graphdiff.record.torch.scenarios.layout import InputLayout, are_lengths
from graphdiff.record.torch.scenarios.stage import Stage

_REAL, _PADDED = 7, 11  # positions; unlike the usual sizes of other axes
_LENGTHS = re.compile(r"(\w+_)?(lengths|lens|seq_len)")


class _Mask(NamedTuple):
    """How the model is told which positions are real."""

    keyword: str
    form: Callable[[torch.Tensor], torch.Tensor]  # from truth values that are True at the real positions
    sides: tuple[str, ...] = ("right", "left")


def record(stage: Stage) -> ScenarioRecord | None:
    if not (layout := stage.layout) or len(layout.lengths) != 1:
        return None
    mask = _Mask("", lambda real: real) if "masked" in stage.recipe.usage else _mask_of(stage, layout)
    if not mask:
        unused = [name for name in stage.parameters if "pad" in name or name == "mask"]
        return ScenarioRecord(Omission.NOT_FOUND, unused[0]) if unused else None
    inputs = layout.resized(stage.inputs, 2, [_PADDED])
    stage.afford([inputs] * 8)
    runner = _Runner(stage, layout, mask, inputs)
    both_modes = (stage.conditions, stage.conditions._replace(mode="train"))
    return ScenarioRecord(checks=tuple(check for conditions in both_modes for check in runner.checks(conditions)))


def _mask_of(stage: Stage, layout: InputLayout) -> _Mask | None:
    """Return the mask or the lengths that the example gives, or else that the signature offers."""
    batch, (length,) = layout.batch, layout.lengths
    for each in stage.example.inputs:
        value, keyword = each.value, stage.keyword_of(each.name)
        if not keyword or each.can_vary or keyword.startswith("decoder"):
            continue
        if are_lengths(value, batch, length):
            return _Mask(keyword, lambda real: real.sum(1).to(value.dtype), ("right",))  # noqa: B023
        has_two_values = value.dim() > 1 and len(value.unique()) <= 2 and (value.dtype == torch.bool or value.any())
        if has_two_values and (len(value), value.size(-1), value.numel()) == (batch, length, batch * length):
            return _Mask(keyword, partial(_like, value))
    for name in (name for name, each in stage.parameters.items() if each.default is None):
        if name == "attention_mask":
            return _Mask(name, torch.Tensor.long)
        if name.endswith("padding_mask"):
            return _Mask(name, torch.logical_not)
        if _LENGTHS.fullmatch(name):
            return _Mask(name, lambda real: real.sum(1), ("right",))
    return None


def _like(example: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """Return a mask in the example's form. Its most common value marks the real positions."""
    values, counts = example.unique(return_counts=True)
    common = values[counts.argmax()]
    other = values[values != common][0] if len(values) > 1 else (common == 0).to(example.dtype)
    return torch.where(real, common, other).view(len(real), *example.shape[1:-1], -1)


class _Runner(NamedTuple):
    stage: Stage
    layout: InputLayout
    mask: _Mask
    inputs: Inputs  # two samples of the padded length

    def checks(self, conditions: Conditions) -> Iterator[Consistency]:
        """Yield how far padding moves the first sample's outputs, for each side and batch size."""
        is_training, floor = conditions.mode == "train", tolerances.NO_ERROR[conditions.dtype]
        try:
            alone = self._call(conditions, 1, _REAL, 0)
        except ModelError:
            if is_training:  # as with batch norm on one sample
                return
            raise
        for side, batch in product(self.mask.sides, (2, 1)):
            trial = (
                f"on the {side}" + (" at batch size 1" if batch == 1 else "") + (" in training" if is_training else "")
            )
            start = 0 if side == "right" else _PADDED - _REAL
            try:
                padded = self._call(conditions, batch, _PADDED, start)
            except ModelError as error:
                yield Consistency(trial, None, error.module)
            else:
                yield consistency(trial, alone, padded, partial(_distance_of_sample, batch, start), floor)

    def _call(self, conditions: Conditions, batch: int, length: int, start: int) -> Observation:
        """Call the model with the first sample's real positions at `start`. A lone sample is padded with zeros."""
        stage, layout, axis = self.stage, self.layout, self.layout.length_axes[0]
        real = torch.ones(batch, length, dtype=torch.bool)
        real[0] = (torch.arange(length) >= start) & (torch.arange(length) < start + _REAL)
        inputs = layout.resized(self.inputs, batch, [length])
        for name in (name for name in self.inputs if name in layout.drawn):
            value = self.inputs[name]
            if value.dim() > layout.batch_axis and value.size(layout.batch_axis) == 2:
                value = value.narrow(layout.batch_axis, 0, batch)
            if value.shape[axis : axis + 1] == (_PADDED,):
                value = value.roll(start, axis).narrow(axis, 0, length).clone()
                if batch == 1:
                    value.index_fill_(axis, (~real[0]).nonzero()[:, 0], 0)
            inputs[name] = value

        def call(session: Session) -> Observation:
            session.new_rng = partial(ExpectedNoise, running=session.running)
            if not self.mask.keyword:
                arguments = (stage.backend.inventory.root, inputs[layout.main.name].clone(), real)
                return session.call((arguments, {}), Detail.TENSORS, stage.recipe.usage["masked"])
            keywords: dict[str, Any] = stage.keywords(inputs, conditions) | {self.mask.keyword: self.mask.form(real)}
            if "position_ids" in stage.parameters:  # as generation passes them
                keywords["position_ids"] = (real.cumsum(1) - 1).clamp(min=0)
            return session.call(((), keywords), Detail.TENSORS)

        return stage.backend.run(stage.weights, call, conditions)


def _distance_of_sample(batch: int, start: int, alone: torch.Tensor, padded: torch.Tensor) -> Distance:
    """Return how far the first sample's real positions are from that sample alone."""
    if alone.dim() != padded.dim():
        return Incomparable.OTHER_SHAPE
    for axis, sizes in enumerate(zip(alone.shape, padded.shape, strict=True)):
        if sizes == (_REAL, _PADDED):
            padded = padded.narrow(axis, start, _REAL)
        elif sizes == (1, batch) or (not start and sizes[0] < sizes[1] and axis):  # a stride leaves fewer positions
            padded = padded.narrow(axis, 0, sizes[0])
    return distance(alone, padded)
