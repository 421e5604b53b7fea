"""One run of a model on drawn weights, with a look at what goes into and comes out of each module."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from graphdiff.graph.probe import ModuleCall, Sketch, Trace
from graphdiff.record.backend import Conditions, Inputs
from graphdiff.record.torch import values
from graphdiff.record.torch.eager import eagerly
from graphdiff.record.torch.held import HeldTensor
from graphdiff.record.torch.intercept import shadow_forwards
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.outputs import named_outputs
from graphdiff.record.torch.preserve import model_preserved, random_state, seeded, without_autocast
from graphdiff.record.torch.rng import DeterministicRng
from graphdiff.record.torch.sketching import as_reals, compressed, sketch, sketch_of_sample
from graphdiff.record.torch.substitution import Substitution
from graphdiff.record.torch.tracing import Arguments
from graphdiff.record.weights import Weights

_unwatched = torch._C.DisableTorchFunction

_MOST_CALLS = 4  # of one module; a recurrent cell may have thousands
_MOST_TENSORS = 3
_SAMPLED = 4  # positions on each other axis


class AxisSummary(NamedTuple):
    """Enough of a tensor to tell which of its positions another run changed."""

    is_finite: bool
    lines: list[torch.Tensor]  # for each axis, a sum of a few values at each position


class ObservedCall(NamedTuple):
    """One call of a module, by its first argument and its first result."""

    module: str
    taken: AxisSummary
    given: AxisSummary


@dataclass
class Observation:
    outputs: dict[str, torch.Tensor] = field(default_factory=dict)
    seen: list[ObservedCall] = field(default_factory=list)
    calls: list[ModuleCall] = field(default_factory=list)
    sketches: dict[Sketch, int] = field(default_factory=dict)
    is_random: bool = False

    @property
    def is_finite(self) -> bool:
        return all(bool(output.isfinite().all()) for output in self.outputs.values())

    def trace(self) -> Trace:
        outputs = tuple((name, sketch(output)) for name, output in self.outputs.items())
        return Trace(tuple(self.sketches), tuple(self.calls), outputs, all(map(_is_coarse, self.outputs.values())))


class TorchBackend:
    """Runs one model on any weights and inputs, and leaves the model as it was."""

    def __init__(self, inventory: Inventory, held: Sequence[HeldTensor], example: Arguments) -> None:
        self._inventory, self._example = inventory, example
        self._ids = {each.name: id(each.tensor) for each in held}
        self._own = {id(state.tensor) for state in inventory.state.values()} | set(self._ids.values())
        self.running = [""]  # after a failure, the last is the module that failed

    def run(self, weights: Weights, inputs: Inputs, conditions: Conditions) -> Trace:
        return self.observe(weights, inputs, conditions, sketches=True).trace()

    def observe(self, weights: Weights, inputs: Inputs, conditions: Conditions, sketches: bool = False) -> Observation:
        """Trace the model once, and return its outputs as tensors. Only with `sketches` can that become a trace."""
        rng, observed, self.running = DeterministicRng(conditions.salt), Observation(), [""]
        args, kwargs = self._arguments(inputs)
        substitution = Substitution({self._ids[name]: draw for name, draw in weights.items()}, self._own, rng)
        dtype, inventory = getattr(torch, conditions.dtype), self._inventory
        with (
            eagerly(),
            seeded(conditions.salt),
            model_preserved(inventory),
            without_autocast(),
            _default(dtype),
            substitution,
        ):
            with contextlib.suppress(NotImplementedError):  # an exported module has no modes
                inventory.root.train(conditions.mode == "train")
            shadow_forwards(inventory, _Watcher(observed, substitution, self.running, sketches).watched)
            with _unwatched():
                before = random_state()
            result = inventory.entry(*args, **kwargs)
            with _unwatched():
                observed.is_random = rng.was_asked or random_state() != before
                observed.outputs = {name: as_reals(substitution.wide(output)) for name, output in named_outputs(result)}
        return observed

    def _arguments(self, inputs: Inputs) -> Arguments:
        """Return the example with copies of these tensors in it, since the model may change them in place."""
        fresh = {
            id(given): inputs.get(name, given).clone() for name, given in values.named_inputs(self._example).items()
        }
        arguments: Arguments = values.replaced(
            self._example, lambda given: fresh[id(given)].requires_grad_(given.requires_grad).clone()
        )
        return arguments


class _Watcher:
    def __init__(self, observed: Observation, substitution: Substitution, running: list[str], sketches: bool) -> None:
        self.observed, self.substitution, self.running, self.sketches = observed, substitution, running, sketches
        self._counts: Counter[str] = Counter()
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], int, int]] = {}  # a result is the next one's input

    def watched(self, path: str, _: torch.nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._counts[path] += 1
            if self._counts[path] > _MOST_CALLS:
                return forward(*args, **kwargs)
            self.running.append(path)
            with _unwatched():
                arguments = self._tensors([args, kwargs])
                taken, inputs = _axis_summary(arguments), self._sketched(arguments) if self.sketches else ()
            result = forward(*args, **kwargs)
            self.running.pop()
            with _unwatched():
                if outputs := self._tensors(result):
                    self.observed.seen.append(ObservedCall(path, taken, _axis_summary(outputs)))
                    if self.sketches:
                        self.observed.calls.append(ModuleCall(path, inputs, self._sketched(outputs)))
            return result

        return watched

    def _tensors(self, value: Any) -> list[torch.Tensor]:
        """Under vmap a tensor has no values of its own."""
        found = values.tensors(value)[:_MOST_TENSORS]
        return [] if any(values.unwrapped(tensor) is not tensor for tensor in found) else self.substitution.wide(found)

    def _sketched(self, tensors: list[torch.Tensor]) -> tuple[int, ...]:
        for tensor in tensors:
            known, version = self._known.get(id(tensor)), 0 if tensor.is_inference() else tensor._version
            if not known or known[0]() is not tensor or known[1] != version or tensor.is_inference():
                place = self.observed.sketches.setdefault(sketch_of_sample(tensor), len(self.observed.sketches))
                self._known[id(tensor)] = weakref.ref(tensor), version, place
        return tuple(self._known[id(tensor)][2] for tensor in tensors)


def _axis_summary(tensors: list[torch.Tensor]) -> AxisSummary:
    if not tensors or not (tensor := as_reals(tensors[0])).numel():
        return AxisSummary(True, [])
    steps = [slice(None, None, -(-size // _SAMPLED)) for size in tensor.shape]
    lines = (tensor[(*steps[:axis], slice(None), *steps[axis + 1 :])].movedim(axis, 0) for axis in range(tensor.dim()))
    return AxisSummary(bool(tensor.sum().isfinite()), [line.reshape(len(line), -1).double().sum(1) for line in lines])


def _is_coarse(output: torch.Tensor) -> bool:
    flat = compressed(output.flatten()[:4096])
    if not output.is_floating_point() or not flat.any():
        return True
    return 4 * len((flat / flat.abs().max()).round(decimals=5).unique()) <= len(flat)


@contextlib.contextmanager
def _default(dtype: torch.dtype) -> Iterator[None]:
    earlier = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(earlier)
