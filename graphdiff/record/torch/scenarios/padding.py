"""Compare a sample alone with the same sample padded, on either side, in a batch and by itself."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch

from graphdiff.graph import tolerances
from graphdiff.graph.distance import Distance, Incomparable, distance, gap
from graphdiff.graph.probe import ScenarioRecord
from graphdiff.graph.scenarios import REFILLED_PADDING, RIGHT_PADDING, Consistency, Omission
from graphdiff.record.backend import Conditions, Inputs, ModelError
from graphdiff.record.torch.running.backend import Session
from graphdiff.record.torch.running.observation import Detail, Observation
from graphdiff.record.torch.scenarios.consistency import consistency, first_output, of_distance
from graphdiff.record.torch.scenarios.expected_noise import ExpectedNoise
from graphdiff.record.torch.scenarios.layout import InputLayout
from graphdiff.record.torch.scenarios.padding_masks import Mask, mask_of, possible_masks, unclear_mask
from graphdiff.record.torch.scenarios.stage import Stage

_REAL, _PADDED = 7, 11  # positions; unlike the usual sizes of other axes
_LARGE = 32  # values in the padding of this size decide a maximum or a norm that does not leave them out
_MOST_FURTHER_OUTPUTS = 3


class _Setting(NamedTuple):
    batch: int
    length: int
    start: int  # of the first sample's real positions
    filling: float = 0  # the factor on the drawn values in a lone sample's padding


_ALONE = _Setting(1, _REAL, 0)


class _Call(NamedTuple):
    observed: Observation
    state: list[torch.Tensor]  # the saved floats, after a call in train mode


def record(stage: Stage) -> ScenarioRecord | None:
    has_function, layout = "masked" in stage.recipe.usage, stage.layout
    if not layout or len(layout.lengths) != 1:
        return ScenarioRecord(Omission.NO_SEQUENCE) if has_function else None
    mask = Mask("", torch.clone, is_given=True) if has_function else mask_of(stage, layout)
    candidates = [] if mask else list(possible_masks(stage))
    inputs, form = stage.resized(stage.inputs, 2, [_PADDED]), 0
    if mask or candidates:
        stage.afford([inputs] * 8)
    if candidates and (found := _fitting([_Runner(stage, layout, each, inputs) for each in candidates])) is not None:
        mask, form = candidates[found], found + 1
    if not mask:
        unclear = unclear_mask(stage)
        return ScenarioRecord(Omission.NOT_FOUND, unclear) if unclear else None
    runner = _Runner(stage, layout, mask, inputs)
    both_modes = (stage.conditions, stage.conditions._replace(mode="train"))
    checks = tuple(check for conditions in both_modes for check in runner.checks(conditions))
    return ScenarioRecord(
        checks=checks,
        guessed="" if mask.is_given else mask.keyword,
        mask_form=form,
        fits_another_mask=not (mask.is_given or form) and _fits_another_form(runner, checks),
    )


def _fits_another_form(runner: "_Runner", checks: tuple[Consistency, ...]) -> bool:
    """Return True if a mask leaks in the form that its name suggests, and does not in another."""
    leaking = [check.trial for check in checks if check.error and check.trial in (*RIGHT_PADDING, REFILLED_PADDING)]
    if not leaking:
        return False
    masks = (mask for mask in possible_masks(runner.stage) if mask.keyword == runner.mask.keyword)
    for other in (runner._replace(mask=mask) for mask in masks):
        if other.is_neutral():
            again = (check for check in other.checks(runner.stage.conditions) if check.trial == leaking[0])
            if next(again).error == 0:
                return True
    return False


def _fitting(runners: list["_Runner"]) -> int | None:
    """Return the place of the form under which most trials hold, among those that change nothing without padding."""
    held: dict[int, int] = {}
    for place, runner in enumerate(runners):
        if runner.is_neutral():
            checks = list(runner.checks(runner.stage.conditions))
            if checks[0].error is not None:
                held[place] = sum(check.error == 0 for check in checks)
            if held.get(place) == len(checks):
                break
    return max(held, key=held.__getitem__, default=None)


class _Runner(NamedTuple):
    stage: Stage
    layout: InputLayout
    mask: Mask
    inputs: Inputs  # two samples of the padded length

    def is_neutral(self) -> bool:
        """Return True if the mask of a sample without padding gives the same as no mask."""
        conditions, unmasked = self.stage.conditions, self._replace(mask=Mask(self.mask.keyword, lambda real: None))
        try:
            outputs = [first_output(each._call(conditions, 1, _REAL, 0).observed) for each in (self, unmasked)]
        except ModelError:
            return False
        return gap(*outputs) < tolerances.NO_ERROR[conditions.dtype]

    def checks(self, conditions: Conditions) -> Iterator[Consistency]:
        """Yield how far padding moves the first sample's outputs, for each side and batch size."""
        is_training, floor = conditions.mode == "train", tolerances.NO_ERROR[conditions.dtype]
        when = " in training" if is_training else ""
        calls: dict[_Setting, _Call | ModelError] = {}
        for trial, *settings in self._trials(is_training):
            for setting in settings:
                if setting not in calls:
                    try:
                        calls[setting] = self._call(conditions, *setting)
                    except ModelError as error:
                        calls[setting] = error
            reference, padded = (calls[setting] for setting in settings)
            if isinstance(reference, ModelError):
                yield Consistency(trial + when, None, reference.module)
            elif isinstance(padded, ModelError):
                yield Consistency(trial + when, None, padded.module)
            else:
                measure = partial(_distance_of_sample, settings[1].batch, settings[1].start)
                if settings[0].length == _PADDED:
                    measure = partial(_distance_of_fillings, settings[1].start)
                yield consistency(trial + when, reference.observed, padded.observed, measure, floor)
        alone, padded = calls[_ALONE], calls[_Setting(1, _PADDED, 0)]
        if isinstance(alone, _Call) and isinstance(padded, _Call):
            yield from _statistics(alone, padded, when, floor)

    def _trials(self, is_training: bool) -> Iterator[tuple[str, _Setting, _Setting]]:
        """Yield each trial with the two calls that it holds against each other."""
        left = _PADDED - _REAL
        for side, batch in product(self.mask.sides, (2, 1)):
            trial = f"on the {side}" + (" at batch size 1" if batch == 1 else "")
            yield trial, _ALONE, _Setting(batch, _PADDED, 0 if side == "right" else left)
        if is_training:
            return
        if "left" in self.mask.sides:  # this holds with absolute positions too, which the padding shifts
            yield REFILLED_PADDING, _Setting(1, _PADDED, left), _Setting(2, _PADDED, left)
        if self.layout.main.value.is_floating_point():
            yield "on the right that holds large values", _ALONE, _Setting(1, _PADDED, 0, _LARGE)

    def _call(self, conditions: Conditions, batch: int, length: int, start: int, filling: float = 0) -> _Call:
        """Call the model with the first sample's real positions at `start`."""
        stage, layout, axis = self.stage, self.layout, self.layout.length_axes[0]
        real = torch.ones(batch, length, dtype=torch.bool)
        real[0] = (torch.arange(length) >= start) & (torch.arange(length) < start + _REAL)
        inputs = stage.resized(self.inputs, batch, [length])
        for name in (name for name in self.inputs if name in layout.drawn):
            value = self.inputs[name]
            if value.dim() > layout.batch_axis and value.size(layout.batch_axis) == 2:
                value = value.narrow(layout.batch_axis, 0, batch)
            if value.shape[axis : axis + 1] == (_PADDED,):
                value = value.roll(start, axis).narrow(axis, 0, length).clone()
                if batch == 1:
                    value.movedim(axis, 0)[~real[0]] *= filling if value.is_floating_point() else 0
            inputs[name] = value

        state: list[torch.Tensor] = []

        def call_and_read(session: Session) -> Observation:
            observed = call(session)
            if conditions.mode == "train":
                state.extend(session.substitution.wide(_saved_floats(stage)))
            return observed

        def call(session: Session) -> Observation:
            if stage.weights:  # with its own weights, the model draws its noise as it does for a user
                session.new_rng = partial(ExpectedNoise, running=session.running)
            if not self.mask.keyword:
                arguments = (stage.backend.inventory.root, inputs[layout.main.name].clone(), real)
                return session.call((arguments, {}), Detail.TENSORS, stage.recipe.usage["masked"])
            keywords: dict[str, Any] = stage.keywords(inputs, conditions) | {self.mask.keyword: self.mask.form(real)}
            if "position_ids" in stage.parameters:  # as generation passes them
                keywords["position_ids"] = (real.cumsum(1) - 1).clamp(min=0)
            return session.call(((), keywords), Detail.TENSORS)

        return _Call(stage.backend.run(stage.weights, call_and_read, conditions), state)


def _saved_floats(stage: Stage) -> list[torch.Tensor]:
    return [
        buffer
        for _, module in stage.backend.inventory.modules.values()
        for name, buffer in module._buffers.items()
        if buffer is not None and buffer.is_floating_point() and name not in module._non_persistent_buffers_set
    ]


def _statistics(alone: _Call, padded: _Call, when: str, floor: float) -> Iterator[Consistency]:
    """Yield how far padding on the right moves further outputs, such as a router's loss, and running statistics."""
    first, others = first_output(alone.observed), padded.observed.outputs
    further = [
        (name, output)
        for name, output in alone.observed.outputs.items()
        if output is not first and output.is_floating_point() and name in others
    ]
    for name, output in sorted(further, key=lambda each: each[1].dim())[:_MOST_FURTHER_OUTPUTS]:
        measured = _distance_of_sample(1, 0, output, others[name])
        if measured is not Incomparable.OTHER_SHAPE:  # its size depends on the length in another way
            yield of_distance(f"on the right{when}, as the output {name} shows,", measured, floor)
    if when:
        pairs = zip(alone.state, padded.state, strict=False)
        moved = max((gap(was, now) for was, now in pairs if was.shape == now.shape), default=0.0)
        yield of_distance(f"on the right{when}, as saved statistics show,", moved, floor)


def _distance_of_fillings(start: int, alone: torch.Tensor, in_batch: torch.Tensor) -> Distance:
    """Return how far a padded sample's real positions are from those of that sample in a batch."""
    for axis, size in enumerate(alone.shape):
        if size == _PADDED:
            alone = alone.narrow(axis, start, _REAL)
    return _distance_of_sample(2, start, alone, in_batch)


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
