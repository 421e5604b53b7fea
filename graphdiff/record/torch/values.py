"""Find the tensors in whatever a model takes or returns."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

_DEEPEST = 8
_PLAIN = (
    int,
    float,
    bool,
    str,
    bytes,
    slice,
    type,
    type(None),
    torch.Size,
    torch.dtype,
    torch.device,
    torch.nn.Module,
    ModuleType,
)
_PLAIN_TYPES = frozenset((*_PLAIN, set))

AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")

Path = tuple[str | int, ...]


def is_cache(value: Any) -> bool:
    """Return True for an object that the graph takes as a whole, since its insides are storage."""
    return type(value).__name__.endswith("Cache")


def is_library_cache(value: Any) -> bool:
    """Return True for a cache of transformers, whose insides vary with the version of that library."""
    return is_cache(value) and any(
        each.__module__.startswith("transformers.") and each.__name__.endswith("Cache") for each in type(value).__mro__
    )


def leaves(
    value: Any, plain: tuple[type, ...] = (), is_closed: Callable[[Any], bool] = is_cache
) -> Iterator[tuple[Path, Any]]:
    """Yield each tensor with the keys that lead to it, and so each value that is closed or of a `plain` type."""
    todo: list[tuple[Path, Any]] = [((), value)]
    opened: set[int] = set()
    while todo:
        path, value = todo.pop()
        if isinstance(value, (torch.Tensor, *plain)) or is_closed(value):
            yield path, value
        elif not isinstance(value, _PLAIN) and len(path) < _DEEPEST and id(value) not in opened:
            if not isinstance(value, tuple | list | dict):
                opened.add(id(value))
            todo += [((*path, key), item) for key, item in reversed(_children(value))]


def _children(value: Any) -> list[tuple[str | int, Any]]:
    if isinstance(value, Mapping):
        items: list[tuple[str | int, Any]] = [(str(key), item) for key, item in value.items()]
        return sorted(items, key=lambda item: str(item[0])) if type(value) is dict else items
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if callable(value):
        return []
    names = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", ())
    return [(name, getattr(value, name, None)) for name in names]


def tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    found: list[torch.Tensor] = []
    if _collected((value,), found, _DEEPEST):
        return found
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def _collected(items: Iterable[Any], found: list[torch.Tensor], room: int) -> bool:
    """Gather the tensors in built-in containers, which is far quicker than `leaves`. Return False at any other."""
    for item in items:
        kind = type(item)
        if kind in _PLAIN_TYPES:
            continue
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif room and (kind is tuple or kind is list or kind is dict):
            inner = [item[key] for key in sorted(item, key=str)] if kind is dict else item
            if inner and not _collected(inner, found, room - 1):
                return False
        elif not (isinstance(item, _PLAIN) or is_cache(item) or (kind is OrderedDict and not item)):
            return False
    return True


def one_or_many(value: Any) -> torch.Tensor | list[torch.Tensor]:
    return value if isinstance(value, torch.Tensor) else tensors(value)


def name_of(path: Path) -> str | None:
    """Return a path as a name, or None if it is only places in tuples."""
    return ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else None


def mapped(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Return the same containers with each tensor changed. A tensor that stands in two places stays one."""
    known: dict[int, torch.Tensor] = {}

    def once(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in known:
            known[id(tensor)] = change(tensor)
        return known[id(tensor)]

    return tree_map_only(torch.Tensor, once, value)


def replaced(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Return what `mapped` would, but also change tensors inside objects such as a dataclass, which are copied."""
    changed = {id(tensor): change(tensor) for tensor in {id(each): each for each in tensors(value)}.values()}

    def inside(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return changed.get(id(leaf), leaf)
        if is_cache(leaf):  # a call fills it, and the next must find it as it was
            stored = (each for _, each in leaves(leaf, is_closed=lambda _: False))
            return copy.deepcopy(leaf, {id(each): each.detach().clone() for each in stored})
        return copy.deepcopy(leaf, dict(changed)) if tensors(leaf) else leaf

    return tree_map(inside, value)


def input_tensors(inputs: tuple[tuple[Any, ...], dict[str, Any]]) -> Iterator[tuple[Path, torch.Tensor]]:
    return ((path, leaf) for part in inputs for path, leaf in leaves(part) if isinstance(leaf, torch.Tensor))


def separated(inputs: tuple[tuple[Any, ...], dict[str, Any]]) -> tuple[Any, dict[int, int]]:
    """Give each argument a tensor of its own. Return the arguments, and for each copy's place that of its original."""
    seen: set[int] = set()
    originals: dict[int, torch.Tensor] = {}

    def own(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in seen:
            seen.add(id(tensor))
            return tensor
        copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
        originals[id(copy)] = tensor
        return copy

    apart = tree_map_only(torch.Tensor, own, inputs)
    places = {id(tensor): place for place, tensor in enumerate(named_inputs(apart).values())}
    return apart, {places[copy]: places[id(original)] for copy, original in originals.items()}


def named_inputs(inputs: tuple[tuple[Any, ...], dict[str, Any]]) -> dict[str, torch.Tensor]:
    """Return each distinct input tensor by its name, or by "#" and its place if it has none."""
    first: dict[int, tuple[Path, torch.Tensor]] = {}
    for path, leaf in input_tensors(inputs):
        first.setdefault(id(leaf), (path, leaf))
    return {name_of(path) or f"#{place}": leaf for place, (path, leaf) in enumerate(first.values())}


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """Return the plain tensor behind one that vmap or another transform has wrapped."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def storage_of(tensor: torch.Tensor) -> int | None:
    """Return a number that is equal for tensors which share memory, also on the meta device."""
    try:
        return int(tensor.untyped_storage()._cdata)
    except (RuntimeError, NotImplementedError):  # sparse and nested tensors have none
        return None


def shape_of(tensor: torch.Tensor) -> tuple[int, ...] | None:
    return None if tensor.is_nested else tuple(tensor.shape)


def dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
