"""Run a PyTorch model with its own weights, on NumPy arrays, and keep what another process needs to compare it."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from graphdiff.record.backend import AS_SHIPPED, OWN_WEIGHTS, Activation, Conditions, Inputs, ModelError, Observation
from graphdiff.record.shipped.activations import Array, ArrayObservation, Arrays, linear_sketch
from graphdiff.record.shipped.tables import Corners, corners_of, row_marks
from graphdiff.record.shipped.trials import Trial, input_names
from graphdiff.record.torch import Captured, exclusively, on_cpu, values
from graphdiff.record.torch.running import observation
from graphdiff.record.torch.running.backend import Session, TorchBackend
from graphdiff.record.torch.running.sketching import as_reals
from graphdiff.record.torch.tracing import calls
from graphdiff.record.torch.tracing.outputs import named_outputs
from graphdiff.record.weights import Weights

_MOST_KEPT_BYTES = 1 << 30  # of activations, which only the ranking of layers needs


class ShippedModel:
    """Lets the PyTorch backend take and give arrays, under the names that an exporter would choose."""

    def __init__(self, model: Captured) -> None:
        self._model, self._given = model, values.named_inputs(model.inputs)
        self._backend = TorchBackend(model.inventory, [], model.inputs, set())
        parameters = inspect.signature(model.inventory.function).parameters
        by_place = {id(value): name for name, value in zip(parameters, model.inputs[0], strict=False)}
        self._names = [by_place.get(id(tensor), name) for name, tensor in self._given.items()]

    def run(self, weights: Weights, inputs: Inputs, conditions: Conditions, room: int = 0) -> ArrayObservation:
        """Return what a run showed. The activations keep their values until they fill `room` bytes."""
        arrays = [inputs[name] for name in input_names(inputs, self._names).values()]
        tensors = {
            name: torch.tensor(array, dtype=given.dtype, device="cpu")
            for (name, given), array in zip(self._given.items(), arrays, strict=True)
        }
        log = _ActivationLog(room)

        def call(session: Session) -> observation.Observation:
            arguments = self._backend.arguments(tensors, conditions)
            if conditions.notes_ops:
                log.listen(session, values.tensors(arguments))
            return session.call(arguments)

        with exclusively(self._model.inventory.root), on_cpu(), warnings.catch_warnings(action="ignore"):
            outputs = self._backend.run(weights, call, conditions).outputs
        return ArrayObservation({name: as_array(output) for name, output in outputs.items()}, log.activations)

    def examples(self) -> list[Trial]:
        """Return the example as a trial, and drawn values too if it is so lazy that it could hide a difference."""
        stage, probe = self._model.stage, self._model.graph.probe
        trials = [Trial(dict(zip(self._names, map(as_array, self._given.values()), strict=True)))]
        if stage and probe and probe.is_lazy:
            drawn = (as_array(stage.varied.get(name, own).to(own.dtype)) for name, own in self._given.items())
            trials.insert(
                0, Trial(dict(zip(self._names, drawn, strict=True)), is_drawn=True, remark="with drawn values")
            )
        return trials

    def observations(self, trials: Sequence[Trial], keeps_values: bool) -> list[Observation | ModelError]:
        found: list[Observation | ModelError] = []
        for trial in trials:
            room = _MOST_KEPT_BYTES if keeps_values and not found else 0
            try:
                found.append(self.run(OWN_WEIGHTS, trial.inputs, AS_SHIPPED._replace(notes_ops=True), room))
            except ModelError as error:
                found.append(error)
        return found

    @cached_property
    def tables(self) -> Arrays:
        """The marks of each embedding's rows."""
        root = self._model.inventory.root
        with exclusively(root):
            return {
                f"{path}.weight".lstrip("."): row_marks(as_array(module.weight))
                for path, module in root.named_modules()
                if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and not module.weight.is_meta
            }

    @cached_property
    def corners(self) -> list[Corners]:
        root = self._model.inventory.root
        with exclusively(root):
            matrices = [each for each in root.parameters() if each.dim() > 1 and each.numel() and not each.is_meta]
            return [corners_of(each) for each in matrices if each.is_floating_point()]


def read_inputs(path: str) -> Arrays:
    """Return the tensors in a file from `torch.save`: one tensor, or a tuple or a dict of them."""
    held = torch.load(path, "cpu", weights_only=True)
    return {name: as_array(tensor) for name, tensor in named_outputs(held)}


def as_array(tensor: torch.Tensor) -> Array:
    real = as_reals(tensor).cpu()
    is_foreign = real.is_floating_point() and real.dtype not in (torch.float16, torch.float32, torch.float64)
    return (real.float() if is_foreign else real).numpy().copy()


class _ActivationLog:
    """Notes each result of a session's calls that depends on the inputs."""

    def __init__(self, room: int) -> None:
        self.activations: list[Activation] = []
        self._room, self._places = room, WeakIdKeyDictionary()
        self._running = [""]

    def listen(self, session: Session, inputs: Sequence[torch.Tensor]) -> None:
        self._places.update((tensor, -1) for tensor in inputs)
        self._running = session.running
        session.substitution.after_call = self._note

    def _note(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        name = calls.name_of(func)
        read = [self._places[each] for each in values.tensors([args, kwargs]) if each in self._places]
        takes_only_sizes = name.spelling.endswith("_like") or name.spelling.startswith("new_")
        if not read or takes_only_sizes:
            return
        sources = tuple(place for place in read if place >= 0)
        for tensor in values.tensors(args[0] if name.op == "assign" else result):
            self._places[tensor] = len(self.activations)
            self.activations.append(self._activation(tensor, sources))

    def _activation(self, tensor: torch.Tensor, sources: tuple[int, ...]) -> Activation:
        if not tensor.is_floating_point() or values.unwrapped(tensor) is not tensor:
            return Activation(self._running[-1], sources)
        array = as_array(tensor)
        self._room -= array.nbytes
        kept = array if self._room > 0 else None
        return Activation(self._running[-1], sources, linear_sketch(array), values.dtype_of(tensor), kept)
