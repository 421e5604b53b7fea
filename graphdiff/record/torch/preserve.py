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

    def restore(self) -> None:
        for tensor, values in self._saved:
            tensor.copy_(values)


@contextlib.contextmanager
def model_preserved(inventory: Inventory) -> Iterator[WriteGuard]:
    """Afterwards, restore the model's tensors and attributes, including any cache that `forward` filled."""
    containers = contents_of(inventory)
    scripted = [(module, module.training) for _, module in inventory.modules.values() if is_scripted(module)]
    tensors = [state.tensor for state in inventory.state.values() if state.tensor is not None]
    flags = [(tensor, tensor.data, tensor.requires_grad) for tensor in tensors]
    # Batch norm updates its statistics inside the kernel, where no write is seen.
    plain = (t for t in tensors if not isinstance(t, torch.nn.Parameter) and not t.is_meta and not stored_type(t))
    buffers = [(t.data, t.data.clone()) for t in plain]
    loose = (item for _, content in containers for item in _items(content) if isinstance(item, torch.Tensor))
    guard = WriteGuard({id(tensor): tensor for tensor in (*tensors, *loose)}.values())
    try:
        yield guard
    finally:
        guard.restore()
        for data, values in buffers:
            if data.layout == torch.strided and not torch.equal(data, values):
                data.copy_(values)
        for tensor, data, requires_grad in flags:
            if storage_of(tensor) != storage_of(data):
                tensor.data = data
            if tensor.requires_grad != requires_grad:
                tensor.detach_() if not tensor.is_leaf else tensor.requires_grad_(requires_grad)
        for container, content in changed(containers):
            _refill(container, content)
        for module, was_training in scripted:
            module.training = was_training


def _refill(container: Any, content: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in content.items():  # a subclass may forbid `update`, as transformers' outputs do
            container[key] = item
    elif isinstance(container, set):
        container.update(content)
    else:
        container.extend(content)


def contents_of(inventory: Inventory) -> list[tuple[Any, Any]]:
    """Return each container in which the model can keep state, with a copy of its content."""
    found: dict[int, tuple[Any, Any]] = {}
    level: list[Any] = [vars(module) for _, module in inventory.modules.values()]
    for _ in range(_DEEPEST_STATE):
        fresh = {id(each): (each, dict(each) if isinstance(each, dict) else list(each)) for each in level}
        fresh = {key: entry for key, entry in fresh.items() if key not in found}
        found |= fresh
        items = (item for _, content in fresh.values() if len(content) <= _MOST_ITEMS for item in _items(content))
        level = [inner for item in items if (inner := _container_of(item)) is not None]
    return list(found.values())


def changed(contents: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Return those of the containers whose content is no longer that of the copy."""
    return [(now, was) for now, was in contents if (now or was) and _ids(now) != _ids(was)]


def _container_of(item: Any) -> Any:
    """Return a container itself, the attributes of a plain object such as a cache, and None for anything else."""
    if isinstance(item, dict | list | set | deque):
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
        setattr(owner, name, earlier) if had else delattr(owner, name)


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
