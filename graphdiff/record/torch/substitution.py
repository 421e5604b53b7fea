"""Run every torch call in float64 on the CPU, with drawn weights in the place of the model's own.

A weight is drawn when a call asks for it. So the model is never copied or changed, and may be on the meta device.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from graphdiff.record.torch import calls, noise
from graphdiff.record.torch.rng import RANDOM_CALLS, DeterministicRng
from graphdiff.record.weights import WeightDraw

_WIDER = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64),
    torch.complex64: torch.complex128,
}
_NARROWING = frozenset((torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16))
_ONLY_ASKING = frozenset(("shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_cuda", "is_meta", "len"))
_CPU = torch.device("cpu")


class Substitution(TorchFunctionMode):
    def __init__(self, draws: Mapping[int, WeightDraw], held: set[int], rng: DeterministicRng) -> None:
        super().__init__()
        self._draws, self._held, self._rng = draws, held, rng
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # the original is kept, so its id stays unique

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, calls.name_of(func)
        if args and (draw := self._draws.get(id(args[0]))):
            if name.spelling in _ONLY_ASKING:
                dtype = torch.complex128 if draw.is_complex else torch.float64
                return func(torch.empty((), dtype=dtype).expand(draw.shape), *args[1:], **kwargs)
            if name.is_in_place or name.spelling == "set":
                self._copies[id(args[0])] = args[0], self.wide(args[0])
        if func is F.embedding and len(args) > 1 and kwargs.get("max_norm") is None and self._is_plain_table(args[1]):
            table = self._draws[id(args[1])]
            return noise.rows(table.seed, self.wide(args[0]), table.shape[1], table.spread)
        if func is torch.Tensor.cuda:
            return self.wide(args[0])
        if func in _NARROWING:
            return self.wide(args[0]).double()
        args, kwargs = self.wide(args), {key: self.wide(value) for key, value in kwargs.items()}
        if name.spelling == "to":
            args = [_CPU if isinstance(value, str) else value for value in args]
        if kwargs.get("device") is not None:
            kwargs["device"] = _CPU
        if name.spelling in RANDOM_CALLS:
            return self._rng.call(func, args, kwargs)
        return _grouped_product(*args, **kwargs) if name.spelling == "grouped_mm" else func(*args, **kwargs)

    def _is_plain_table(self, tensor: torch.Tensor) -> bool:
        draw = self._draws.get(id(tensor))
        return bool(draw and not draw.centre and not draw.is_complex) and id(tensor) not in self._copies

    def wide(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._wide_tensor(value)
        if type(value) in (tuple, list):
            return type(value)(map(self.wide, value))
        if isinstance(value, torch.dtype):
            return _WIDER.get(value, value)
        return _CPU if isinstance(value, torch.device) else value

    def _wide_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if known := self._copies.get(id(tensor)):
            return known[1]
        if draw := self._draws.get(id(tensor)):
            return noise.drawn(draw)
        if id(tensor) not in self._held and tensor.dtype not in _WIDER and tensor.is_cpu:
            return tensor
        copy = tensor.to(_CPU, _WIDER.get(tensor.dtype, tensor.dtype), copy=True)
        self._copies[id(tensor)] = tensor, copy
        return copy


def _grouped_product(
    rows: torch.Tensor, matrices: torch.Tensor, offs: torch.Tensor, bias: torch.Tensor | None = None, **_: Any
) -> torch.Tensor:
    """The kernel behind routed experts has no float64."""
    *groups, rest = rows.tensor_split(offs.tolist())
    results = [group @ matrices[n] + (0 if bias is None else bias[n]) for n, group in enumerate(groups)]
    return torch.cat([*results, rest.new_zeros(len(rest), matrices.size(-1))])
