"""Watch a recipe build its model, and note where the values of each tensor come from."""

import contextlib
import math
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphdiff.graph.code import Variant
from graphdiff.record.reach.coverage import Coverage
from graphdiff.record.torch.preserve import patched, random_state_outside_torch
from graphdiff.record.torch.tracing.building import BuildSites
from graphdiff.record.torch.tracing.calls import written_by_schema
from graphdiff.record.torch.tracing.replay import OVERWRITING, op_name
from graphdiff.record.torch.tracing.weightless import Allocator, replace_meta_tensors
from graphdiff.record.torch.values import tensors

_MOST_FILLED = 2 << 30  # bytes of buffers, in all


class Origin(IntEnum):
    """A result has the highest origin among its operands."""

    COMPUTED = 0  # by torch, from numbers in the code
    LITERAL = 1  # handed over by Python or NumPy, or filled in parts: a second build tells whether it is computed
    RANDOM = 2  # or memory that nothing wrote
    UNKNOWN = 3  # it was there before the recipe ran, or C code made it
    LOADED = 4


class Law(NamedTuple):
    """The exact distribution of random values."""

    mean: float
    deviation: float
    kurtosis: float


@dataclass
class Contents:
    """What is known about the values in one storage."""

    origin: Origin
    law: Law | None = None
    is_unwritten: bool = False
    overwritten: dict[object, int] = field(default_factory=dict)  # the bytes of each part; together they may cover it
    origin_of_writes: Origin = Origin.COMPUTED


class ConstructionWatcher(TorchDispatchMode):
    def __init__(self, allocator: Allocator | None = None) -> None:
        super().__init__()
        self.allocator = allocator  # without one, each tensor is made where the recipe says
        self._storages: weakref.WeakKeyDictionary[Any, Contents] = weakref.WeakKeyDictionary()
        self._is_loading = self._has_python_randomness = False
        self.has_trained = False  # the recipe made a backward pass

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else torch imports its compiler, which takes seconds

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        real, before = torch.nn.Module.load_state_dict, random_state_outside_torch()

        def load_state_dict(*args: Any, **kwargs: Any) -> Any:
            with patched(self, "_is_loading", True), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*copying from a non-meta parameter")
                return real(*args, **kwargs)

        placing = self.allocator.placing() if self.allocator else contextlib.nullcontext()
        with patched(torch.nn.Module, "load_state_dict", load_state_dict), placing, self:
            yield
        self._has_python_randomness |= random_state_outside_torch() != before

    def origin_of(self, tensor: torch.Tensor) -> Origin:
        """Return where a tensor's values come from. Any number may be random once Python has held a random one."""
        origin = self._origin(tensor)
        return Origin.LITERAL if origin is Origin.COMPUTED and self._has_python_randomness else origin

    def with_values(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return what a tensor on meta would be on the CPU. Any other, or one that cannot be made, stays."""
        if not self.allocator or not tensor.is_meta or _storage(tensor) is None:
            return tensor
        if (values := self.allocator.replay.values_of(tensor)) is None:
            return tensor
        self._set(values, self.contents_of(tensor))
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(values, tensor.requires_grad)
        return values.requires_grad_(tensor.requires_grad)

    def fill(self, model: torch.nn.Module) -> None:
        """Give values to all of a model's tensors on meta but its weights, which the probe draws."""
        room = _MOST_FILLED

        def filled(tensor: torch.Tensor) -> torch.Tensor:
            nonlocal room
            is_learned = isinstance(tensor, torch.nn.Parameter) and self._origin(tensor) > Origin.LITERAL
            if tensor.requires_grad or (is_learned and tensor.is_floating_point()) or tensor.nbytes > room:
                return tensor
            room -= tensor.nbytes
            return self.with_values(tensor)

        if self.allocator and self.allocator.has_interfered:
            replace_meta_tensors(model, filled)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, op_name(func)
        may_be_computed = name == "copy_" and self._origin(args[0]) <= Origin.LITERAL
        if may_be_computed and _are_equal(self.with_values(args[0]), args[1]):
            return func(*args, **kwargs)  # a checkpoint holds what the code computes too
        result = self.allocator.call(func, args, kwargs) if self.allocator else func(*args, **kwargs)
        if name == "lift_fresh":
            self._set(result, Contents(Origin.LITERAL))
        elif name != "set_" and not getattr(func, "is_view", True):
            self._note(func, name, args, kwargs, result)
        return result

    def _note(self, func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        written = written_by_schema(func, args, kwargs)
        overwrites = name in OVERWRITING or "out" in kwargs
        operands = [] if name.startswith("new_") or name.endswith("_like") else tensors([args, dict(kwargs)])
        read = (each for each in operands if not (overwrites and any(each is target for target in written)))
        origin = max(map(self._origin, read), default=Origin.COMPUTED)
        if torch.Tag.nondeterministic_seeded in func.tags:
            origin = max(origin, Origin.RANDOM)
        elif "empty" in name:
            origin = Origin.LITERAL
        law = self._law_after(name, args, kwargs)
        self.has_trained |= torch._C._current_graph_task_id() != -1
        self._has_python_randomness |= isinstance(result, float) and origin > Origin.LITERAL
        for tensor in written:
            self._write(tensor, Origin.LOADED if self._is_loading else origin, overwrites, law)
        is_unwritten = "empty" in name or (name in ("clone", "_to_copy") and self.contents_of(args[0]).is_unwritten)
        for tensor in () if written else tensors(result):
            self._set(tensor, Contents(origin, law, is_unwritten))

    def _law_after(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Law | None:
        """Return the distribution of a call's result, if it draws, copies, scales or shifts values of a known one."""
        is_in_place, name = name.endswith("_"), name.rstrip("_").removesuffix("_like")
        numbers = [each for each in args[1:] if isinstance(each, int | float)]
        if name in ("uniform", "rand"):
            low, high = [*numbers, *(0, 1)[len(numbers) :]][:2] if name == "uniform" else (0, 1)
            return Law((low + high) / 2, (high - low) / math.sqrt(12), 1.8)
        if name == "randn" or (is_in_place and name == "normal"):
            mean, deviation = [*numbers, *(0, 1)[len(numbers) :]][:2] if name == "normal" else (0, 1)
            return Law(mean, deviation, 3)
        source = args[name == "copy"] if args else None
        if not isinstance(source, torch.Tensor) or not (law := self.contents_of(source).law) or "alpha" in kwargs:
            return None
        if name in ("copy", "clone", "_to_copy"):
            return law
        if len(args) != 2 or not numbers or (name == "div" and (kwargs or not numbers[0])):
            return None
        if name in ("mul", "div"):
            factor = numbers[0] if name == "mul" else 1 / numbers[0]
            return Law(law.mean * factor, law.deviation * abs(factor), law.kurtosis)
        shift = {"add": numbers[0], "sub": -numbers[0]}.get(name)
        return None if shift is None else law._replace(mean=law.mean + shift)

    def contents_of(self, tensor: torch.Tensor) -> Contents:
        contents = None if (storage := _storage(tensor)) is None else self._storages.get(storage)
        return contents or Contents(Origin.UNKNOWN)

    def _origin(self, tensor: torch.Tensor) -> Origin:
        contents = self.contents_of(tensor)
        return Origin.RANDOM if contents.is_unwritten else contents.origin

    def _set(self, tensor: torch.Tensor, contents: Contents) -> None:
        if (storage := _storage(tensor)) is not None:
            self._storages.setdefault(storage, contents)

    def _write(self, tensor: torch.Tensor, origin: Origin, overwrites: bool, law: Law | None) -> None:
        if (storage := _storage(tensor)) is None:
            return
        contents = self._storages.setdefault(storage, Contents(Origin.UNKNOWN))
        is_whole = tensor.nbytes >= storage.nbytes()
        contents.origin, contents.is_unwritten = max(contents.origin, origin), False
        contents.law = law if is_whole else None
        if overwrites:
            contents.origin_of_writes = origin if is_whole else max(contents.origin_of_writes, origin)
            contents.overwritten[tensor.storage_offset(), tensor.stride()] = tensor.nbytes
            has_enough = len(contents.overwritten) * tensor.nbytes >= storage.nbytes()  # spares a sum for each row
            if has_enough and sum(contents.overwritten.values()) >= storage.nbytes():
                self._storages[storage] = Contents(contents.origin_of_writes, contents.law)


class RecipeFacts(NamedTuple):
    """What a recipe tells about its model, which a bare module does not."""

    origin_of: Callable[[str, torch.Tensor], Origin] = lambda name, tensor: Origin.UNKNOWN  # never LITERAL
    watcher: ConstructionWatcher | None = None
    sites: BuildSites | None = None
    usage: Mapping[str, Callable[..., Any]] = {}  # how to decode in steps, or to give a mask
    coverage: Coverage | None = None  # of the construction
    variants: tuple[Variant, ...] = ()  # those that it lists
    other_classes: tuple[type, ...] = ()  # of the models that a script trains beside this one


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
