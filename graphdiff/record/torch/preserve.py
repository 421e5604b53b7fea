"""Leave a model and the random number generators as they were."""

import contextlib
import logging
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import torch

from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.quantised import stored_type
from graphdiff.record.torch.values import AUTOCAST_DEVICES, storage_of

_DEEPEST_STATE = 4  # a module's attributes, an object there, its list, and a dict in that
_MOST_ITEMS = 1_000  # a larger container, such as a vocabulary, is not looked into
_CONTAINERS = (dict, list, set, deque)
_PLAIN = frozenset((int, float, bool, str, tuple, type(None), torch.Tensor, torch.nn.Parameter))


class WriteGuard:
    """Copies a weight just before something writes to it, since copying all of them would double the memory."""

    def __init__(self, guarded: Iterable[torch.Tensor]) -> None:
        self._guarded: dict[int | None, list[torch.Tensor]] = {}
        self._saved: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._written: list[int] = []
        for tensor in guarded:
            self._guarded.setdefault(storage_of(tensor), []).append(tensor)
        self._guarded.pop(None, None)

    def before_write(self, tensor: torch.Tensor) -> None:
        for owner in self._guarded.pop(storage_of(tensor), ()):
            self._saved.append((owner.data, owner.data.clone()))
            self._written.append(id(owner))

    def written(self) -> set[int]:
        return set(self._written)

    def __enter__(self) -> "WriteGuard":
        return self

    def __exit__(self, *_: object) -> None:
        for tensor, values in self._saved:
            tensor.copy_(values)


class SavedModel:
    """A model's tensors and attributes, including any cache that `forward` may fill. It can be restored many times."""

    def __init__(self, inventory: Inventory) -> None:
        modules = [module for _, module in inventory.modules.values()]
        self.contents = Contents(inventory)
        self._scripted = [(module, module.training) for module in modules if is_scripted(module)]
        self._tensors = [state.tensor for state in inventory.state.values() if state.tensor is not None]
        self._flags = [(tensor, tensor.data, storage_of(tensor), tensor.requires_grad) for tensor in self._tensors]
        # Batch norm updates its statistics inside the kernel, where no write is seen.
        buffers = (each for each in self._tensors if not isinstance(each, torch.nn.Parameter))
        plain = (each for each in buffers if each.layout == torch.strided and not each.is_meta)
        self._buffers = [(each.data, each.data.clone()) for each in plain if not stored_type(each)]

    def new_guard(self) -> WriteGuard:
        loose = (item for item in self.contents.items() if isinstance(item, torch.Tensor))
        return WriteGuard({id(tensor): tensor for tensor in (*self._tensors, *loose)}.values())

    def restore(self) -> None:
        for data, values in self._buffers:
            if not torch.equal(data, values):
                data.copy_(values)
        for tensor, data, storage, requires_grad in self._flags:
            if storage_of(tensor) != storage:
                tensor.data = data
            if tensor.requires_grad == requires_grad:
                continue
            if tensor.is_leaf:
                tensor.requires_grad_(requires_grad)
            else:
                tensor.detach_()
        self.contents.restore()
        for module, was_training in self._scripted:
            module.training = was_training


class Contents:
    """What each container in which the model can keep state holds at this moment."""

    def __init__(self, inventory: Inventory) -> None:
        self._attributes = [(vars(module), dict(vars(module))) for _, module in inventory.modules.values()]
        self._filled: list[tuple[Any, Any, list[int]]] = []
        self._empty: list[Any] = []  # most are, since each module has a dozen tables for hooks
        seen = {id(own) for own, _ in self._attributes}
        level: list[Any] = [content for _, content in self._attributes]
        for _ in range(_DEEPEST_STATE - 1):
            items = [item for content in level if len(content) <= _MOST_ITEMS for item in _items(content)]
            level = []
            for item in items:
                if type(item) in _PLAIN or (container := _container_of(item)) is None or id(container) in seen:
                    continue
                seen.add(id(container))
                if container:
                    content = dict(container) if isinstance(container, dict) else list(container)
                    self._filled.append((container, content, _ids(content)))
                    level.append(content)
                else:
                    self._empty.append(container)

    def items(self) -> list[Any]:
        return [item for entry in (*self._attributes, *self._filled) for item in _items(entry[1])]

    def has_changed(self) -> bool:
        if any(self._empty) or any(_ids(now) != ids for now, _, ids in self._filled):
            return True
        return any(_ids(now) != _ids(was) for now, was in self._attributes)

    def restore(self) -> None:
        for own, content in self._attributes:  # every run changes these, so a test would save nothing
            own.clear()
            own.update(content)
        for container in filter(None, self._empty):
            container.clear()
        for container, content, ids in self._filled:
            if _ids(container) != ids:
                _refill(container, content)


def _refill(container: Any, content: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in content.items():  # a subclass may forbid `update`, as transformers' outputs do
            container[key] = item
    elif isinstance(container, set):
        container.update(content)
    else:
        container.extend(content)


def _container_of(item: Any) -> Any:
    """Return a container itself, the attributes of a plain object such as a cache, and None for anything else."""
    if isinstance(item, _CONTAINERS):
        return item
    is_foreign = callable(item) or isinstance(item, torch.Tensor | ModuleType | logging.Logger)
    return None if is_foreign or type(item).__module__.startswith("torch") else getattr(item, "__dict__", None)


def _items(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def _ids(container: Any) -> list[int]:
    return list(map(id, [*container, *container.values()] if isinstance(container, dict) else container))


@contextlib.contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute meanwhile."""
    had, earlier = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if had:
            setattr(owner, name, earlier)
        else:
            delattr(owner, name)


def without_autocast() -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    for device in filter(torch.is_autocast_enabled, AUTOCAST_DEVICES):
        stack.enter_context(torch.autocast(device, enabled=False))
    return stack


def is_scripted(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generators that are in use, and restore them afterwards. Seeding CUDA early could not be undone."""
    numpy, python_state = sys.modules.get("numpy"), random.getstate()
    numpy_state = numpy and numpy.random.get_state()
    generators = [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
    states = [generator.get_state() for generator in generators]
    mps_state = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    try:
        random.seed(seed)
        if numpy:
            numpy.random.seed(seed % 2**32)
        for generator in generators:
            generator.manual_seed(seed)
        if mps_state is not None:
            torch.mps.manual_seed(seed)
        yield
    finally:
        random.setstate(python_state)
        if numpy:
            numpy.random.set_state(numpy_state)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        if mps_state is not None:
            torch.mps.set_rng_state(mps_state)


def random_state() -> object:
    return torch.get_rng_state().tolist(), random_state_outside_torch()


def random_state_outside_torch() -> object:
    numpy = sys.modules.get("numpy")
    return random.getstate(), numpy and [numpy.asarray(part).tobytes() for part in numpy.random.get_state()]
