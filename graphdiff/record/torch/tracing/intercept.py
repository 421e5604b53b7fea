"""Tell the tape which module is running, and which modules ask whether they are training."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphdiff.graph.names import is_within
from graphdiff.record.torch.inventory import Inventory, wrapped_name
from graphdiff.record.torch.preserve import is_scripted, patched
from graphdiff.record.torch.tracing.call_recorder import CallRecorder
from graphdiff.record.torch.tracing.tape import Tape
from graphdiff.record.torch.values import mapped, one_or_many, tensors

Forward = Callable[..., Any]


class Shadows:
    """Replaces each module's `forward` until the model is restored. A hook would miss a direct call of `forward`."""

    def __init__(self, inventory: Inventory, wrap: Callable[[str, torch.nn.Module, Forward], Forward]) -> None:
        self._modules = [(path, module, wrapped_name(module)) for path, module in inventory.modules.values()]
        self._wrap = wrap
        self._made: dict[str, tuple[Forward, Forward]] = {}

    def install(self) -> None:
        for path, module, inner in self._modules:
            own = vars(module)
            own.pop("_compiled_call_impl", None)
            if inner:
                own["forward"] = getattr(module, inner)
            elif callable(forward := getattr(module, "forward", None)):
                if path not in self._made or self._made[path][0] != forward:  # `train` may choose another
                    wrapped = self._wrap(path, module, forward)
                    self._made[path] = forward, wrapped if is_scripted(module) else functools.wraps(forward)(wrapped)
                own["forward"] = self._made[path][1]


def watch_modules(inventory: Inventory, recorder: CallRecorder) -> None:
    def wrap(path: str, module: torch.nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        is_opaque = path in inventory.opaque or is_scripted(module)
        return _watched(forward, path, recorder, inventory if is_opaque else None, is_scripted(module))

    Shadows(inventory, wrap).install()


def _watched(
    forward: Callable[..., Any], path: str, recorder: CallRecorder, opaque_in: Inventory | None, is_compiled: bool
) -> Callable[..., Any]:
    """Return a `forward` that tells the tape of its module. An opaque module is recorded as one node."""
    tape = recorder.tape

    def watched(*args: Any, **kwargs: Any) -> Any:
        if recorder.is_paused:
            return forward(*args, **kwargs)
        tape.enter(path)
        try:
            if opaque_in is None:
                return forward(*args, **kwargs)
            if is_compiled:
                tape.unseen[f"the ops of {path or 'the model'}, which is TorchScript"] = None
            with recorder.paused():
                inputs = tape.nodes_of(tensors([args, kwargs]))
                shapes, sized_calls = {tensor.shape[:1] for tensor in tensors([args, kwargs])}, tape.sized_calls
                result = mapped(forward(*args, **kwargs), recorder.own_copy)
                inside = (key for key, state in opaque_in.state.items() if any(is_within(n, path) for n in state.names))
                node = tape.add_op(
                    "opaque", inputs + [tape.state_nodes[key] for key in inside], None, one_or_many(result)
                )
                if tape.sized_calls > sized_calls and any(t.shape[:1] not in shapes for t in tensors(result)):
                    tape.opaque_and_sized.add(node)
            return result
        finally:
            tape.leave()

    return watched


@contextlib.contextmanager
def watching_modes(inventory: Inventory, tape: Tape) -> Iterator[None]:
    """Note meanwhile which modules ask whether they are training. torch's own are recorded in either mode."""

    def get(module: torch.nn.Module) -> Any:
        if "training" not in vars(module):
            raise AttributeError("training")
        if (known := inventory.modules.get(id(module))) and not type(module).__module__.startswith("torch."):
            tape.mode_readers[known[0]] = None
        return vars(module)["training"]

    with patched(torch.nn.Module, "training", property(get, lambda module, mode: vars(module).update(training=mode))):
        yield
