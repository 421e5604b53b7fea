"""Watch a script call its modules, tell which call is the model's first, and stop the script there."""

import contextlib
import dis
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from graphdiff.record.torch import values
from graphdiff.record.torch.frames import user_frames
from graphdiff.record.torch.inventory import wrapped_name
from graphdiff.record.torch.methods import wrapping_own_methods
from graphdiff.record.torch.preserve import patched

_WHOLE = ("__call__", "forward")
_MOST_FROZEN_CALLS = 100  # while nothing trainable exists; a script that serves a frozen model never ends


class Stopped(BaseException):
    """Ends the script. `except Exception` does not catch it."""


class Call(NamedTuple):
    module: nn.Module
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def entry(self) -> Any:
        return self.module if self.method in _WHOLE else getattr(self.module, self.method)

    def as_inputs(self) -> tuple[Any, dict[str, Any] | None]:
        """Return the arguments as a recipe gives them, and the keyword arguments if that form cannot hold them."""
        if not self.kwargs:
            return self.args, None
        function = self.module.forward if self.method in _WHOLE else self.entry
        parameters = inspect.signature(function).parameters.items()
        names = [name for name, each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        if len(names) < len(self.args):
            return self.args, self.kwargs
        return dict(zip(names, self.args, strict=False)) | self.kwargs, None


class CallWatcher:
    def __init__(self, in_modules: Callable[[], AbstractContextManager[Any]]) -> None:
        self.found: Call | None = None
        self.first_frozen: Call | None = None  # the model, if nothing trainable is ever called
        self._in_modules, self._is_watching = in_modules, False
        self._running: list[Call] = []  # the outermost first
        self._built: list[weakref.ref[nn.Module]] = []
        self._optimised: set[int] = set()  # the ids of the parameters that an optimiser holds
        self._frozen_calls = 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        real_init, real_add, tracer = nn.Module.__init__, torch.optim.Optimizer.add_param_group, sys.gettrace()

        def init(module: nn.Module, *args: Any, **kwargs: Any) -> None:
            real_init(module, *args, **kwargs)
            self._built.append(weakref.ref(module))

        def add_param_group(optimiser: torch.optim.Optimizer, group: dict[str, Any]) -> None:
            real_add(optimiser, group)
            # An optimiser that holds only an image, or copies of the weights, does not tell which module trains.
            held = {id(each) for module in self._alive() for each in module._parameters.values()}
            self._optimised |= held.intersection(map(id, optimiser.param_groups[-1]["params"]))

        with (
            patched(self, "_is_watching", True),
            patched(nn.Module, "__init__", init),
            patched(nn.Module, "__call__", self._watched(nn.Module.__call__, "__call__")),
            patched(nn.Sequential, "forward", self._watched(nn.Sequential.forward, "forward")),
            patched(torch.optim.Optimizer, "add_param_group", add_param_group),
            wrapping_own_methods(self._watched),
        ):
            try:
                yield
            finally:
                sys.settrace(tracer)

    def trained_besides(self, model: nn.Module) -> list[nn.Module]:
        """Return the outermost modules that have trained weights, of which the model has none."""
        own = {id(each) for each in model.parameters()}
        others = [each for each in self._alive() if (trained := self._trained(each)) and trained.isdisjoint(own)]
        inner = {id(child) for each in others for child in each.children()}
        return [each for each in others if id(each) not in inner]

    def _watched(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        if name.startswith("__") and name not in ("__init__", "__call__"):
            return function

        @functools.wraps(function)
        def watched(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not self._is_watching or not isinstance(module, nn.Module):  # the model may keep a bound method
                return function(module, *args, **kwargs)
            is_outermost = not self._running
            self._running.append(Call(module, name, args, kwargs))
            try:
                if name in _WHOLE:
                    self._stop_at_the_model()
                with self._in_modules() if is_outermost and name not in _WHOLE else contextlib.nullcontext():
                    return function(module, *args, **kwargs)
            finally:
                self._running.pop()
                if is_outermost and self.found:
                    _stop_whatever_catches()

        return watched

    def _stop_at_the_model(self) -> None:
        """Raise if the call that is beginning is the model's, or shows that a method of the model is running."""
        if self.found:
            raise Stopped
        *outer, call = self._running
        # A constructor may call its layers, to learn the size of their output.
        if any(each.method == "__init__" for each in outer) or next(call.module.parameters(), None) is None:
            return
        if trained := self._trained(call.module):
            owners = (each for each in outer if self._trained(each.module) > trained)
            self.found = _taken(next(owners, call))
            raise Stopped
        if any(each.method in _WHOLE for each in outer):
            return
        self.first_frozen = self.first_frozen or _taken(call)
        self._frozen_calls += 1
        if self._frozen_calls == _MOST_FROZEN_CALLS and not any(map(self._trained, self._alive())):
            self.found = self.first_frozen
            raise Stopped

    def _trained(self, module: nn.Module) -> set[int]:
        """Return the ids of a module's trainable parameters. Once there is an optimiser, only its own count."""
        trainable = {id(each) for each in module.parameters() if each.requires_grad}
        return trainable & self._optimised if self._optimised else trainable

    def _alive(self) -> list[nn.Module]:
        return [module for built in self._built if (module := built()) is not None]


def _taken(call: Call) -> Call:
    """Return a call without the model's wrappers, and with inputs that are free of the script's autograd state."""
    module = call.module
    while name := wrapped_name(module):
        module = getattr(module, name)
    with torch.inference_mode(False):
        args, kwargs = values.replaced((call.args, call.kwargs), lambda each: each.detach().clone())
    return Call(module, call.method, args, kwargs)


def _stop_whatever_catches() -> None:
    """Make the script stop again as soon as it goes on after a bare `except`. Its handlers run as usual."""

    def stop(frame: FrameType, event: str, _: object) -> Any:
        enters_a_handler = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "PUSH_EXC_INFO"
        if event == "line" and not enters_a_handler and not sys.exception():
            raise Stopped
        return stop

    for frame in user_frames():
        frame.f_trace = stop
    sys.settrace(lambda *_: None)
