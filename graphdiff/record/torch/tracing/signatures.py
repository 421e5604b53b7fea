"""Give the arguments of a torch call their names, so that `x.sum(1)` and `torch.sum(x, dim=1)` are one call."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

REQUIRED = inspect.Parameter.empty

_SYNONYMS = {"input": "self", "axis": "dim", "keepdims": "keepdim"}


class _Parameter(NamedTuple):
    name: str
    default: Any = REQUIRED
    type: str = ""  # as ATen's schema writes it; empty where any value will do
    is_positional: bool = True


class Argument(NamedTuple):
    name: str
    value: Any
    default: Any


def bind(func: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Argument]:
    """Return every argument of a call with its name and default. Without a signature, names are places."""
    kinds = tuple(map(_kind, args)), tuple((key, _kind(value)) for key, value in kwargs.items())
    parameters, start = _fitting(func, name, *kinds)
    if start is not None:  # as in x.permute(0, 2, 1)
        args = (*args[:start], tuple(args[start:]))
    given = {_SYNONYMS.get(key, key): value for key, value in kwargs.items()}
    given.update(zip((parameter.name for parameter in parameters), args, strict=False))
    bound = [Argument(key, given.pop(key, default), default) for key, default, _, _ in parameters]
    return bound + [Argument(key, given[key], REQUIRED) for key in sorted(given)]


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return "Tensor"
    if isinstance(value, tuple | list):
        return "List[Tensor]" if any(isinstance(item, torch.Tensor) for item in value[:8]) else "List"
    return "None" if value is None else type(value).__name__


@lru_cache(maxsize=4096)
def _fitting(
    func: Callable[..., Any], name: str, kinds: tuple[str, ...], keywords: tuple[tuple[str, str], ...]
) -> tuple[list[_Parameter], int | None]:
    """Return the first signature that fits, and where its list starts if that was spread over several arguments."""
    for parameters in _signatures(func, name):
        places = [parameter for parameter in parameters if parameter.is_positional]
        is_spread = bool(places) and places[-1].type == "List[int]" and kinds[len(places) - 1 :][:1] == ("int",)
        start = len(places) - 1 if is_spread and len(kinds) > len(places) else None
        own = kinds if start is None else (*kinds[:start], "List")
        given = dict(zip((parameter.name for parameter in places), own, strict=False))
        named = {_SYNONYMS.get(key, key): kind for key, kind in keywords}
        if given.keys() & named.keys():
            continue
        given.update(named)
        if len(own) <= len(places) and all(
            _fits(given[p.name], p.type) if p.name in given else p.default is not REQUIRED for p in parameters
        ):
            return parameters, start
    return [_Parameter(f"argument {place}") for place in range(len(kinds))], None


def _fits(kind: str, wanted: str) -> bool:
    """Return True if a value of this kind can have the type that a schema wants."""
    if not wanted:
        return True
    if kind == "None":
        return wanted.startswith("Optional")
    if "Tensor" in kind or "Tensor" in wanted:
        return "Tensor" in kind and "Tensor" in wanted and ("List" in kind) == ("List" in wanted)
    if kind == "bool":
        return "bool" in wanted or "number" in wanted
    return ("str" in wanted) == (kind == "str") and "bool" not in wanted and (kind != "List" or "List" in wanted)


def _signatures(func: Callable[..., Any], name: str) -> list[list[_Parameter]]:
    """Return a function's Python signature, or else its ATen schemas."""
    if inspect.isfunction(inspect.unwrap(func)) and not func.__name__.startswith("__"):
        declared = inspect.signature(func).parameters.values()
        if not any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in declared):
            return [[_Parameter(_SYNONYMS.get(p.name, p.name), p.default) for p in declared]]
    packet = getattr(torch.ops.aten, name, None)
    schemas = [getattr(packet, overload)._schema for overload in packet.overloads()] if packet else []
    return [
        [
            _Parameter(
                _SYNONYMS.get(a.name, a.name),
                a.default_value if a.has_default_value() else REQUIRED,
                str(a.type),
                not a.kwarg_only,
            )
            for a in schema.arguments
        ]
        for schema in schemas
    ]
