"""Describe one torch call as a canonical op, with its operands and settings."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import dropwhile
from typing import Any, NamedTuple

import torch

from graphdiff.record.torch.tracing.signatures import REQUIRED, Argument, bind
from graphdiff.record.torch.values import dtype_of, tensors

# Canonical name: the calls that mean it. Any other call is known by its own name.
_SPELLINGS = {
    "conv": r"conv\dd",
    "conv_transpose": r"conv_transpose\dd",
    "attention": "scaled_dot_product_attention",
    "multi_head_attention": "multi_head_attention_forward",
    "reshape": "(view|reshape)(_as)?|(un)?flatten|ravel",
    "expand": "expand_as|broadcast_to",
    "cast": "to|type(_as)?|float|double|half|bfloat16|long|int|short|byte|char|bool|cpu|cuda|contiguous",
    "detach": "data",
    "slice": "getitem",
    "assign": "setitem",
    "matmul": "b?mm",
    "cat": "concat(enate)?",
    "add": "radd",
    "sub": "subtract",
    "mul": "rmul|multiply",
    "div": "truediv|true_divide|divide",
    "transpose": "swapaxes|swapdims",
    "clamp": "clip",
    "softmax": "safe_softmax",
    **{made: f"new_{made}|{made}_like" for made in ("zeros", "ones", "empty", "full", "rand", "randn")},
}
_TABLE = re.compile("|".join(f"(?P<{op}>{pattern})" for op, pattern in _SPELLINGS.items()))
_IN_PLACE = re.compile(r"_?[a-z]\w*[^_]_|__(setitem|i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor))__")

_FILLS = frozenset(("zeros", "ones", "empty", "rand", "randn"))  # they take only a size from any tensor
_ONLY_SHAPED = frozenset(("reshape", "expand", "detach"))  # the result's shape tells all
# About the machine or the memory, or only an echo of a shape.
_UNRECORDED = frozenset(
    """device layout pin_memory requires_grad memory_format non_blocking generator out inplace cudnn_enabled
    embed_dim_to_check has_biases return_indices""".split()  # noqa: SIM905
)
_SHOWN_EVEN_IF_DEFAULT = frozenset(("p", "eps", "dim", "stride", "padding", "dilation", "negative_slope", "momentum"))
_PER_AXIS = frozenset(("stride", "padding", "dilation", "kernel_size", "output_padding", "output_size", "scale_factor"))
_AXES = frozenset(("dim", "dim0", "dim1", "dims", "start_dim", "end_dim"))
_MODES = ("training", "train")
_LONGEST_LIST = 16


class OpName(NamedTuple):
    spelling: str  # without underscores at its ends
    op: str
    is_in_place: bool


class OpCall(NamedTuple):
    op: str
    operands: list[torch.Tensor]
    settings: dict[str, str]
    defaults: tuple[tuple[str, str], ...] = ()  # of those settings
    qualifier: str = ""  # see `Details.call`


@lru_cache(maxsize=4096)
def name_of(func: Callable[..., Any]) -> OpName:
    """Return the spelling and the canonical name of a torch function."""
    raw = getattr(func, "__name__", "call").partition(".")[0]
    if raw in ("__get__", "__set__"):  # a property, such as x.T
        raw = func.__self__.__name__ if raw == "__get__" else "set"  # type: ignore[attr-defined]
    is_in_place = bool(_IN_PLACE.fullmatch(raw)) and raw not in ("requires_grad_", "share_memory_")
    spelling = raw.strip("_").removeprefix("i" if is_in_place and raw.startswith("__i") else "")
    found = _TABLE.fullmatch(spelling)
    return OpName(spelling, found.lastgroup or spelling if found else spelling, is_in_place)


def is_data_setter(func: Any) -> bool:
    return bool(func.__name__ == "__set__" and func.__self__.__name__ == "data")


def describe(
    func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], result: Any, is_training: bool
) -> OpCall:
    """Return the op, the tensor operands and the settings of a call that has been made."""
    spelling, op, _ = name_of(func)
    if op in _FILLS:
        return OpCall(op, [], {})
    if op in _ONLY_SHAPED or op == "cast":
        source = tensors([args, dict(kwargs)])[:1]
        is_bit_cast = op == "reshape" and source[0].dtype != result.dtype
        settings = {"dtype": dtype_of(result)} if op == "cast" else {}
        return OpCall(op, source, settings, (), f"bits read as {dtype_of(result)}" if is_bit_cast else "")
    if op in ("slice", "assign"):
        value = {"value": shown(args[2])} if op == "assign" and not tensors(args[2]) else {}
        return OpCall(op, tensors(args), {"at": _subscript(args[1]), **value})
    arguments = [argument for argument in bind(func, spelling, args, kwargs) if argument.name != "out"]
    operands = [tensor for argument in arguments for tensor in tensors(argument.value)]
    rank = operands[0].dim() + (op in ("unsqueeze", "stack")) if operands and op != "tile" else 0
    pairs = ((argument.name, _setting(op, argument, rank, is_training)) for argument in arguments)
    settings = {key: text for key, text in pairs if text is not None}
    optional = (a for a in arguments if a.name in settings and a.default is not REQUIRED and a.name not in _MODES)
    defaults = tuple((a.name, shown(_plain(a.name, a.default, 0))) for a in optional)
    return _tidied(OpCall(op, operands, settings, defaults, _qualifier(func, arguments)))


def _qualifier(func: Callable[..., Any], arguments: Sequence[Argument]) -> str:
    """Name an op's library unless that is torch, and each optional tensor that follows one which was left out."""
    library = getattr(func, "namespace", "") or getattr(func, "_qualified_op_name", "").partition("::")[0]
    optional = [each for each in arguments if each.default is None and (each.value is None or tensors(each.value))]
    after_a_gap = dropwhile(lambda each: each.value is not None, optional)
    given = [each.name for each in after_a_gap if each.value is not None and not each.name.endswith("mask")]
    return ", ".join(filter(None, [f"from {library}" if library not in ("", "aten") else "", *given]))


def written(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """Return the tensors that a call writes into."""
    if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return written_by_schema(func, args, kwargs)
    if name_of(func).is_in_place or kwargs.get("inplace"):
        return tensors(args[:1]) or tensors(dict(kwargs))[:1]
    return tensors(kwargs["out"]) if "out" in kwargs else []


def written_by_schema(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """Return the tensors that an operator's schema says it writes into."""
    return tensors([args[place] if place < len(args) else kwargs.get(name) for place, name in _written_arguments(func)])


@lru_cache(maxsize=4096)
def _written_arguments(func: Any) -> list[tuple[int, str]]:
    overload = getattr(func, func.overloads()[0]) if isinstance(func, torch._ops.OpOverloadPacket) else func
    arguments = enumerate(overload._schema.arguments)
    return [(place, each.name) for place, each in arguments if each.alias_info and each.alias_info.is_write]


def _setting(op: str, argument: Argument, rank: int, is_training: bool) -> str | None:
    """Return an argument as a setting's text, or None if it is not recorded."""
    name, value, default = argument
    if name in _UNRECORDED or name.startswith("_") or value is None or (name, op) == ("size", "full"):
        return None
    if tensors(value):  # which optional operand it is cannot be told from its place alone
        return "given" if name.endswith("mask") and default is None else None
    if name in _MODES:
        return None if value == is_training else str(value)
    if name == "normalized_shape":
        return f"last {len(value)} axes" if isinstance(value, Sequence) and len(value) > 1 else None
    if name == "dtype" and not rank:
        return None  # of a new tensor, which mostly follows another's
    text = shown(_plain(name, value, rank))
    is_default = default is not REQUIRED and text == shown(_plain(name, default, rank))
    return None if is_default and name not in _SHOWN_EVEN_IF_DEFAULT else text


def _plain(name: str, value: Any, rank: int) -> Any:
    """Return one form for values that mean the same, such as -1 and the last axis, or 2 and (2, 2)."""
    items = list(value) if isinstance(value, tuple | list) else [value]
    if name in _AXES and rank and all(type(item) is int for item in items):
        items = [item % rank for item in items]
        return items[0] if len(items) == 1 else items
    return items[0] if name in _PER_AXIS and items and items.count(items[0]) == len(items) else value


def _tidied(call: OpCall) -> OpCall:
    """Return the usual form of a call that has several spellings."""
    op, operands, settings, *_ = call
    if op == "transpose" and set(settings) == {"dim0", "dim1"}:
        return OpCall(op, operands, {"dims": "({}, {})".format(*sorted(settings.values()))})
    if op == "addmm" and isinstance(operands[2], torch.nn.Parameter) and not settings:
        return OpCall("linear", [*operands[1:], operands[0]], {"weight_transposed": "False"})
    if op == "full":
        return OpCall(op, [], settings)
    if set(settings) in ({"other"}, {"argument 1"}) and len(operands) == 1:
        return OpCall(op, operands, {"constant": next(iter(settings.values()))}, (), call.qualifier)
    return call


def shown(value: Any, depth: int = 0) -> str:
    """Return text that is the same on every machine: no addresses, and no last bits of a float."""
    if isinstance(value, float):
        return f"{value:.8g}"
    if isinstance(value, tuple | list):
        if len(value) > _LONGEST_LIST or depth > 2:
            return f"{len(value)} values"
        return f"({', '.join(shown(item, depth + 1) for item in value)})"
    if isinstance(value, int | str | complex | torch.dtype | None):
        return str(value).removeprefix("torch.")
    if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0:
        return shown(value.item())
    return str(getattr(value, "__name__", type(value).__name__))


def long_lists(value: Any, depth: int = 0) -> str:
    """Return the full text of the lists of numbers that `shown` only counts."""
    if not isinstance(value, tuple | list) or depth > 8:
        return ""
    if len(value) > _LONGEST_LIST and isinstance(value[0], int | float):
        return ",".join(map(shown, value)) + ";"
    if len(value) > _LONGEST_LIST and isinstance(value[0], tuple | list):
        return ",".join(long_lists(item, depth + 1) or shown(item) for item in value) + ";"
    return "".join(long_lists(item, depth + 1) for item in value)


def _subscript(index: Any) -> str:
    """Return an index as it would be written between brackets."""

    def part(item: Any) -> str:
        if isinstance(item, slice):
            start, stop, step = ("" if end is None else part(end) for end in (item.start, item.stop, item.step))
            return f"{'' if start == '0' else start}:{stop}" + (f":{step}" if step not in ("", "1") else "")
        return "…" if item is Ellipsis else "tensor" if isinstance(item, torch.Tensor) else shown(item)

    parts = [part(item) for item in (index if isinstance(index, tuple) else [index])]
    while len(parts) > 1 and parts[-1] == ":" and "…" not in parts:
        parts.pop()
    return f"[{', '.join(parts)}]"
