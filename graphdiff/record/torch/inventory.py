"""A model's modules, parameters and buffers, by the names that they have without any wrapper."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import torch
from torch import nn

from graphdiff.errors import GraphdiffError
from graphdiff.graph.model import BUFFER, PARAMETER
from graphdiff.graph.names import last, parent
from graphdiff.record.torch.quantised import recurrent_weights, stored_type
from graphdiff.record.torch.values import tensors

ROOT = "."  # how the configuration names the model itself

# By class name, since importing the compiler just to ask would take seconds.
_WRAPPERS = {
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "OptimizedModule": "_orig_mod",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "CheckpointWrapper": "_checkpoint_wrapped_module",
}


@dataclass(eq=False)
class StateEntry:
    role: str
    tensor: torch.Tensor | None  # None for a checkpoint entry that is no tensor
    names: list[str] = field(default_factory=list)  # several if it is tied
    is_saved: bool = True
    key: str | None = None  # in a checkpoint, if a wrapper makes that another than its name
    stored_as: str | None = None  # the type of a quantised tensor's values
    is_packed: bool = False  # a quantised layer's kernel gets it inside an opaque object


def wrapped_name(module: nn.Module) -> str | None:
    """Return the attribute under which a wrapper holds the real module, or None for any other module."""
    return next((_WRAPPERS[kind.__name__] for kind in type(module).__mro__ if kind.__name__ in _WRAPPERS), None)


class Inventory:
    def __init__(self, model: nn.Module, opaque: Sequence[str], method: str = "__call__") -> None:
        while name := wrapped_name(model):
            model = getattr(model, name)
        self.root, self._method = model, method
        self.modules: dict[int, tuple[str, nn.Module]] = {}  # by id; a shared module has its first path
        self.state: dict[int | str, StateEntry] = {}
        self._paths = self._walk()
        self._add_checkpoint_entries()
        self._add_recurrent_weights()
        for state in self.state.values():
            if state.tensor is not None:
                state.stored_as = state.stored_as or stored_type(state.tensor)
        self.quantised = [state.names[0] for state in self.state.values() if state.stored_as]
        self.opaque = {path for pattern in opaque for path in self._called_modules(pattern)}

    def entry(self, *args: Any, **kwargs: Any) -> Any:
        """Call the model, or the method of it that is being recorded."""
        return getattr(self.root, self._method)(*args, **kwargs)

    @property
    def function(self) -> Any:
        """The function whose signature says what `entry` takes."""
        return getattr(self.root, "forward" if self._method == "__call__" else self._method)

    @cached_property
    def is_for_inference(self) -> bool:
        """True for a quantised model, unless most of its biases and norms are frozen, as under adapters."""
        plain = (s.tensor for s in self.state.values() if s.role == PARAMETER and not s.stored_as and not s.is_packed)
        vectors = [tensor.requires_grad for tensor in plain if tensor is not None and tensor.dim() == 1]
        return bool(self.quantised) and 2 * sum(vectors) >= len(vectors)

    def checkpoint(self) -> dict[str, tuple[str, Any]]:
        """Return the key and the value of each entry of the state dict, by its name without wrappers."""
        entries = self.root.state_dict(keep_vars=True).items()
        return {joined(self._paths.get(parent(key), parent(key)), last(key)): (key, value) for key, value in entries}

    def _walk(self) -> dict[str, str]:
        """List the modules and their tensors. Return each module's path by the path that it has with wrappers."""
        paths: dict[str, str] = {}
        todo: list[tuple[str, str, nn.Module, tuple[int, ...]]] = [("", "", self.root, ())]
        while todo:
            raw, path, module, above = todo.pop()
            paths[raw] = path
            self.modules.setdefault(id(module), (path, module))
            for role, held in ((PARAMETER, module._parameters), (BUFFER, module._buffers)):
                for name, tensor in held.items():
                    if tensor is not None:
                        self._add(role, joined(path, name), tensor)
            inner, above = wrapped_name(module), (*above, id(module))
            todo += [
                (joined(raw, name), path if name == inner else joined(path, name), child, above)
                for name, child in reversed(list(module._modules.items()))
                if child is not None and id(child) not in above
            ]
        return paths

    def _add(self, role: str, name: str, tensor: torch.Tensor) -> None:
        if nn.parameter.is_lazy(tensor):
            raise GraphdiffError(f"{name} is lazy, and has no shape since the example does not reach it")
        self.state.setdefault(id(tensor), StateEntry(role, tensor)).names.append(name)

    def _add_checkpoint_entries(self) -> None:
        """Correct the state by `state_dict`, which skips some buffers and can add extra state."""
        entries = self.checkpoint()
        for state in self.state.values():
            state.is_saved = any(name in entries for name in state.names)
            if (name := state.names[0]) in entries and entries[name][0] != name:
                state.key = entries[name][0]
        known = {name for state in self.state.values() for name in state.names}
        for key, (_, value) in entries.items():
            if key not in known:
                self.state[key] = StateEntry(BUFFER, value if isinstance(value, torch.Tensor) else None, [key])
                self._add_packed_weights(key, value, entries)

    def _add_packed_weights(self, key: str, value: Any, entries: dict[str, tuple[str, Any]]) -> None:
        """Count a quantised module's weight and bias as parameters. Its checkpoint holds them apart, or as a pair."""
        _, dtype = entries.get(joined(parent(key), "dtype"), (None, None))
        if isinstance(value, tuple) and isinstance(dtype, torch.dtype) and tensors(value[:1]):
            del self.state[key]
            for name, part in zip(("weight", "bias"), value, strict=False):
                self._add_packed(joined(key, name), part, dtype)
        elif isinstance(value, torch.Tensor):
            _, weight = entries.get(joined(parent(key), "weight"), (None, None))
            if value.is_quantized or (last(key) == "bias" and getattr(weight, "is_quantized", False)):
                self._add_packed(key, value, value.dtype)

    def _add_recurrent_weights(self) -> None:
        for path, module in self.modules.values():
            for name, tensor in recurrent_weights(module).items():
                self._add_packed(joined(path, name), tensor, getattr(module, "dtype", tensor.dtype))

    def _add_packed(self, name: str, tensor: torch.Tensor | None, dtype: torch.dtype) -> None:
        if tensor is not None:
            is_half = dtype == torch.float16 and tensor.dim() > 1  # it is unpacked to float32
            self.state[name] = StateEntry(
                PARAMETER, tensor, [name], stored_as="float16" if is_half else None, is_packed=True
            )

    def _called_modules(self, pattern: str) -> list[str]:
        """Return the paths of the modules that match a glob and can be called."""
        found = [(path, module) for path, module in self.modules.values() if fnmatchcase(path or ROOT, pattern)]
        if called := [path for path, module in found if not isinstance(module, nn.ModuleList | nn.ModuleDict)]:
            return called
        if found:
            owner = parent(found[0][0]) or ROOT
            raise GraphdiffError(f"{pattern} is a container that is never called; make its owner, {owner!r}, opaque")
        raise GraphdiffError(f"the model has no module {pattern!r} to make opaque")


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
