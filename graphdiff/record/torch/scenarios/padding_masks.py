"""Find the argument that tells a model which positions are padding, and the form that it takes."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch

from graphdiff.record.inputs import are_lengths
from graphdiff.record.torch.scenarios.layout import InputLayout
from graphdiff.record.torch.scenarios.stage import Stage

_LENGTHS = re.compile(r"(\w+_)?(lengths|lens|seq_len)")


class Mask(NamedTuple):
    """How the model is told which positions are real."""

    keyword: str
    form: Callable[[torch.Tensor], torch.Tensor | None]  # from truth values that are True at the real positions
    sides: tuple[str, ...] = ("right", "left")
    is_given: bool = False  # by the example or the recipe, and so no guess


def mask_of(stage: Stage, layout: InputLayout) -> Mask | None:
    """Return the mask or the lengths that the example gives, or else that the signature offers."""
    batch, (length,) = layout.batch, layout.lengths
    for each in stage.example.inputs:
        value, keyword = each.value, stage.keyword_of(each.name)
        if not keyword or each.can_vary or keyword.startswith("decoder"):
            continue
        if are_lengths(value, batch, length):
            return Mask(keyword, lambda real: real.sum(1).to(value.dtype), ("right",), True)  # noqa: B023
        has_two_values = value.dim() > 1 and len(value.unique()) <= 2 and (value.dtype == torch.bool or value.any())
        if has_two_values and (len(value), value.size(-1), value.numel()) == (batch, length, batch * length):
            return Mask(keyword, partial(_like, value), is_given=True)
    for name in (name for name, each in stage.parameters.items() if each.default is None):
        if name == "attention_mask":
            return Mask(name, torch.Tensor.long)
        if name.endswith("padding_mask"):
            return Mask(name, torch.logical_not)
        if _LENGTHS.fullmatch(name):
            return Mask(name, lambda real: real.sum(1), ("right",))
    return None


def _like(example: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """Return a mask in the example's form. Its most common value marks the real positions."""
    values, counts = example.unique(return_counts=True)
    common = values[counts.argmax()]
    other = values[values != common][0] if len(values) > 1 else (common == 0).to(example.dtype)
    return torch.where(real, common, other).view(len(real), *example.shape[1:-1], -1)


def possible_masks(stage: Stage) -> Iterator[Mask]:
    """Yield the usual forms of each optional mask whose name does not tell its form."""
    for name, each in stage.parameters.items():
        if name.endswith("mask") and each.default is None and _given(stage).get(name) is None:
            for values in (torch.clone, torch.logical_not, _additive):
                yield from (Mask(name, partial(_shaped, values, axes)) for axes in (2, 1, 0))


def _additive(real: torch.Tensor) -> torch.Tensor:
    return torch.where(real, 0.0, -1e9)


def _shaped(values: Callable[[torch.Tensor], torch.Tensor], axes: int, real: torch.Tensor) -> torch.Tensor:
    """Return a mask with this many axes of size 1, for heads and queries, between its samples and its keys."""
    return values(real).view(len(real), *[1] * axes, -1)


def unclear_mask(stage: Stage) -> str | None:
    """Return an argument that seems to tell of padding. One mask for all samples, such as a causal one, cannot."""
    if not all(each.can_vary for each in stage.example.inputs):
        _given(stage)  # this raises if a mask may be among arguments that have no names
    for name, each in stage.parameters.items():
        if "pad" in name or name == "mask":
            value = _given(stage).get(name, each.default)
            is_shared = isinstance(value, torch.Tensor) and value.dim() > 1 and value.numel() == value.size(-1) ** 2
            if isinstance(value, torch.Tensor | None) and not is_shared:
                return name
    return None


def _given(stage: Stage) -> Mapping[str, Any]:
    return stage.keywords(stage.inputs, stage.conditions)
