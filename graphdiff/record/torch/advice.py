"""Say what to do next when a recipe gives no example, or one that its model does not take."""

import contextlib
import inspect
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from graphdiff import shell
from graphdiff.errors import GraphdiffWarning
from graphdiff.graph.target import script_advice
from graphdiff.record.torch import values
from graphdiff.record.torch.frames import is_own, user_frames
from graphdiff.record.torch.inventory import Inventory

_MOST_METHODS = 8


def lacking_inputs(model: nn.Module, has_command_line: bool) -> str:
    """Return the message for a recipe that gives a model and no inputs."""
    if type(model).forward is nn.Module.forward and "forward" not in vars(model):
        return f"gives only a model, and {_no_forward(model)}"
    said = f"gives only a model, whose {_signature(model.forward)} needs inputs; return (model, inputs), or give them"
    if not has_command_line:
        return f"{said} with `args` or `example`"
    options = " ".join(["--input SHAPE"] * max(len(_required(model.forward)), 1))
    return f"{said} as `{options}`, each like 2x3x224x224 or 2x16:int64, or as `input` in the configuration"


def advice_for(error: BaseException) -> str:
    """Return what may mend an error that the model's call raised, or "" if the example does not seem to be at fault."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    entry = next((frame for frame in frames if frame.f_code is Inventory.entry.__code__), None)
    if not entry or not isinstance(error, TypeError | ValueError | RuntimeError | LookupError | AssertionError):
        return ""
    inventory, args, kwargs = (entry.f_locals[name] for name in ("self", "args", "kwargs"))
    model, function = inventory.root, inventory.function
    if isinstance(error, NotImplementedError) and frames[-1].f_code is getattr(function, "__code__", None):
        return _no_forward(model)
    inputs = list(values.named_inputs((args, kwargs)).values())
    given = ", ".join(f"{'x'.join(map(str, values.shape_of(each) or ()))}:{values.dtype_of(each)}" for each in inputs)
    took = f"{_signature(function)} was given {given or 'no tensor'}"
    dtypes = {each.dtype for each in (*model.parameters(), *inputs) if each.is_floating_point()}
    other = next((dtype for dtype in sorted(dtypes, key=str) if dtype != torch.get_default_dtype()), None)
    if other and "dtype" in str(error):  # torch has no class for such an error
        return f"{took}; to build and run all in one type, let the recipe begin with torch.set_default_dtype({other})"
    return took


@contextlib.contextmanager
def warning_of_training() -> Iterator[None]:
    """Meanwhile a recipe's module is imported. If that trains, say at once how to avoid the wait."""
    warned: list[bool] = []

    def warn(*_: object) -> None:
        importing = next((frame for frame in user_frames() if frame.f_code.co_name == "<module>"), None)
        if importing and not warned:
            warned.append(True)
            file = shell.relative(importing.f_code.co_filename, os.curdir)
            warnings.warn(f"importing {file} runs an optimiser. {script_advice(file)}", GraphdiffWarning, stacklevel=1)

    with register_optimizer_step_pre_hook(warn):
        yield


def _no_forward(model: nn.Module) -> str:
    methods = {
        name: getattr(model, name)
        for kind in type(model).__mro__
        for name, each in vars(kind).items()
        if inspect.isfunction(each) and is_own(inspect.unwrap(each).__code__.co_filename)
    }
    public = [name for name in methods if not name.startswith("_") and name != "forward" and _required(methods[name])]
    public.sort(key=lambda name: "forward" not in name)
    said = f"{type(model).__name__} has no forward"
    if not public:
        return f"{said}; return (model.LAYER, inputs) for one of its layers"
    listed = ", ".join(_signature(methods[name]) for name in public[:_MOST_METHODS])
    return f"{said}; return one of its methods, as in (model.{public[0]}, inputs). It has {listed}"


def _signature(function: Callable[..., Any]) -> str:
    """Return a function's name and arguments, such as `forward(x, mask=…)`."""
    words = []
    for name, each in _parameters(function).items():
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")  # type: ignore[call-overload]
        words.append(f"{stars}{name}" if each.default is each.empty else f"{name}=…")
    return f"{getattr(function, '__name__', 'forward')}({', '.join(words)})"


def _required(function: Callable[..., Any]) -> list[str]:
    named = (
        each for each in _parameters(function).values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    )
    return [each.name for each in named if each.default is each.empty]


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # TorchScript's methods have no signature
        return {}
