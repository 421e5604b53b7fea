"""Watch a recipe build its model, and note where the values of each tensor come from."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphdiff.record.torch.calls import written_by_schema
from graphdiff.record.torch.preserve import patched, random_state_outside_torch
from graphdiff.record.torch.values import tensors

_OVERWRITING = frozenset(("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "exponential_"))


class Origin(IntEnum):
    """A result has the highest origin among its operands."""

    COMPUTED = 0  # by torch, from numbers in the code
    LITERAL = 1  # handed over by Python or NumPy, which may have computed or drawn it
    RANDOM = 2  # or memory that nothing wrote
    UNKNOWN = 3  # it was there before the recipe ran, or C code made it
    LOADED = 4


@dataclass
class _Contents:
    origin: Origin
    overwritten: int = 0  # bytes; once they cover the storage, only the writes count
    origin_of_writes: Origin = Origin.COMPUTED


class ConstructionWatcher(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._storages: weakref.WeakKeyDictionary[Any, _Contents] = weakref.WeakKeyDictionary()
        self._is_loading = self._has_python_randomness = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else torch imports its compiler, which takes seconds

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        real, before = torch.nn.Module.load_state_dict, random_state_outside_torch()

        def load_state_dict(*args: Any, **kwargs: Any) -> Any:
            with patched(self, "_is_loading", True):
                return real(*args, **kwargs)

        with patched(torch.nn.Module, "load_state_dict", load_state_dict), self:
            yield
        self._has_python_randomness |= random_state_outside_torch() != before

    def origin_of(self, tensor: torch.Tensor) -> Origin:
        """Return where a tensor's values come from. Any number may be random once Python has held a random one."""
        origin = self._origin(tensor)
        return Origin.LITERAL if origin is Origin.COMPUTED and self._has_python_randomness else origin

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").partition(".")[0]
        if name == "copy_" and self._origin(args[0]) <= Origin.LITERAL and _are_equal(args[0], args[1]):
            return func(*args, **kwargs)  # a checkpoint holds what the code computes too
        result = func(*args, **kwargs)
        if name == "lift_fresh":
            self._set(result, Origin.LITERAL)
        elif name != "set_" and not getattr(func, "is_view", True):
            self._note(func, name, args, kwargs, result)
        return result

    def _note(self, func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        written = written_by_schema(func, args, kwargs)
        overwrites = name in _OVERWRITING or "out" in kwargs
        operands = [] if name.startswith("new_") or name.endswith("_like") else tensors([args, dict(kwargs)])
        read = (each for each in operands if not (overwrites and any(each is target for target in written)))
        origin = max(map(self._origin, read), default=Origin.COMPUTED)
        if torch.Tag.nondeterministic_seeded in func.tags or "empty" in name:
            origin = max(origin, Origin.RANDOM)
        self._has_python_randomness |= isinstance(result, float) and origin > Origin.LITERAL
        for tensor in written:
            self._write(tensor, Origin.LOADED if self._is_loading else origin, overwrites)
        for tensor in () if written else tensors(result):
            self._set(tensor, origin)

    def _origin(self, tensor: torch.Tensor) -> Origin:
        contents = None if (storage := _storage(tensor)) is None else self._storages.get(storage)
        return contents.origin if contents else Origin.UNKNOWN

    def _set(self, tensor: torch.Tensor, origin: Origin) -> None:
        if (storage := _storage(tensor)) is not None:
            self._storages.setdefault(storage, _Contents(origin))

    def _write(self, tensor: torch.Tensor, origin: Origin, overwrites: bool) -> None:
        if (storage := _storage(tensor)) is None:
            return
        contents = self._storages.setdefault(storage, _Contents(Origin.UNKNOWN))
        contents.origin = max(contents.origin, origin)
        if overwrites:
            is_whole = tensor.nbytes >= storage.nbytes()
            contents.origin_of_writes = origin if is_whole else max(contents.origin_of_writes, origin)
            contents.overwritten += tensor.nbytes
            if contents.overwritten >= storage.nbytes():
                self._storages[storage] = _Contents(contents.origin_of_writes)


def _storage(tensor: torch.Tensor) -> Any:
    """Return the storage of a plain tensor, and None for any other."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    with contextlib.suppress(RuntimeError, NotImplementedError):
        return tensor.untyped_storage() if is_plain and not tensor.is_nested else None
    return None


def _are_equal(first: torch.Tensor, second: Any) -> bool:
    with contextlib.suppress(RuntimeError, TypeError, NotImplementedError):
        return torch.equal(first, second)
    return False
