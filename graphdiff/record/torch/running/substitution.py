"""Run every torch call in one wide dtype on the CPU, with drawn weights in the place of the model's own.

A weight is drawn when a call asks for it. So the model is never copied or changed, and may be on the meta device.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from graphdiff.graph.ops import CAST
from graphdiff.record.backend import Conditions
from graphdiff.record.reach.coverage import untraced
from graphdiff.record.torch.rng import DeterministicRng
from graphdiff.record.torch.running import factors, noise
from graphdiff.record.torch.running.convolutions import convolved
from graphdiff.record.torch.running.factored_weight import FactoredWeight
from graphdiff.record.torch.running.guards import GUARD_OPS, GuardWatcher
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.values import mapped, tensors
from graphdiff.record.weights import GivenWeight, WeightDraw

_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_COMPLEX = (torch.complex64, torch.complex128)
_PRODUCTS = frozenset(("linear", "conv", "conv_transpose", "matmul", "addmm"))
_CASTS = frozenset((torch.Tensor.double, torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16))
_ABOUT_SHAPE = frozenset(("shape", "size", "dim", "ndim", "numel", "len"))
_ONLY_ASKING = _ABOUT_SHAPE | {"device", "is_cuda", "is_meta"}
_AS_THEY_ARE = frozenset((int, float, bool, str, slice, type(None)))
_UNWRITTEN = frozenset(("empty", "empty_like", "new_empty"))
_CPU = torch.device("cpu")


class ModelTensors(NamedTuple):
    """What a run has to know about the tensors that the model holds. Each goes by its id."""

    held: set[int]
    registered: set[int]  # parameters and buffers
    stateful: set[int]  # a call may write into these, so each is drawn once and then kept
    dtype: torch.dtype  # the one that the model computes in, and that its code is told when it asks
    shared: noise.SharedDraws


class Substitution(TorchFunctionMode):
    def __init__(
        self, draws: Mapping[int, WeightDraw | GivenWeight], tensors: ModelTensors, conditions: Conditions
    ) -> None:
        super().__init__()
        self.rng = DeterministicRng(0)
        self.after_call: Callable[[Any, Sequence[Any], Mapping[str, Any], Any], None] | None = None
        self.watchers: list[GuardWatcher] = []
        self.running = [""]  # the modules that are being called, the innermost last
        self._draws, self._tensors, self._conditions = draws, tensors, conditions
        self._dtype = dtype = getattr(torch, conditions.dtype) if conditions.dtype else tensors.dtype
        self._wider: dict[torch.dtype, torch.dtype] = {}
        if conditions.widens:
            self._wider = dict.fromkeys(_FLOATS, dtype) | dict.fromkeys(_COMPLEX, dtype.to_complex())
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # the original is kept, so its id stays unique
        self._versions: list[tuple[torch.Tensor, int]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = untraced(self._substituted, func, args, kwargs or {})
        if self.after_call:
            untraced(self.after_call, func, args, kwargs or {}, result)
        return result

    def _substituted(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = calls.name_of(func)
        if name.spelling == "dtype":
            return self._nominal_dtype(args[0])
        if name.spelling in _ABOUT_SHAPE and args and self._is_activation(args[0]):
            return func(*args, **kwargs)
        if args and (draw := self._draws.get(id(args[0]))):
            if name.spelling in _ONLY_ASKING:
                return func(torch.empty(()).expand(draw.shape), *args[1:], **kwargs)
            if (name.is_in_place or name.spelling == "set") and id(args[0]) not in self._copies:
                self.keep(args[0], self.wide(args[0]).clone())
        if func is F.embedding and len(args) > 1 and kwargs.get("max_norm") is None and (table := self._table(args[1])):
            return self._rows(table, self.wide(args[0]))
        if func is F.linear and len(args) > 1 and (table := self._table(args[1])) and noise.is_wide_matrix(table):
            if (result := self._wide_layer(table, *self.wide((args[0], *args[2:], *kwargs.values())))) is not None:
                return result
        if self.watchers and (name.op == CAST or "dtype" in kwargs or torch.dtype in map(type, args)):
            for watcher in self.watchers:
                watcher.note_rounding(self.running[-1], name.spelling, (*args, *kwargs.values()), self._tensors.dtype)
        if func is torch.Tensor.cuda:
            return self.wide(args[0])
        if func in _CASTS and self._conditions.widens:
            return self.wide(args[0]).to(self._dtype)
        args = [value if type(value) in _AS_THEY_ARE else self.wide(value) for value in args]
        kwargs = {key: self.wide(value) for key, value in kwargs.items()} if kwargs else {}
        if name.spelling == "to":
            args = [_CPU if isinstance(value, str) else value for value in args]
        if kwargs.get("device") is not None:
            kwargs["device"] = _CPU
        if name.op in GUARD_OPS:
            for watcher in self.watchers:
                watcher.before(self.running[-1], func, args, kwargs)
        if self.rng.handles(name):
            return self.rng.call(func, args, kwargs)
        if name.op in _PRODUCTS and not self._conditions.widens:
            return _rounded_product(func, args, kwargs)
        if name.op == "conv" and not kwargs:
            return convolved(func, args)
        if name.spelling in _UNWRITTEN:
            return _filled(func(*args, **kwargs))
        if name.spelling == "grouped_mm":
            return _grouped_product(*args, **kwargs)
        if self._conditions.widens or name.is_in_place:
            return func(*args, **kwargs)
        return _with_any_kernel(func, args, kwargs)

    def wide(self, value: Any) -> Any:
        """Return what a call gets in the place of this argument."""
        if isinstance(value, torch.Tensor):
            is_ready = self._is_activation(value) and value.dtype is self._dtype and value.is_cpu
            return value if is_ready else self._wide_tensor(value)
        if type(value) in (tuple, list):
            return type(value)([each if type(each) in _AS_THEY_ARE else self.wide(each) for each in value])
        if isinstance(value, torch.dtype):
            return self._wider.get(value, value)
        return _CPU if isinstance(value, torch.device) else value

    def has_written_state(self) -> bool:
        return any(copy._version != version for copy, version in self._versions)

    def _is_activation(self, tensor: torch.Tensor) -> bool:
        """Return True if no drawn values and no copy stand in for a tensor."""
        return id(tensor) not in self._tensors.held and id(tensor) not in self._copies

    def _nominal_dtype(self, tensor: torch.Tensor) -> torch.dtype:
        """Return the dtype that the tensor would have in a plain run, as far as that is known."""
        if not self._conditions.widens:
            return self._dtype_for(tensor)
        if torch._C._current_graph_task_id() != -1 and not torch.is_grad_enabled():
            return tensor.dtype  # checkpointing compares what it recomputed with what it saw inside a call
        is_widened = tensor.dtype == self._dtype and id(tensor) not in self._tensors.held
        return self._tensors.dtype if is_widened else tensor.dtype

    def _dtype_for(self, tensor: torch.Tensor) -> torch.dtype:
        """Return the dtype in which a call gets this tensor. Registered floats are cast as `model.to` would."""
        is_cast = self._conditions.dtype and id(tensor) in self._tensors.registered and tensor.is_floating_point()
        return self._dtype if is_cast else self._wider.get(tensor.dtype, tensor.dtype)

    def _table(self, tensor: torch.Tensor) -> WeightDraw | None:
        """Return the draw of a table whose rows can be drawn one by one."""
        draw = self._draws.get(id(tensor))
        is_kept = id(tensor) in self._tensors.stateful or id(tensor) in self._copies
        return (
            draw
            if isinstance(draw, WeightDraw) and not (draw.centre or draw.is_complex or draw.rank or is_kept)
            else None
        )

    def _rows(self, table: WeightDraw, numbers: torch.Tensor) -> torch.Tensor:
        if numbers.numel() and not 0 <= numbers.min() <= numbers.max() < table.shape[0]:
            raise IndexError("index out of range in self")
        return noise.rows(table.seed, numbers, table.shape[1], table.spread).to(self._dtype)

    def _wide_layer(self, weight: WeightDraw, data: torch.Tensor, bias: Any = None) -> torch.Tensor | None:
        """Return a linear layer such as a tied head without drawing its weight, or None unless it runs in float64."""
        if data.dtype != torch.float64 or data.layout != torch.strided or data.is_nested:
            return None
        result = noise.linear(data, weight)
        return result if bias is None else result + bias

    def _wide_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if known := self._copies.get(id(tensor)):
            return known[1]
        dtype = self._dtype_for(tensor)
        if isinstance(draw := self._draws.get(id(tensor)), GivenWeight):
            given: torch.Tensor = draw.values().to(dtype)
            return self.keep(tensor, given) if id(tensor) in self._tensors.stateful else given
        if draw:
            if id(tensor) in self._tensors.stateful:
                return self.keep(tensor, factors.drawn(draw).to(dtype))
            if draw.rank:
                return factors.drawn(draw).to(dtype) if draw.centre else FactoredWeight(factors.factors_of(draw, dtype))
            return self._tensors.shared.drawn(draw, dtype, may_be_written=self._conditions.mode == "train")
        may_be_shared = id(tensor) not in self._tensors.held or not self._conditions.dtype  # a copy doubles the memory
        if may_be_shared and tensor.dtype == dtype and tensor.is_cpu:
            return tensor
        if tensor.is_meta and not tensor.dim() and id(tensor) in self._tensors.registered:
            return self.keep(tensor, torch.zeros((), dtype=dtype, device=_CPU))  # a counter, such as a batch norm's
        return self.keep(tensor, tensor.cpu().to(dtype, copy=True))  # MPS has no float64

    def keep(self, tensor: torch.Tensor, copy: torch.Tensor) -> torch.Tensor:
        """Let every later call get this copy in the tensor's place, and return it."""
        self._copies[id(tensor)] = tensor, copy
        if id(tensor) in self._tensors.held and not copy.is_inference():
            self._versions.append((copy, copy._version))
        return copy


def _filled(empty: torch.Tensor) -> torch.Tensor:
    """Return memory that nothing wrote with a value that shows. By itself it often holds zeros, and not always."""
    if empty.is_floating_point() and empty.layout == torch.strided and not empty.is_nested:
        empty.detach().fill_(77)
    return empty


def _rounded_product(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Compute a product of half floats as a GPU does, summing in float32. A CPU's own kernels for it are slow."""
    dtypes = {each.dtype for each in args if isinstance(each, torch.Tensor)}
    if torch.is_autocast_enabled("cpu") and dtypes <= set(_FLOATS[1:]):
        dtypes = {torch.get_autocast_dtype("cpu")}
    if len(dtypes) != 1 or (dtype := dtypes.pop()) not in _FLOATS[2:] or any(map(torch.is_tensor, kwargs.values())):
        return func(*args, **kwargs)
    with torch.autocast("cpu", enabled=False):
        return func(
            *(each.to(dtype).float() if isinstance(each, torch.Tensor) else each for each in args), **kwargs
        ).to(dtype)


def _with_any_kernel(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Make a call. If the CPU has no kernel for its half floats, compute in float32 and round the result."""
    try:
        return func(*args, **kwargs)
    except RuntimeError as error:
        halves = [each.dtype for each in tensors([args, dict(kwargs)]) if each.dtype in _FLOATS[2:]]
        if not halves or not lacks_a_kernel(error):
            raise
    wide_args, wide_kwargs = mapped((args, dict(kwargs)), lambda each: each.float() if each.dtype in halves else each)
    result = func(*wide_args, **wide_kwargs)
    return mapped(result, lambda each: each.to(halves[0]) if each.dtype == torch.float32 else each)


def lacks_a_kernel(error: BaseException | None) -> bool:
    """Return True if torch has no CPU kernel for a dtype, which says nothing about the model on a GPU."""
    return isinstance(error, NotImplementedError) or any(
        words in str(error) for words in ("not implemented for", "nsupported dtype")
    )


def _grouped_product(
    rows: torch.Tensor, matrices: torch.Tensor, offs: torch.Tensor, bias: torch.Tensor | None = None, **_: Any
) -> torch.Tensor:
    """The kernel behind routed experts has no float64."""
    *groups, rest = rows.tensor_split(offs.tolist())
    results = [group @ matrices[n] + (0 if bias is None else bias[n]) for n, group in enumerate(groups) if len(group)]
    return torch.cat([*results, rest.new_zeros(len(rest), matrices.size(-1))])
