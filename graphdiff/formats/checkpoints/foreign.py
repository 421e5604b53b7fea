"""Inert stand-ins for the objects in a pickle whose classes are never imported, such as a `Namespace` or a path."""

import copyreg
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from graphdiff.errors import GraphdiffError

_MOST_MODULES = 1 << 20  # a small pickle can hold one module a billion times
_DEEPEST_MODULE = 100
_ARRAY_MAKERS = ("ndarray", "_reconstruct", "_frombuffer")


class Foreign(Mapping[Any, Any]):
    """Notes how the pickle would build an object, so that it can be saved again. It maps to the parts with tensors."""

    module = name = ""  # of the class or function that a subclass stands for
    arguments: tuple[Any, ...]
    state: Any
    appended: list[Any]
    assigned: dict[Any, Any]
    maker: Any  # what the pickle called, or None if it only asked the class for a new instance

    def __new__(cls, *arguments: Any) -> Self:
        self = super().__new__(cls)
        self.arguments, self.state, self.appended, self.assigned, self.maker = arguments, None, [], {}, None
        return self

    def __init__(self, *arguments: Any) -> None:
        self.maker = type(self)

    def __call__(self, *arguments: Any) -> "Foreign":
        """Return the stand-in for a call's result. A pickle gets a class method from `getattr`, and then calls it."""
        result = Foreign(*arguments)
        result.maker = self
        return result

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.assigned[key] = value
        self.__dict__.pop("_parts", None)

    def append(self, value: Any) -> None:
        self.appended.append(value)

    def __reduce__(self) -> tuple[Any, ...]:
        rest = self.state, iter(self.appended), iter(self.assigned.items())
        if self.maker is None:
            return copyreg.__newobj__, (type(self), *self.arguments), *rest  # type: ignore[attr-defined]
        return self.maker, self.arguments, *rest

    __eq__, __hash__ = object.__eq__, object.__hash__  # it may be a key, as a path or an enum is

    def __repr__(self) -> str:
        plain = [reprlib.repr(each) for each in self.arguments if isinstance(each, str | int | float)]
        return f"{self.name}({', '.join(plain)})"

    def __getitem__(self, key: Any) -> Any:
        return self._parts[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def is_array(self) -> bool:
        return self.module.partition(".")[0] == "numpy" and self.name in _ARRAY_MAKERS

    @property
    def is_plain_dict(self) -> bool:
        """Whether its items are all that it holds, so that one can be replaced."""
        return bool(self.assigned) and not self.state

    @cached_property
    def _parts(self) -> dict[Any, Any]:
        if self.is_array or not _leads_to_values(self):  # a configuration may nest deeply, and link back up
            return {}
        if _is_module(self):
            return _state_dict(self)
        attributes = self.state if isinstance(self.state, dict) else {"__state__": self.state}
        return dict(enumerate([*self.arguments, *self.appended])) | attributes | self.assigned


def stand_in_for(module: str, name: str) -> type[Foreign]:
    """Return a class that takes the place of a class or a function."""
    return type("Foreign", (Foreign,), {"module": module, "name": name})


def is_array(value: object) -> bool:
    """Return True for the stand-in of a NumPy array."""
    return isinstance(value, Foreign) and value.is_array


def _leads_to_values(start: Foreign) -> bool:
    """Return True if a tensor or an array can be reached from an object."""
    waiting: list[Any] = [start]
    seen = set()
    while waiting:
        value = waiting.pop()
        if is_array(value) or hasattr(value, "shape"):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            waiting += _held_by(value)
    return False


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, Foreign):
        return value.arguments, value.state, value.appended, value.assigned
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _is_module(value: object) -> bool:
    state = value.state if isinstance(value, Foreign) else None
    tables = ("_parameters", "_buffers", "_modules")
    return isinstance(state, dict) and all(isinstance(state.get(name), dict) for name in tables)


def _state_dict(root: Foreign) -> dict[str, Any]:
    """Return the parameters and the saved buffers of a whole `nn.Module`, under the keys of its state dict."""
    found = {}
    modules = [("", root.state, 0)]
    for prefix, state, depth in modules:
        if len(modules) > _MOST_MODULES or depth > _DEEPEST_MODULE:
            raise GraphdiffError("nests or repeats its modules more than a model does")
        unsaved = state.get("_non_persistent_buffers_set")
        for name, tensor in (state["_parameters"] | state["_buffers"]).items():
            if not (isinstance(unsaved, set) and name in unsaved):
                found[f"{prefix}{name}"] = tensor
        children = {name: child for name, child in state["_modules"].items() if _is_module(child)}
        modules += [(f"{prefix}{name}.", child.state, depth + 1) for name, child in children.items()]
    return found
