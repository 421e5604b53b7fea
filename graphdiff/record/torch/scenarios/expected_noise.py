"""Replace the noise of training by its mean, so that two ways of drawing the same noise give one result.

A tensor that holds nothing but random numbers carries a shadow: evenly spaced quantiles of its distribution, which go
through the same elementwise ops. Where it meets the data, it gives way to a leaf that is filled with the shadow's mean.
The gradient at that leaf then tells how much noise would have reached the outputs.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from graphdiff.graph import ops
from graphdiff.record.torch.preserve import patched
from graphdiff.record.torch.rng import RANDOM_CALLS, DeterministicRng
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.signatures import bind
from graphdiff.record.torch.values import tensors

_QUANTILES = 1 << 18  # the share of kept values is then right to 2e-6
_ELEMENTWISE = ops.COMPARISONS | frozenset(
    "add sub rsub mul div neg floor round ceil cast log exp sqrt pow clamp abs logical_not invert".split()  # noqa: SIM905
)
_TO_PYTHON = ("__bool__", "__int__", "__float__")
_MEETING = frozenset(("mul", "add", "sub", "addcmul", "where", "masked_fill"))
_OTHER_DRAWS = ("randint", "randperm", "multinomial", "exponential", "gumbel", "random", "poisson", "rrelu")


class Site(NamedTuple):
    """A place where noise met the data."""

    module: str
    leaf: torch.Tensor
    deviation: float
    has_autograd: bool  # False inside a custom function, whose backward passes no gradient to the leaf


class _Noise(NamedTuple):
    tensor: torch.Tensor  # kept, so that its id stays unique
    shadow: torch.Tensor
    key: int  # of the draw
    shape: tuple[int, ...]  # without the axes along which it was expanded


class ExpectedNoise(DeterministicRng):
    def __init__(self, salt: int, running: list[str]) -> None:
        super().__init__(salt)
        self.sites: dict[tuple[int, tuple[int, ...], float], Site] = {}
        self.sampled: list[str] = []  # the uses of noise that have no mean, such as sorting it
        self.is_backward = False
        self.redrawn_in: str | None = None
        self._running, self._keys = running, set[int]()
        self._noise: dict[int, _Noise] = {}

    def handles(self, name: calls.OpName) -> bool:
        if name.spelling.startswith(_OTHER_DRAWS):
            self.sampled.append(name.spelling)
        return name.spelling in RANDOM_CALLS or bool(self._noise)

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = calls.name_of(func)
        if name.spelling in RANDOM_CALLS:
            return self._drawing(func, name, args, kwargs)
        noisy = [self._noise[id(each)] for each in args if id(each) in self._noise]
        if not noisy:
            return func(*args, **kwargs)
        data = [each for each in tensors([args, dict(kwargs)]) if id(each) not in self._noise and each.dim()]
        gives_a_number = getattr(func, "__name__", "") in _TO_PYTHON  # as when a draw decides whether a layer runs
        if len(noisy) == 1 and not data and not gives_a_number and name.op in _ELEMENTWISE | ops.REARRANGING:
            return self._passed_on(noisy[0], name.op in _ELEMENTWISE, func, args, kwargs)
        if (
            len(noisy) == 1
            and data
            and name.op in _MEETING
            and not any(each in (-math.inf, math.inf) for each in args if isinstance(each, float))
        ):
            return self._met(noisy[0], name, func, args, kwargs)
        result = func(*args, **kwargs)
        if (tensors(result) or name.spelling in ("bool", "item", "float")) and noisy[0].shadow.double().std() > 0:
            self.sampled.append(f"{name.op} {float(noisy[0].shadow.double().mean()):.3f}")
        return result

    def _drawing(
        self, func: Callable[..., Any], name: calls.OpName, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        spelling = f"{name.spelling}_" if name.is_in_place else name.spelling
        given = {argument.name: argument.value for argument in bind(func, spelling, args, kwargs)}
        if name.op == "multi_head_attention" and given["training"] and given["dropout_p"]:
            with patched(torch.nn.functional, "dropout", lambda weights, p: self._dropped(weights, p)):
                attended, weights = func(**{**given, "need_weights": True})  # on this path it calls `dropout`
            return attended, weights if given["need_weights"] else None
        result = super().call(func, args, kwargs)
        if "dropout" in name.spelling or "attention" in name.op:
            return result
        if (shadow := _shadow_of(name.spelling, given)) is None:
            self.sampled.append(name.spelling)
        else:
            self._noise[id(result)] = _Noise(result, shadow, self._key(), tuple(result.shape))
        return result

    def _dropped(self, tensor: torch.Tensor, rate: float, shape: Sequence[int] | None = None) -> torch.Tensor:
        if rate >= 1:
            return tensor * 0
        return tensor.clone() * self._leaf(
            self._key(), tuple(shape or tensor.shape), 1.0, math.sqrt(rate / (1 - rate)), tensor.dtype
        )

    def _passed_on(
        self, noise: _Noise, changes_values: bool, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Make a call on noise alone, and give its result the shadow that follows."""
        shadow = noise.shadow
        if changes_values:
            shadow = func(*(shadow.clone() if each is noise.tensor else each for each in args), **kwargs)
        result = func(*args, **kwargs)
        for each in tensors(result):
            shape = tuple(size if stride else 1 for size, stride in zip(each.shape, each.stride(), strict=True))
            self._noise[id(each)] = _Noise(each, shadow, noise.key, shape)
        return result

    def _met(self, noise: _Noise, name: calls.OpName, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Make a call in which noise meets the data, with the noise at its mean."""
        operands = [*args, *kwargs.values()]
        if not any(map(_is_float, operands)):
            choice = self._both_choices(noise)
            return func(*(choice if each is noise.tensor else each for each in args), **kwargs)
        shadow = noise.shadow.double()
        mean = float(shadow.mean())
        mean = round(mean) if abs(mean - round(mean)) < 2e-5 else mean
        leaf = self._leaf(noise.key, noise.shape, mean, float(shadow.std()), torch.get_default_dtype()).expand_as(
            noise.tensor
        )
        if name.op in ("where", "masked_fill"):
            first, second = (_own(each) for each in operands if each is not noise.tensor)
            chosen, other = (first, second) if name.op == "where" else (second, first)
            result = leaf * chosen + (1 - leaf) * other
            return args[0].copy_(result) if name.is_in_place else result
        if name.is_in_place and args[0] is noise.tensor:
            del self._noise[id(noise.tensor)]
            return func(args[0].copy_(leaf), *args[1:], **kwargs)
        target = args[0] if name.is_in_place else None
        return func(
            *(leaf if each is noise.tensor else each if each is target else _own(each) for each in args), **kwargs
        )

    def _both_choices(self, noise: _Noise) -> torch.Tensor:
        """Return values for noise that meets whole numbers, such as labels, which have no mean.

        Every other place gets the rarest value, so that the run takes both paths whatever the rate is.
        """
        choices, counts = noise.shadow.unique(return_counts=True)
        rarest, usual = choices[counts.argmin()], choices[counts.argmax()]
        if rarest == usual:
            rarest, usual = noise.shadow[0], noise.shadow[-1]
        share = float(counts.min()) / _QUANTILES
        if share < 1:
            leaf = self._leaf(noise.key, (), 0.0, share, torch.float64)
            leaf.grad = torch.ones_like(leaf)  # no gradient gets here, so the rate itself counts as the amount
        is_even = torch.arange(noise.tensor.numel()).view(noise.tensor.shape) % 2 == 0
        return torch.where(is_even, rarest, usual).to(noise.tensor.dtype)

    def _leaf(
        self, key: int, shape: tuple[int, ...], mean: float, deviation: float, dtype: torch.dtype
    ) -> torch.Tensor:
        if (key, shape, mean) not in self.sites:
            leaf = torch.full(shape, float(mean), dtype=dtype, requires_grad=True)
            self.sites[key, shape, mean] = Site(self._running[-1], leaf, deviation, torch.is_grad_enabled())
        return self.sites[key, shape, mean].leaf

    def _key(self) -> int:
        """Return a number for this draw from torch's generator, which checkpointing rewinds if it keeps the noise."""
        key = int(torch.randint(2**62, ()))
        if self.is_backward and key not in self._keys and self.redrawn_in is None:
            self.redrawn_in = self._running[-1]
        self._keys.add(key)
        return key


def _is_float(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, float)


def _own(data: Any) -> Any:
    """Return a copy of the data that a leaf's gradient needs, since the model may overwrite it later."""
    return data.clone() if isinstance(data, torch.Tensor) else data


@functools.cache
def _grid() -> torch.Tensor:
    return (torch.arange(_QUANTILES, dtype=torch.float64) + 0.5) / _QUANTILES


def _shadow_of(spelling: str, given: Mapping[str, Any]) -> torch.Tensor | None:
    """Return the quantiles of a draw, or None if its parameters differ from place to place."""
    chance = given.get("p", given.get("self")) if spelling == "bernoulli" else None
    if isinstance(chance, torch.Tensor):
        chance = float(chance.max()) if chance.numel() and chance.max() == chance.min() else None
    if spelling == "bernoulli":
        return None if chance is None else (_grid() < chance).double()
    if spelling.startswith(("randn", "normal")):
        mean, deviation = given.get("mean", 0), given.get("std", 1)
        return None if tensors([mean, deviation]) else (2 * _grid() - 1).erfinv() * math.sqrt(2) * deviation + mean
    low, high = given.get("from", 0), given.get("to", 1)
    return _grid() * float(high - low) + float(low)
