"""Run the user's own converter: a function from an old state dict to a new one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph.model import show_shape
from graphdiff.record.torch.running import factors
from graphdiff.record.weights import Draws, GivenWeight, Weights
from graphdiff.weights.conversion import ModelTensor

Converter = Callable[[dict[str, Any]], Any]


def converted_by(
    converter: Converter,
    old: Sequence[ModelTensor],
    undrawn: Mapping[str, torch.Tensor],
    new: Sequence[ModelTensor],
    draws: Draws,
) -> Weights:
    """Return the new model's weights that the converter makes of these draws."""
    drawn = {entry.name: factors.drawn(draws[entry.name]) for entry in old if entry.is_weight}
    made = converted_tensors(converter, old, undrawn, new, drawn)
    weights = {name: GivenWeight(tuple(each.shape), each.detach().contiguous().clone) for name, each in made.items()}
    return {entry.name: weights[entry.name] for entry in new if entry.is_weight and entry.name in weights}


def converted_tensors(
    converter: Converter,
    old: Sequence[ModelTensor],
    undrawn: Mapping[str, torch.Tensor],
    new: Sequence[ModelTensor],
    weights: Mapping[str, torch.Tensor],
) -> dict[str, torch.Tensor]:
    """Return what the converter makes of these old weights. It gets copies, which it may change in place."""
    copies = {name: weight.clone() for name, weight in weights.items()}
    state = {key: copies[each.name] if each.is_weight else undrawn[key].clone() for each in old for key in each.keys}
    unsaved = {each.name: copies[each.name] for each in old if each.is_weight and not each.keys}
    kept = {each.name: own for each in new if (own := unsaved.get(each.name)) is not None and own.shape == each.shape}
    return kept | checked_result(converter, state, new)


def checked_result(converter: Converter, state: dict[str, Any], new: Sequence[ModelTensor]) -> dict[str, torch.Tensor]:
    """Return the converter's tensors by the new model's names. Raise GraphdiffError if they would not load."""
    try:
        made = converter(state)
    except Exception as error:  # whatever the user's code raises
        raise GraphdiffError(f"the converter raised {type(error).__name__}: {error}".partition("\n")[0]) from error
    if not isinstance(made, Mapping) or not all(isinstance(value, torch.Tensor) for value in made.values()):
        raise GraphdiffError(f"the converter must return a dict of tensors, not {type(made).__name__}")
    entries = {key: entry for entry in new for key in entry.keys}
    for key, tensor in made.items():
        if key not in entries:
            raise GraphdiffError(f"the converter gives {key}, which the new model does not have")
        if tuple(tensor.shape) != entries[key].shape:
            shapes = f"{show_shape(tuple(tensor.shape))}, and the new model has {show_shape(entries[key].shape)}"
            raise GraphdiffError(f"the converter gives {key} the shape {shapes}")
    return {
        entry.name: made[key] for key, entry in entries.items() if key in made
    }  # of tied keys, torch loads the last
