"""Record a model whose weights are on the meta device, where they have no values.

A call that gets such a weight only works out the shape of its result, which is then filled with noise. So the
activations are ordinary tensors, and code that routes tokens or checks a mask runs as it does on the CPU.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.replay import SMALL, on_device
from graphdiff.record.torch.values import mapped, tensors

_LARGEST = 1 << 20  # elements; a larger activation stays on meta, so that a long example costs nothing either
_ANSWERS = {"device": torch.device("cpu"), "is_meta": False, "is_cpu": True}
_COPYING_A_FORM = frozenset(("to", "type_as", "view_as", "reshape_as", "expand_as"))


class MetaValues:
    def __init__(self) -> None:
        self._made_up = WeakIdKeyDictionary()  # the results that show more than noise in the place of a weight

    def call(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], written: list[torch.Tensor]
    ) -> Any:
        """Return the result of a torch call whose operands may be on the meta device."""
        operands, spelling = tensors([args, dict(kwargs)]), calls.name_of(func).spelling
        blank = [tensor for tensor in operands if tensor.is_meta]
        if blank and spelling in _ANSWERS:
            return _ANSWERS[spelling]
        if blank and (spelling.startswith("new_") or (spelling in _COPYING_A_FORM and not args[0].is_meta)):
            return _with_noise(func, args, kwargs, 0)  # it reads none of their values
        result = _result(func, args, kwargs, operands, written) if blank else func(*args, **kwargs)
        if any(self.values_of(tensor) is None and not _is_weight(tensor) for tensor in operands):
            self._made_up.update(dict.fromkeys(written or tensors(result)))
        return result

    def values_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return the tensor, or None if other weights alone would not have given its values."""
        return None if tensor.is_meta or tensor in self._made_up else tensor


def _is_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter)


def _result(
    func: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    operands: list[torch.Tensor],
    written: list[torch.Tensor],
) -> Any:
    blank = [tensor for tensor in operands if tensor.is_meta]
    real = [tensor for tensor in operands if not tensor.is_meta]
    seed = _seed_from(real)
    if written:
        needs_values = not any(tensor.is_meta for tensor in written)
    else:
        needs_values = bool(real) and all(tensor.numel() <= SMALL for tensor in blank)
    if needs_values:
        return _with_noise(func, args, kwargs, seed)
    try:
        result = _on_meta(func, args, kwargs)
    except (RuntimeError, TypeError):  # it reads values, or has no kernel there; a fault of the model's comes again
        return _with_noise(func, args, kwargs, seed)
    made = tensors(result)
    if written or not made or any(tensor.numel() > _LARGEST for tensor in made):
        return result
    if any(map(torch.is_floating_point, blank)) and not all(map(torch.is_floating_point, made)):
        return _with_noise(func, args, kwargs, seed)  # only the call itself gives valid indices
    return mapped(result, partial(_filled, seed=seed)) if real else result


def _on_meta(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if func is torch.Tensor.cpu:
        return args[0]
    args, kwargs = mapped(on_device("meta", args, kwargs), lambda tensor: tensor.to("meta"))
    if calls.name_of(func).spelling == "grouped_mm":  # on meta it takes only bfloat16
        halves = [each.bfloat16() for each in args[:2]]
        return func(*halves, *args[2:], **kwargs).to(args[0].dtype)
    return func(*args, **kwargs)


def _with_noise(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], seed: int) -> Any:
    args, kwargs = mapped(on_device("cpu", args, kwargs), partial(_filled, seed=seed))
    return func(*args, **kwargs)


def _seed_from(operands: list[torch.Tensor]) -> int:
    """Return a number that follows the first operand's values, so that other inputs take other routes."""
    if not operands or operands[0].layout != torch.strided or operands[0].is_nested:
        return 0
    return zlib.crc32(str(operands[0].detach().sum().item()).encode())


def _filled(tensor: torch.Tensor, seed: int) -> torch.Tensor:
    """Return a tensor with values, through which autograd still reaches one that has none."""
    if not tensor.is_meta:
        return tensor
    filled: torch.Tensor = _Filling.apply(tensor, seed)
    return filled


class _Filling(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, blank: torch.Tensor, seed: int) -> torch.Tensor:
        if not blank.is_floating_point() and not blank.is_complex():
            return torch.zeros(blank.shape, dtype=blank.dtype, device="cpu")
        if blank.numel() > _LARGEST:
            return torch.full(blank.shape[-1:], 0.01, dtype=blank.dtype, device="cpu").expand(blank.shape)
        values = _noise()[seed % _LARGEST :][: blank.numel()].view(blank.shape)
        return torch.empty_like(blank, device="cpu").copy_(values)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient.to("meta"), None


@cache
def _noise() -> torch.Tensor:
    return torch.randn(2 * _LARGEST, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu")
