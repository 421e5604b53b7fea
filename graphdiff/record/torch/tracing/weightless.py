"""Build a model without its large weights, and with all that its code computes.

Small tensors are always made on the CPU, also where the recipe asks for the meta device. Large ones are made on meta
where it asks for that, or once those on the CPU fill the budget.
"""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from graphdiff.record.torch.preserve import patched
from graphdiff.record.torch.tracing.calls import written_by_schema
from graphdiff.record.torch.tracing.replay import SIZED_FACTORIES, SMALL, Replay, is_elementwise, on_device, op_name
from graphdiff.record.torch.values import mapped, tensors

BUDGET = 700 << 20  # bytes; GPT-2 small takes 622 MiB while it is built
_COPYING_A_SIZE = frozenset(("clone", "empty_like", "zeros_like", "ones_like", "rand_like", "randn_like"))
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor)
_MOST_MOVED = 1 << 22  # elements that `.cpu()` really brings there


class Allocator:
    """Makes the ATen calls of a construction, and chooses the device of each new tensor."""

    def __init__(self, budget: float = math.inf) -> None:
        self.replay = Replay()
        self.budget = budget
        self.left_out = 0  # bytes that went to meta, though the recipe did not ask for that
        self.has_interfered = False
        self._held = 0

    @contextlib.contextmanager
    def placing(self) -> Iterator[None]:
        """Meanwhile those functions of torch's that pass over the meta device do not."""
        real, real_orthogonal = torch.nn.init._no_grad_trunc_normal_, torch.nn.init.orthogonal_

        def trunc_normal(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            return _truncated_normal(tensor, *args[:4]) if tensor.is_meta else real(tensor, *args, **kwargs)

        def orthogonal(tensor: torch.Tensor, gain: float = 1, generator: Any = None) -> Any:
            if not tensor.is_meta:
                return real_orthogonal(tensor, gain, generator)
            longer_side = max(len(tensor), tensor[0].numel())
            with torch.no_grad():  # the entries of a large orthogonal matrix are all but normal
                return tensor.normal_(0, gain / math.sqrt(longer_side))

        with (
            patched(torch.nn.init, "_no_grad_trunc_normal_", trunc_normal),
            patched(torch.nn.init, "orthogonal_", orthogonal),
            _DataOnCpu(),
        ):
            yield

    def call(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if getattr(func, "is_view", True) or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        operands = tensors([args, dict(kwargs)])
        if not all(map(_is_plain, operands)):
            return func(*args, **kwargs)
        device = kwargs.get("device")
        if any(tensor.is_meta for tensor in operands) or str(device) == "meta":
            self.has_interfered = True
            return self._near_meta(func, args, kwargs, operands)
        size = _size_of_new(func, args, kwargs) if device is None or device.type == "cpu" else 0
        # A tensor that takes half of the budget, as a language model's first does, foretells that it will not last.
        if size and (self.left_out or max(self._held, size) + size > self.budget):
            self.left_out, self.has_interfered = self.left_out + size, True
            return self._noted(func, args, kwargs, _on_meta(func, args, kwargs))
        result = func(*args, **kwargs)
        if size:
            self._held += size
            weakref.finalize(result.untyped_storage(), self._release, size)
        return result

    def _release(self, size: int) -> None:
        self._held -= size

    def _near_meta(
        self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], operands: list[torch.Tensor]
    ) -> Any:
        """Make a call that has an operand on the meta device, or is asked for a result there."""
        name, written = op_name(func), written_by_schema(func, args, kwargs)
        if not all(tensor.is_meta for tensor in written):
            return self._replayed(func, args, kwargs)
        if written and name.endswith("_") and is_elementwise(func):  # torch's kernels for meta are slow
            self.replay.note(func, args, kwargs, written, [])
            return args[0]
        try:
            result = _on_meta(func, args, kwargs)
        except RuntimeError:  # it reads values
            return self._replayed(func, args, kwargs)
        size = max((tensor.numel() for tensor in tensors(result)), default=0)
        reads_values = not name.startswith("new_") and not name.endswith("_like")
        if reads_values and any(tensor.is_meta for tensor in operands):
            device = str(kwargs.get("device") or "meta")
            if device != "meta" and (size <= _MOST_MOVED or device != "cpu"):
                return self._replayed(func, args, kwargs)
        elif 0 < size <= SMALL:  # code makes an empty tensor to learn the default device
            args, kwargs = mapped(on_device("cpu", args, kwargs), _on_cpu)
            made = func(*args, **kwargs)
            return made.zero_() if "empty" in name else made
        return self._noted(func, args, kwargs, result)

    def _noted(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
        self.replay.note(func, args, kwargs, written_by_schema(func, args, kwargs), tensors(result))
        return result

    def _replayed(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        def real(tensor: torch.Tensor) -> torch.Tensor:
            values = self.replay.values_of(tensor)
            return tensor if values is None else values

        args, kwargs = mapped(on_device("cpu", args, kwargs), real)
        return func(*args, **kwargs)


def replace_meta_tensors(model: torch.nn.Module, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Replace each tensor on meta that a module holds: in an attribute, or in a list or a dict there."""
    known: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # the first is kept, so its id stays unique

    def once(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in known:
            known[id(tensor)] = tensor, change(tensor)
        return known[id(tensor)][1]

    for module in model.modules():
        own = vars(module)
        holders: list[Any] = [own, *(each for each in own.values() if isinstance(each, dict | list))]
        for holder in holders:
            for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
                if isinstance(value, torch.Tensor | tuple) and any(tensor.is_meta for tensor in tensors(value)):
                    holder[key] = mapped(value, once)


class _DataOnCpu(TorchFunctionMode):
    """Keeps the numbers of `torch.tensor([...])`, which on the meta device never reach an ATen call."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        has_lost_data = func in _FROM_DATA and result.is_meta and result.numel()
        if has_lost_data and not any(tensor.is_meta for tensor in tensors(args[-1:])):
            return func(*args, **{**(kwargs or {}), "device": "cpu"})
        return result


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized
    return is_dense and type(tensor) in (torch.Tensor, torch.nn.Parameter)


def _size_of_new(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """Return the bytes of the large tensor that a call makes as a layer makes its weight, and else 0."""
    name = op_name(func)
    if "out" in kwargs or kwargs.get("layout") not in (None, torch.strided):
        return 0
    if name in SIZED_FACTORIES:
        elements, dtype = math.prod(args[0]), torch.get_default_dtype()
    elif name in _COPYING_A_SIZE and args[0].is_cpu:
        elements, dtype = args[0].numel(), args[0].dtype
    else:
        return 0
    return int(elements * (kwargs.get("dtype") or dtype).itemsize) if elements > SMALL else 0


def _on_meta(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    args, kwargs = mapped(on_device("meta", args, kwargs), lambda tensor: tensor.to("meta"))
    if op_name(func) in SIZED_FACTORIES:
        kwargs["device"] = torch.device("meta")
    return func(*args, **kwargs)


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor, device="cpu") if tensor.is_meta else tensor


def _truncated_normal(tensor: torch.Tensor, mean: float, deviation: float, low: float, high: float) -> torch.Tensor:
    """Fill a tensor through the inverse of the distribution function, which unlike rejection reads no values."""
    scale = deviation * math.sqrt(2)
    with torch.no_grad():
        wide = torch.empty_like(tensor, dtype=torch.float64)
        wide.uniform_(math.erf((low - mean) / scale), math.erf((high - mean) / scale))
        return tensor.copy_(wide.erfinv_().mul_(scale).add_(mean).clamp_(low, high))
