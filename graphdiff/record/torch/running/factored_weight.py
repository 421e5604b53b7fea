"""A tensor that stands for a weight with factors. Products and views use them, and any other call builds the weight."""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

from graphdiff.record.torch.running.factors import Factors, factors_of, with_leaf
from graphdiff.record.torch.tracing import calls
from graphdiff.record.weights import WeightDraw

_ASKING = frozenset(
    """shape size dim ndim ndimension numel nelement len dtype device layout is_cpu is_cuda is_meta is_nested is_sparse
    is_quantized is_floating_point is_complex is_contiguous is_inference is_leaf stride element_size requires_grad
    grad_fn version data_ptr hash new_zeros new_ones new_full new_empty new_tensor""".split()  # noqa: SIM905
)
_HANDING_OUT = frozenset(("data", "detach", "set", "register_hook"))  # what follows may write to the weight
_CPU = torch.device("cpu")
_CONVOLUTION = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_TRANSPOSED_CONVOLUTION = ("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation")
_DEFAULTS = {"bias": None, "stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1}


class FactoredWeight(torch.Tensor):
    factors: Factors
    dense: torch.Tensor | None  # once something may have written to the weight, this takes its place

    def __new__(cls, factors: Factors) -> "FactoredWeight":
        weight: FactoredWeight = cls._make_wrapper_subclass(cls, factors.shape, dtype=factors.dtype, device=_CPU)
        weight.factors, weight.dense = factors, None
        return weight

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, kwargs = calls.name_of(func), kwargs or {}
        if func is F.multi_head_attention_forward:
            return _open_attention()(*args, **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            first = args[0] if args else None
            if isinstance(first, cls) and first.dense is None:
                if name.spelling in _ASKING:
                    return func(*args, **kwargs)
                if name.is_in_place or name.spelling in _HANDING_OUT:
                    first.make_dense()
            result = _from_factors(func, name, args, kwargs)
            return _with_built_weights(func, args, kwargs) if result is None else result

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """Give the values to code that Python does not see, such as a TorchScript function."""
        with torch.no_grad():
            return _with_built_weights(func, args, kwargs or {})

    def built(self) -> torch.Tensor:
        return self.factors.built() if self.dense is None else self.dense

    def update(self, factors: Factors) -> None:
        """Give the weight other values, as a step of training would."""
        self.factors = factors
        if self.dense is not None:
            self.dense.copy_(factors.built())
        torch.autograd.graph.increment_version(self)

    def make_dense(self) -> None:
        with torch.enable_grad():
            self.dense = self.built().clone()


def weight_of(factors: Factors) -> torch.Tensor:
    """Return a tensor for these factors, through which a custom backward pass reaches the core too."""
    if not (factors.core.requires_grad and torch.is_grad_enabled()):
        return FactoredWeight(factors)
    if torch._C._are_functorch_transforms_active():
        return factors.built()
    weight: torch.Tensor = _FromCore.apply(factors.core, factors)
    return weight


def trainable(draw: WeightDraw, dtype: torch.dtype, is_written: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a parameter for this draw, and the leaf that gets its gradient."""
    factors, leaf = with_leaf(factors_of(draw, dtype))
    weight: Any = weight_of(factors)
    weight._is_param = True  # torch's way to let a subclass pass for a Parameter
    if is_written:
        weight.make_dense()
    return weight, leaf


class _FromCore(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, core: torch.Tensor, factors: Factors) -> torch.Tensor:
        context.factors = factors
        return FactoredWeight(factors)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return context.factors.core_gradient(gradient), None


def _with_built_weights(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    args, kwargs = tree_map_only(FactoredWeight, FactoredWeight.built, (tuple(args), dict(kwargs)))
    return func(*args, **kwargs)


@functools.cache
def _open_attention() -> Callable[..., Any]:
    """Return torch's attention without its test for subclasses, so that the calls inside it arrive here one by one."""
    real: Any = F.multi_head_attention_forward
    return types.FunctionType(
        real.__code__, real.__globals__ | {"has_torch_function": lambda _: False}, None, real.__defaults__
    )


def _factors(value: Any) -> Factors | None:
    return value.factors if isinstance(value, FactoredWeight) and value.dense is None else None


def _from_factors(func: Any, name: calls.OpName, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return a call's result, or None if it needs the whole weight."""
    if name.is_in_place or "out" in kwargs or not args:
        return None
    if name.op == "cast":
        return _cast(func, args, kwargs)
    if product := _PRODUCTS.get(name.op):
        return _product(product, func, args, kwargs)
    if not (factors := _factors(args[0])):
        return _looked_up(*args, **kwargs) if func is F.embedding else None
    if name.op == "slice":
        if isinstance(args[1], torch.Tensor) and args[1].dtype == torch.long and len(factors.shape) == 2:
            return _rows(factors, args[1].where(args[1] >= 0, args[1] + factors.shape[0]))
        return _weight_or_none(factors.indexed(args[1]))
    if name.op in ("mul", "div") and len(args) == 2 and not kwargs and isinstance(args[1], int | float):
        return weight_of(factors._replace(core=func(factors.core, args[1])))
    if view := _VIEWS.get(name.op):
        # A tensor without values tells the shapes, and refuses bad arguments as the weight would.
        blank = torch.empty(factors.shape, dtype=factors.dtype, device="meta")
        return view(factors, blank, func(blank, *args[1:], **kwargs))
    return None


def _weight_or_none(factors: Factors | None) -> torch.Tensor | None:
    return weight_of(factors) if factors else None


def _cast(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    small = [
        torch.empty(0, dtype=each.dtype, device="cpu") if isinstance(each, FactoredWeight) else each for each in args
    ]
    if not isinstance(args[0], FactoredWeight):
        return None if any(map(torch.is_tensor, kwargs.values())) else func(*small, **kwargs)
    factors, result = _factors(args[0]), func(*small, **kwargs)
    if not factors or not isinstance(result, torch.Tensor) or not result.is_floating_point():
        return None
    return args[0] if result.dtype == factors.dtype else weight_of(factors.cast(result.dtype))


def _looked_up(
    input: torch.Tensor,
    weight: torch.Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    **more: Any,
) -> torch.Tensor | None:
    factors = _factors(weight)
    if not factors or len(factors.shape) != 2 or max_norm is not None or more.get("scale_grad_by_freq"):
        return None
    return _rows(factors, input, padding_idx)


def _rows(factors: Factors, numbers: torch.Tensor, padding: int | None = None) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return factors.rows(numbers, padding).to(factors.dtype)


def _reshaped(factors: Factors, blank: torch.Tensor, result: torch.Tensor) -> torch.Tensor | None:
    return _weight_or_none(factors.reshaped(tuple(result.shape))) if result.dtype == blank.dtype else None


def _transposed(factors: Factors, blank: torch.Tensor, result: torch.Tensor) -> torch.Tensor | None:
    is_last_two = result.shape == blank.mT.shape and result.stride() == blank.mT.stride()
    return weight_of(factors.transposed()) if is_last_two and not factors.is_kernel else None


def _parts(factors: Factors, blank: torch.Tensor, results: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...] | None:
    """Return the chunks of a fused weight."""
    axis = next((axis for axis, size in enumerate(results[0].shape) if size != blank.size(axis)), 0)
    ends = list(accumulate(each.size(axis) for each in results))
    if ends[-1] != blank.size(axis):
        return None
    before = (slice(None),) * axis
    parts = [factors.indexed((*before, slice(start, end))) for start, end in zip([0, *ends], ends, strict=False)]
    return tuple(weight_of(part) for part in parts if part) if all(parts) else None


def _matrices(
    factors: Factors, blank: torch.Tensor, results: Sequence[torch.Tensor]
) -> tuple[torch.Tensor, ...] | None:
    """Return the matrices of a stack."""
    if not factors.is_stack or results[0].stride() != blank.stride()[1:]:
        return None
    return tuple(weight_of(part) for part in map(factors.indexed, range(len(blank))) if part)


def _narrowed(factors: Factors, blank: torch.Tensor, result: torch.Tensor) -> torch.Tensor | None:
    axis = next((axis for axis, size in enumerate(result.shape) if size != blank.size(axis)), 0)
    start = int(result.storage_offset()) // blank.stride(axis)
    return _weight_or_none(factors.indexed((*[slice(None)] * axis, slice(start, start + result.size(axis)))))


_VIEWS: dict[str, Callable[[Factors, torch.Tensor, Any], Any]] = {
    **dict.fromkeys(("reshape", "squeeze", "unsqueeze"), _reshaped),
    **dict.fromkeys(("transpose", "t", "T", "mT", "permute"), _transposed),
    **dict.fromkeys(("chunk", "split", "split_with_sizes", "tensor_split"), _parts),
    "unbind": _matrices,
    "narrow": _narrowed,
}


def _product(product: Callable[..., Any], func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return a product in the dtype that torch would give it. Half floats are summed in float32, as on a GPU."""
    operands = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    if sum(isinstance(each, FactoredWeight) for each in operands) != 1:
        return None
    if any(each.layout != torch.strided or each.is_nested for each in operands):
        return None
    dtypes = {each.dtype for each in operands}
    if torch.is_autocast_enabled("cpu") and torch.float64 not in dtypes:
        dtypes = {torch.get_autocast_dtype("cpu")}
    if len(dtypes) > 1:
        return None
    if (dtype := dtypes.pop()) in (torch.float64, torch.float32):
        return product(func, *args, **kwargs)

    def widened(value: Any) -> Any:
        is_data = isinstance(value, torch.Tensor) and not _factors(value)
        return value.to(dtype).float() if is_data else value

    with torch.autocast("cpu", enabled=False):
        result = product(func, *map(widened, args), **{key: widened(value) for key, value in kwargs.items()})
    return None if result is None else result.to(dtype)


def _linear(_: Any, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor | None:
    if not (factors := _factors(weight)) or len(factors.shape) != 2:
        return None
    return F.linear(input @ factors.right.mT @ factors.core.mT, factors.left, bias)


def _matmul(_: Any, first: torch.Tensor, second: torch.Tensor | None = None, **named: Any) -> torch.Tensor | None:
    if second is None:
        return None
    if (factors := _factors(second)) and not factors.is_kernel:
        return factors.after(first)
    if (factors := _factors(first)) and not factors.is_kernel:
        return factors.before(second)
    return None


def _added_product(func: Any, bias: torch.Tensor, *operands: Any, **named: Any) -> torch.Tensor | None:
    if len(operands) != 2 or not (factors := _factors(operands[1])) or factors.is_kernel:
        return None
    result: torch.Tensor = func(bias, operands[0] @ factors.left @ factors.core, factors.right, **named)
    return result


def _einsum(_: Any, equation: Any, *operands: Any) -> torch.Tensor | None:
    if isinstance(equation, str) and len(operands) == 2:
        for place, operand in enumerate(operands):
            if factors := _factors(operand):
                return factors.contracted(equation, operands[1 - place], place)
    return None


def _convolution(func: Any, *args: Any, **kwargs: Any) -> torch.Tensor | None:
    is_transposed = calls.name_of(func).op == "conv_transpose"
    names = _TRANSPOSED_CONVOLUTION if is_transposed else _CONVOLUTION
    given: dict[str, Any] = _DEFAULTS | dict(zip(names, args, strict=False)) | kwargs
    factors, data, bias = _factors(given["weight"]), given["input"], given["bias"]
    if not factors or not factors.is_kernel or given["groups"] != 1:
        return None
    apply = factors.spread_out if is_transposed else factors.convolved
    result = apply(func, data, [given[name] for name in names[3:]])
    return result if bias is None else result + bias.view(-1, *[1] * (len(factors.shape) - 2))


_PRODUCTS: dict[str, Callable[..., Any]] = {
    "linear": _linear,
    "matmul": _matmul,
    "addmm": _added_product,
    "baddbmm": _added_product,
    "einsum": _einsum,
    "conv": _convolution,
    "conv_transpose": _convolution,
}
