"""Run a PyTorch model as it is, with its own weights, and keep what another process needs to compare it."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from graphdiff.record.shipped.runner import (
    Activation,
    Array,
    Arrays,
    RecordedRunner,
    RunError,
    Trial,
    adopted,
    marks_of,
)
from graphdiff.record.torch import Captured, exclusively, values
from graphdiff.record.torch.eager import eagerly
from graphdiff.record.torch.preserve import model_preserved, seeded
from graphdiff.record.torch.running.sketching import as_reals
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.forward import Arguments
from graphdiff.record.torch.tracing.intercept import shadow_forwards
from graphdiff.record.torch.tracing.outputs import named_outputs

_MOST_KEPT_BYTES = 1 << 30  # of activations, which only the ranking of layers needs


def example_trials(model: Captured) -> list[Trial]:
    """Return the example as a trial, and drawn values too if it is so lazy that it could hide a difference."""
    given = values.named_inputs(model.inputs)
    trials = [Trial(dict(zip(_input_names(model), map(as_array, given.values()), strict=True)))]
    if model.stage and model.graph.probe and model.graph.probe.is_lazy:
        drawn = (as_array(model.stage.varied.get(name, own).to(own.dtype)) for name, own in given.items())
        trials.insert(0, Trial(dict(zip(trials[0].inputs, drawn, strict=True)), is_drawn=True))
    return trials


def recorded(model: Captured, trials: Sequence[Trial], keeps_values: bool) -> RecordedRunner:
    runner = RecordedRunner(list(trials))
    for place, trial in enumerate(trials):
        try:
            runner.results.append(_run(model, trial, _MOST_KEPT_BYTES if keeps_values and not place else 0))
        except Exception as error:  # whatever the model's code raises
            said = str(error) if isinstance(error, RunError) else f"{type(error).__name__}: {error}"
            runner.results.append(RunError(said.partition("\n")[0]))
    return runner


def read_inputs(path: str) -> Arrays:
    """Return the tensors in a file from `torch.save`: one tensor, or a tuple or a dict of them."""
    held = torch.load(path, "cpu", weights_only=True)
    return {name: as_array(tensor) for name, tensor in named_outputs(held)}


def as_array(tensor: torch.Tensor) -> Array:
    real = as_reals(tensor).cpu()
    is_foreign = real.is_floating_point() and real.dtype not in (torch.float16, torch.float32, torch.float64)
    return (real.float() if is_foreign else real).numpy().copy()


def _run(model: Captured, trial: Trial, room: int) -> tuple[Arrays, list[Activation]]:
    inventory, given = model.inventory, list(values.named_inputs(model.inputs).values())
    arrays = adopted(trial.inputs, _input_names(model)).values()
    fresh = {id(own): torch.tensor(array).to(own.device, own.dtype) for own, array in zip(given, arrays, strict=True)}
    arguments: Arguments = values.replaced(model.inputs, lambda tensor: fresh[id(tensor)])
    watcher = _ActivationWatcher(list(fresh.values()), room)
    with exclusively(inventory.root), eagerly(), seeded(0), model_preserved(inventory), torch.no_grad():
        with contextlib.suppress(NotImplementedError):  # an exported module has no modes
            inventory.root.eval()
        shadow_forwards(inventory, watcher.watched)
        with warnings.catch_warnings(action="ignore"), watcher:
            result = inventory.entry(*arguments[0], **arguments[1])
    return {name: as_array(output) for name, output in named_outputs(result)}, watcher.activations


def _input_names(model: Captured) -> list[str]:
    """Return the names of the input tensors, with that of its parameter for one that is given by position."""
    parameters = inspect.signature(model.inventory.function).parameters
    by_place = {id(value): name for name, value in zip(parameters, model.inputs[0], strict=False)}
    return [by_place.get(id(tensor), name) for name, tensor in values.named_inputs(model.inputs).items()]


class _ActivationWatcher(TorchFunctionMode):
    def __init__(self, inputs: Sequence[torch.Tensor], room: int) -> None:
        super().__init__()
        self.activations: list[Activation] = []
        self._running, self._room, self._places = [""], room, WeakIdKeyDictionary()
        self._places.update((tensor, -1) for tensor in inputs)

    def watched(self, path: str, _: torch.nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._running.append(path)
            try:
                return forward(*args, **kwargs)
            finally:
                self._running.pop()

        return watched

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        read = [self._places[each] for each in values.tensors([args, kwargs]) if each in self._places]
        result, name = func(*args, **kwargs or {}), calls.name_of(func)
        takes_only_sizes = name.spelling.endswith("_like") or name.spelling.startswith("new_")
        for tensor in (
            values.tensors(args[0] if name.op == "assign" else result) if read and not takes_only_sizes else ()
        ):
            self._places[tensor] = len(self.activations)
            self.activations.append(self._activation(tensor, tuple(place for place in read if place >= 0)))
        return result

    def _activation(self, tensor: torch.Tensor, sources: tuple[int, ...]) -> Activation:
        if not tensor.is_floating_point() or values.unwrapped(tensor) is not tensor:
            return Activation(self._running[-1], sources, 0, None)
        array = as_array(tensor)
        self._room -= array.nbytes
        kept = array if self._room > 0 else None
        return Activation(self._running[-1], sources, array.size, marks_of(array), values.dtype_of(tensor), values=kept)
