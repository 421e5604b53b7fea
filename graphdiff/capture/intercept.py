"""Show the recorder the calls that are no torch functions: modules, and custom autograd functions."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphdiff.capture import calls
from graphdiff.capture.inventory import Inventory, wrapped_name
from graphdiff.capture.preserve import is_scripted
from graphdiff.capture.recorder import Recorder
from graphdiff.capture.values import mapped, one_or_many, tensors
from graphdiff.graph.names import is_within

_patching = threading.RLock()


def watch_modules(inventory: Inventory, recorder: Recorder) -> None:
    """Shadows each `forward`; `model_preserved` takes that back. A hook would miss a direct call of it."""
    for path, module in inventory.modules.values():
        own = vars(module)
        own.pop("_compiled_call_impl", None)
        if inner := wrapped_name(module):
            own["forward"] = getattr(module, inner)
        elif callable(forward := getattr(module, "forward", None)):
            is_opaque = path in inventory.opaque or is_scripted(module)
            own["forward"] = _watched(forward, path, recorder, inventory if is_opaque else None, is_scripted(module))


def _watched(
    forward: Callable[..., Any], path: str, recorder: Recorder, opaque_in: Inventory | None, is_compiled: bool
) -> Callable[..., Any]:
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
                result = mapped(forward(*args, **kwargs), recorder.own_copy)
                inside = (key for key, state in opaque_in.state.items() if any(is_within(n, path) for n in state.names))
                tape.add_op("opaque", inputs + [tape.state_nodes[key] for key in inside], None, one_or_many(result))
            return result
        finally:
            tape.leave()

    return watched if is_compiled else functools.wraps(forward)(watched)


@contextlib.contextmanager
def watching_custom_functions(recorder: Recorder) -> Iterator[None]:
    """Patches the base of `autograd.Function`, through which even `relu = MyRelu.apply` goes."""
    base: Any = torch.autograd.Function.__mro__[1]
    thread = threading.get_ident()

    def apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        real = super(base, kind).apply
        if recorder.is_paused or threading.get_ident() != thread:
            return real(*args, **kwargs)
        return _applied(recorder, kind, real, args, kwargs)

    with _patching:
        earlier, base.apply = vars(base).get("apply"), classmethod(apply)
        try:
            yield
        finally:
            delattr(base, "apply") if earlier is None else setattr(base, "apply", earlier)


def _applied(recorder: Recorder, kind: Any, real: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tape, operands = recorder.tape, tensors([args, kwargs])
    if kind.__module__ == "torch.utils.checkpoint" and kind.__name__ == "CheckpointFunction":
        # As if without checkpointing, but for its trap: with no input that needs a gradient, nothing inside gets one.
        with torch.set_grad_enabled(torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands)):
            return args[0](*args[2:])
    with recorder.paused():
        inputs = tape.nodes_of(operands)
        if kind.__name__ == "BackwardHookFunction":  # gives its inputs back
            result = real(*args)
            for tensor, node in zip(result, inputs, strict=True):
                tape.bind(tensor, node)
            return result
    result = real(*args, **kwargs)
    with recorder.paused():
        inside = tape.nodes_of(filter(tape.knows, tensors(result)))
        scalars = {f"argument {n}": calls.shown(a) for n, a in enumerate(args) if isinstance(a, int | float | str)}
        tape.add_op(kind.__name__, list(dict.fromkeys(inside + inputs)), scalars, one_or_many(result))
    return result
