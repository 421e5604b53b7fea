"""Note what goes into and comes out of each module during a run."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from graphdiff.graph.probe import ModuleCall
from graphdiff.record.reach.coverage import Tracing
from graphdiff.record.torch import values
from graphdiff.record.torch.running.observation import (
    GIVEN,
    TAKEN,
    AxisSummary,
    Detail,
    KeptCall,
    Observation,
    ObservedCall,
)
from graphdiff.record.torch.running.sketching import as_reals, sketch_of_sample, with_rank
from graphdiff.record.torch.running.substitution import Substitution

_unwatched = torch._C.DisableTorchFunction

_MOST_CALLS = 4  # of one module; a recurrent cell may have thousands
_MOST_TENSORS = 3
_SAMPLED = 4  # positions on each other axis


class ModuleWatcher:
    """Summarises what goes into and comes out of each module."""

    def __init__(self, substitution: Substitution, running: list[str], outside_outline: set[str]) -> None:
        self.substitution, self.running, self._outside_outline = substitution, running, outside_outline
        self.start(Detail.NONE)

    def start(self, detail: Detail) -> Observation:
        """Begin a new call of the model, and return the observation that it will fill."""
        self.observed, self.detail, self.running[:] = Observation(), detail, [""]
        self._skipped = self._outside_outline if Detail.OUTLINE in detail else set()
        self._counts: Counter[str] = Counter()
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], int, int]] = {}  # a result is the next one's input
        return self.observed

    def watched(self, path: str, _: torch.nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._counts[path] += 1
            self.running.append(path)
            is_noted = self.detail and self._counts[path] <= _MOST_CALLS and path not in self._skipped
            result = self._noted(path, forward, args, kwargs) if is_noted else forward(*args, **kwargs)
            self.running.pop()
            return result

        return watched

    def _noted(self, path: str, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a module, and note what the current detail asks for."""
        observed, detail, kept, gradients = self.observed, self.detail, KeptCall(path, {}), KeptCall(path, {})
        with Tracing(False), _unwatched():
            arguments = self._tensors([args, kwargs])
            taken = _axis_summary(arguments if Detail.AXES in detail else [])
            inputs = self._sketched(arguments) if Detail.SKETCHES in detail else ()
            if Detail.TENSORS in detail and arguments:
                kept.tensors[TAKEN] = as_reals(arguments[0]).clone()
            if Detail.GRADIENTS in detail:
                observed.gradients.append(gradients)
                if arguments and (first := arguments[0]).requires_grad and first.layout == torch.strided:
                    own = _keeping_gradient(first.view_as(first), gradients, TAKEN)  # other readers' gradients stay out
                    args = tuple(own if each is first else each for each in args)
                    kwargs = {name: own if each is first else each for name, each in kwargs.items()}
        result = forward(*args, **kwargs)
        with Tracing(False), _unwatched():
            if not (outputs := self._tensors(result)):
                return result
            if Detail.AXES in detail:
                observed.seen.append(ObservedCall(path, taken, _axis_summary(outputs)))
            if Detail.SKETCHES in detail:
                observed.calls.append(ModuleCall(path, inputs, self._sketched(outputs)))
            if Detail.TENSORS in detail:
                kept.tensors[GIVEN] = as_reals(outputs[0]).clone()
                observed.kept.append(kept)
            if Detail.GRADIENTS in detail and outputs[0].requires_grad:
                _keeping_gradient(outputs[0], gradients, GIVEN)
        return result

    def _tensors(self, value: Any) -> list[torch.Tensor]:
        """Return the first few tensors in a value, or none under vmap, where a tensor has no values of its own."""
        found = values.tensors(value)[:_MOST_TENSORS]
        return [] if any(values.unwrapped(tensor) is not tensor for tensor in found) else self.substitution.wide(found)

    def _sketched(self, tensors: list[torch.Tensor]) -> tuple[int, ...]:
        for tensor in tensors:
            known, version = self._known.get(id(tensor)), 0 if tensor.is_inference() else tensor._version
            if not known or known[0]() is not tensor or known[1] != version or tensor.is_inference():
                summary = sketch_of_sample(tensor)
                summary = with_rank(summary, tensor.dim()) if Detail.RANKS in self.detail else summary
                place = self.observed.sketches.setdefault(summary, len(self.observed.sketches))
                self._known[id(tensor)] = weakref.ref(tensor), version, place
        return tuple(self._known[id(tensor)][2] for tensor in tensors)


def _keeping_gradient(tensor: torch.Tensor, call: KeptCall, key: str) -> torch.Tensor:
    def keep(gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            call.tensors[key] = gradient

    tensor.register_hook(keep)
    return tensor


def _axis_summary(tensors: list[torch.Tensor]) -> AxisSummary:
    if not tensors or not (tensor := as_reals(tensors[0])).numel():
        return AxisSummary(True, [])
    steps = [slice(None, None, -(-size // _SAMPLED)) for size in tensor.shape]
    lines = (tensor[(*steps[:axis], slice(None), *steps[axis + 1 :])].movedim(axis, 0) for axis in range(tensor.dim()))
    return AxisSummary(bool(tensor.sum().isfinite()), [line.reshape(len(line), -1).double().sum(1) for line in lines])
