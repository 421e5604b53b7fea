"""Show the recorder custom autograd functions, whose `apply` is no torch function."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.autograd import Function
from torch.nn.modules._functions import BackwardHookFunction
from torch.utils.checkpoint import CheckpointFunction

from graphdiff.record.torch.preserve import patched
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.call_recorder import CallRecorder
from graphdiff.record.torch.values import mapped, one_or_many, tensors


@contextlib.contextmanager
def watching_custom_functions(recorder: CallRecorder) -> Iterator[None]:
    """Record custom functions meanwhile. Each `forward` is wrapped, since `relu = MyRelu.apply` escapes a patch."""
    thread = threading.get_ident()

    def is_watching() -> bool:
        return not recorder.is_paused and threading.get_ident() == thread

    def instead(real: Callable[..., Any], ours: Callable[..., Any]) -> Any:
        return staticmethod(lambda *args, **kwargs: (ours if is_watching() else real)(*args, **kwargs))

    def watch(kind: type[Function]) -> None:
        if "forward" in vars(kind) and kind not in (CheckpointFunction, BackwardHookFunction):
            stack.enter_context(patched(kind, "forward", instead(kind.forward, _watched(recorder, kind))))

    def pass_on(*args: Any) -> Any:
        results = with_hooks(*args)
        with recorder.paused():
            for result, node in zip(results, recorder.tape.nodes_of(args), strict=True):
                recorder.tape.bind(result, node)
        return results

    with contextlib.ExitStack() as stack:
        kinds, with_hooks = Function.__subclasses__(), BackwardHookFunction.apply
        for kind in kinds:
            kinds += kind.__subclasses__()
        for kind in dict.fromkeys(kinds):
            watch(kind)
        stack.enter_context(patched(Function, "__init_subclass__", classmethod(watch)))  # for those defined meanwhile
        stack.enter_context(patched(CheckpointFunction, "apply", instead(CheckpointFunction.apply, _unchecked)))
        stack.enter_context(patched(BackwardHookFunction, "apply", instead(with_hooks, pass_on)))
        yield


def _unchecked(function: Callable[..., Any], _: bool, *args: Any) -> Any:
    """Call a checkpointed function plainly. As in torch, nothing inside gets a gradient unless an input needs one."""
    with torch.set_grad_enabled(torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors(args))):
        return function(*args)


def _watched(recorder: CallRecorder, kind: type[Function]) -> Callable[..., Any]:
    """Return a `forward` that also writes one node for the custom function onto the tape."""
    tape, forward = recorder.tape, kind.forward

    def watched(*args: Any, **kwargs: Any) -> Any:
        context = args[0] if args and isinstance(args[0], torch.autograd.function.FunctionCtx) else None
        own = args[context is not None :]
        with recorder.paused():
            operands = tensors([own, kwargs])
            inputs, versions = tape.nodes_of(operands), {id(t): t._version for t in operands if not t.is_inference()}
        result = forward(*args, **kwargs)
        with recorder.paused():
            # Autograd would hand an unchanged input back as another tensor, which the tape would not know.
            result = mapped(
                result, lambda t: recorder.own_copy(t) if id(t) in versions and versions[id(t)] == t._version else t
            )
            inside = tape.nodes_of(filter(tape.knows, tensors(result)))
            scalars = {f"argument {n}": calls.shown(a) for n, a in enumerate(own) if isinstance(a, int | float | str)}
            name = getattr(context, "_forward_cls", kind).__name__
            tape.add_op(name, list(dict.fromkeys(inside + inputs)), scalars, one_or_many(result))
        return result

    return watched
