"""Answer a model's calls for random numbers, since torch's own differ with the CPU, the dtype and the version."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from graphdiff.record.torch.running import noise
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.signatures import bind

_CHANNEL_DROPOUTS = ("dropout1d", "dropout2d", "dropout3d", "feature_dropout")
_UNIFORM, _NORMAL = ("rand", "rand_like"), ("randn", "randn_like")
RANDOM_CALLS = frozenset(
    (
        *_CHANNEL_DROPOUTS,
        *_UNIFORM,
        *_NORMAL,
        "dropout",
        "normal",
        "uniform",
        "bernoulli",
        "scaled_dot_product_attention",
        "multi_head_attention_forward",
    )
)


class DeterministicRng:
    def __init__(self, salt: int) -> None:
        self._salt, self._draws = salt, Counter[int]()

    @property
    def was_asked(self) -> bool:
        return bool(self._draws)

    def handles(self, name: calls.OpName) -> bool:
        return name.spelling in RANDOM_CALLS

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Make a call that draws random numbers, and return its result with our numbers in place of torch's."""
        name = calls.name_of(func)
        spelling = f"{name.spelling}_" if name.is_in_place else name.spelling
        given = {argument.name: argument.value for argument in bind(func, spelling, args, kwargs)}
        if name.op == "attention":
            return self._attention(given) if given.get("dropout_p") else func(*args, **kwargs)
        if name.op == "multi_head_attention":
            if not (given["training"] and given["dropout_p"]):
                return func(*args, **kwargs)
            result, weights = func(**{**given, "dropout_p": 0.0})
            return self._dropped(result, given["dropout_p"]), weights  # another place, but the rate still counts
        result = func(*args, **kwargs) if "dropout" not in name.spelling else given["self"]
        drawn = self._drawn(name.spelling, given, result)
        if drawn is None:
            return result
        return result.copy_(drawn) if name.is_in_place or given.get("inplace") else drawn.to(result.dtype)

    def _drawn(self, spelling: str, given: dict[str, Any], like: torch.Tensor) -> torch.Tensor | None:
        """Return the values of a random call, or None if it draws nothing, as with dropout in eval mode."""
        if "dropout" in spelling:
            if not given.get("training", given.get("train")) or not given["p"]:
                return None
            is_whole = spelling in _CHANNEL_DROPOUTS
            return self._dropped(like, given["p"], [*like.shape[:2], *[1] * (like.dim() - 2)] if is_whole else None)
        seed = self._seed(like.shape)
        if spelling in (*_NORMAL, "normal"):
            mean, deviation = given.get("mean", 0), given.get("std", 1)
            return noise.normal(seed, like.shape).mul(deviation).add(mean)
        if spelling == "bernoulli":
            return noise.fractions(seed, like.shape).lt(given["p"] if "p" in given else given["self"])
        low, high = given.get("from", 0), given.get("to", 1)
        return noise.fractions(seed, like.shape).mul(high - low).add(low)

    def _seed(self, shape: Sequence[int]) -> str:
        """Return the seed of the next draw. Draws are counted by size, so that a new one shifts few others."""
        count = math.prod(shape)
        self._draws[count] += 1
        return f"chance {self._salt} {count} {self._draws[count]}"

    def _dropped(self, tensor: torch.Tensor, rate: float, shape: Sequence[int] | None = None) -> torch.Tensor:
        shape = tensor.shape if shape is None else shape
        return tensor * (noise.fractions(self._seed(shape), shape) >= rate) / (1 - rate or 1)

    def _attention(self, given: dict[str, Any]) -> torch.Tensor:
        """Return fused attention with our dropout. Attending to the unit matrix gives the weights to drop."""
        value = given["value"]
        unit = torch.eye(value.size(-2), dtype=value.dtype).expand(*value.shape[:-1], -1)
        weights = torch.nn.functional.scaled_dot_product_attention(**{**given, "value": unit, "dropout_p": 0.0})
        if given.get("enable_gqa"):
            value = value.repeat_interleave(weights.size(-3) // value.size(-3), -3)
        dropped: torch.Tensor = self._dropped(weights, given["dropout_p"]) @ value
        return dropped
