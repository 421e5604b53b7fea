"""Find the tensors in the dicts, lists and tuples of a training state."""

import copy
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints.foreign import Foreign, is_array

Route = tuple[Any, ...]  # the keys and indices that lead from a file's content to something inside it

_DEEPEST = 32  # a training state nests about five deep
_MOST_REPEATED = 1 << 20  # entries; a small pickle can hold one list a billion times


def tensors_in(content: Any, source: str | None = None) -> dict[Route, Any]:
    """Return every tensor by each route that leads to it. A container that holds itself is not entered again."""
    found, seen, repeated = {}, set(), 0
    waiting: list[tuple[Route, Any, tuple[int, ...]]] = [((), content, ())]
    while waiting:
        route, value, around = waiting.pop()
        if is_array(value) or not isinstance(value, Mapping | list | tuple):
            is_tensor = is_array(value) or (hasattr(value, "shape") and hasattr(value, "dtype"))
            if route and is_tensor:
                found[route] = value
        elif id(value) not in around:
            repeated += len(value) if id(value) in seen else 0
            if len(route) > _DEEPEST or repeated > _MOST_REPEATED:
                raise GraphdiffError("nests or repeats its entries more than a checkpoint does", source)
            seen.add(id(value))
            inside = (*around, id(value))
            waiting += [((*route, key), each, inside) for key, each in reversed(list(entries(value)))]
    return found


def optimiser_state(content: Any, routes: Iterable[Route]) -> set[Route]:
    """Return the routes that lead into the state dict of a `torch.optim` optimiser."""
    found = set()
    for route in routes:
        held = content
        for step in route[:-1]:
            if step in ("state", "param_groups") and ("param_groups" in held or _is_numbered(held[step])):
                found.add(route)
            held = held[step]
    return found


def _is_numbered(value: Any) -> bool:
    return isinstance(value, Mapping) and isinstance(next(iter(value)), int)


def entries(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def dotted(route: Route) -> str:
    return ".".join(map(str, route))


def entry_beside(route: Route, homes: Collection[Route]) -> Route:
    """Return the outermost entry that holds this route, and none of `homes`.

    >>> entry_beside(("run", "ema", "fc.weight"), [("run", "model")])
    ('run', 'ema')
    """
    for length in range(1, len(route)):
        if not any(home[:length] == route[:length] for home in homes):
            return route[:length]
    return route


def at(content: Any, route: Route) -> Any:
    for step in route:
        content = content[step]
    return content


def replaced(content: Any, route: Route, value: Any) -> Any:
    """Return a shallow copy of `content` that has `value` at the end of the route."""
    if isinstance(content, Foreign) and not content.is_plain_dict:
        cause = f"the weights lie inside a {content.name}, which only its own code can rebuild"
        raise GraphdiffError(f"{cause}; write a .safetensors file")
    if not route:
        return value
    copied = list(content) if isinstance(content, tuple) else copy.copy(content)
    copied[route[0]] = replaced(content[route[0]], route[1:], value)
    return tuple(copied) if isinstance(content, tuple) else copied
