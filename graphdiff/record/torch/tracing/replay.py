"""Keep the calls that wrote to tensors on the meta device, and make them again where their values are needed."""

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from graphdiff.record.torch.values import mapped

SMALL = 1 << 16  # elements; such a tensor costs less to compute than to follow
LARGEST = 1 << 28  # elements that a replay may hold in one tensor
OVERWRITING = frozenset(("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "exponential_"))
SIZED_FACTORIES = frozenset(("empty", "zeros", "ones", "full", "rand", "randn"))  # the size is their first argument
_COPYING = frozenset(("clone", "_to_copy", "empty_like", "zeros_like", "ones_like", "rand_like", "randn_like"))


class Sample(NamedTuple):
    values: torch.Tensor
    zeros: int | None  # in the whole tensor, if these values are only a part of it


@dataclass(eq=False)
class _Memory:
    size: int  # in bytes
    last: "_Step | None" = None


@dataclass(eq=False)
class _View:
    """A tensor as it was at one moment."""

    memory: _Memory
    after: "_Step | None"
    form: torch.Tensor  # for its shape, strides and dtype

    @property
    def is_whole(self) -> bool:
        return self.form.nbytes == self.memory.size


@dataclass(eq=False)
class _Step:
    number: int
    func: Any
    arguments: tuple[Sequence[Any], Mapping[str, Any]]
    results: list[_View]  # none if it writes to its arguments
    earlier: list["_Step | None"]  # those whose results it reads; None where nobody saw them


def op_name(func: Any) -> str:
    return str(getattr(func, "__name__", "")).partition(".")[0]


def is_elementwise(func: Any) -> bool:
    return op_name(func) in OVERWRITING or torch.Tag.pointwise in func.tags


def on_device(device: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Return a call's arguments with this device in the place of the CPU and of meta."""

    def placed(value: Any) -> Any:
        is_device = isinstance(value, torch.device | str) and str(value) in ("cpu", "meta")
        return torch.device(device) if is_device else value

    return list(map(placed, args)), {name: placed(value) for name, value in kwargs.items()}


class Replay:
    def __init__(self) -> None:
        self._memories: weakref.WeakKeyDictionary[Any, _Memory] = weakref.WeakKeyDictionary()
        self._numbers = count(torch.initial_seed() % 2**16 << 16)  # each also seeds its step

    def note(
        self,
        func: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        written: list[torch.Tensor],
        made: list[torch.Tensor],
    ) -> None:
        """Keep a call that wrote to these tensors, or made those."""
        arguments = tree_map_only(torch.Tensor, self._kept, (args, dict(kwargs)))
        read = [each for each in tree_leaves(arguments) if isinstance(each, _View)]
        name = op_name(func)
        if read and ((name in OVERWRITING and read[0].is_whole) or name.startswith("new_") or name.endswith("_like")):
            read[0].after, read = None, read[1:]
        results = [self._view(tensor) for tensor in made if tensor.untyped_storage() not in self._memories]
        if written or results:
            step = _Step(next(self._numbers), func, arguments, results, [view.after for view in read])
            for view in (*results, *map(self._view, written)):
                view.memory.last = step

    def values_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return what a tensor would hold on the CPU, or None if that is not known or too much."""
        if not tensor.is_meta:
            return tensor
        wanted = self._view(tensor)
        steps = _steps_to(wanted)
        if not steps or any(view.form.numel() > LARGEST for step in steps for view in step.results):
            return None
        stores: dict[_Memory, torch.Tensor] = {}

        def real(view: _View) -> torch.Tensor:
            if view.memory not in stores:
                stores[view.memory] = torch.zeros(view.memory.size, dtype=torch.uint8, device="cpu")
            form = view.form
            return stores[view.memory].view(form.dtype).as_strided(form.shape, form.stride(), form.storage_offset())

        for step in steps:
            args, kwargs = tree_map_only(_View, real, step.arguments)
            _repeat(step, args, kwargs, list(map(real, step.results)))
        return real(wanted)

    def sample_of(self, tensor: torch.Tensor, size: int) -> Sample | None:
        """Return values with the distribution of a tensor on meta, or None if only the whole of it can be made."""
        wanted = self._view(tensor)
        steps = _steps_to(wanted)
        if not steps or not wanted.is_whole or not all(map(_works_on_a_sample, steps)):
            return None
        stores: dict[_Memory, torch.Tensor] = {}

        def part(view: _View) -> torch.Tensor:
            form = view.form
            store = stores.setdefault(view.memory, torch.zeros(size, dtype=form.dtype, device="cpu"))
            start = size * int(form.storage_offset()) * form.itemsize // view.memory.size
            return store[start:][: size * form.nbytes // view.memory.size]

        zeroed = 0  # a row for padding is too small a share to show in the sample
        for step in steps:
            args, kwargs = mapped(step.arguments, lambda real: _spread(real, size) if real.dim() else real)
            args, kwargs = tree_map_only(_View, part, (args, kwargs))
            name, first = op_name(step.func), step.arguments[0][0]
            if name in SIZED_FACTORIES:
                args = [[size], *args[1:]]
            if (name == "zero_" or (name == "fill_" and not args[1])) and not first.is_whole:
                zeroed += first.form.numel()
            _repeat(step, args, kwargs, list(map(part, step.results)))
        values = part(wanted)
        seen = size - int(values.count_nonzero())
        return Sample(values, zeroed or (seen * tensor.numel() // size if seen > math.sqrt(size) else 0))

    def _kept(self, tensor: torch.Tensor) -> _View | torch.Tensor:
        if tensor.is_meta:
            return self._view(tensor)
        return tensor.detach().clone() if tensor.numel() <= SMALL else tensor.detach()

    def _view(self, tensor: torch.Tensor) -> _View:
        storage = tensor.untyped_storage()
        memory = self._memories.setdefault(storage, _Memory(storage.nbytes()))
        return _View(memory, memory.last, tensor.detach())


def _steps_to(view: _View) -> list[_Step]:
    """Return the steps that gave a tensor its values, in order, or none if one is missing."""
    found: set[_Step] = set()
    todo = [view.after]
    while todo:
        if (step := todo.pop()) is None:
            return []
        if step not in found:
            found.add(step)
            todo += step.earlier
    return sorted(found, key=lambda step: step.number)


def _repeat(step: _Step, args: Sequence[Any], kwargs: Mapping[str, Any], results: list[torch.Tensor]) -> None:
    """Make a step on the CPU. It draws the same numbers each time."""
    if "empty" in op_name(step.func):
        return
    args, kwargs = on_device("cpu", args, kwargs)
    if "generator" in kwargs:
        kwargs["generator"] = None
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(step.number)
        made = step.func(*args, **kwargs)
        for result, values in zip(results, tree_leaves(made), strict=False):
            result.copy_(values)


def _works_on_a_sample(step: _Step) -> bool:
    """Return True if a step treats all elements alike, in whole tensors or in one stretch of a tensor."""
    name = op_name(step.func)
    if not is_elementwise(step.func) and name not in SIZED_FACTORIES | _COPYING:
        return False
    operands = [each for each in tree_leaves(step.arguments) if isinstance(each, _View | torch.Tensor)]
    views = [each for each in operands if isinstance(each, _View)]
    if len(operands) == 1 and not step.results:
        return all(view.is_whole or view.form.is_contiguous() for view in views)
    return all(view.is_whole for view in views)


def _spread(tensor: torch.Tensor, size: int) -> torch.Tensor:
    """Return so many elements from all over a tensor."""
    return tensor.flatten()[torch.arange(size, device=tensor.device) * 2_654_435_761 % tensor.numel()].cpu()
