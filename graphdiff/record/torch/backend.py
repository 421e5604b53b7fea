"""Run a PyTorch model on drawn weights, and watch what goes into and comes out of each module."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from graphdiff.graph.probe import ModuleCall, Sketch, Trace, digest
from graphdiff.record.backend import Conditions, Inputs
from graphdiff.record.torch import values
from graphdiff.record.torch.eager import eagerly
from graphdiff.record.torch.guards import GuardWatcher
from graphdiff.record.torch.held import HeldTensor
from graphdiff.record.torch.intercept import shadow_forwards
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.outputs import named_outputs, plain_outputs
from graphdiff.record.torch.preserve import (
    changed,
    contents_of,
    model_preserved,
    random_state,
    seeded,
    without_autocast,
)
from graphdiff.record.torch.rng import DeterministicRng
from graphdiff.record.torch.sketching import as_reals, compressed, exact_bytes, sketch, sketch_of_sample
from graphdiff.record.torch.substitution import ModelTensors, Substitution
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
    """One call of the model, with its outputs as tensors."""

    result: Any = None
    outputs: dict[str, torch.Tensor] = field(default_factory=dict)
    plain_outputs: list[torch.Tensor] = field(default_factory=list)
    seen: list[ObservedCall] = field(default_factory=list)
    calls: list[ModuleCall] = field(default_factory=list)
    sketches: dict[Sketch, int] = field(default_factory=dict)
    is_random: bool = False
    keeps_state: bool = False  # it wrote something that the next call may read

    @property
    def is_finite(self) -> bool:
        return all(bool(output.isfinite().all()) for output in self.outputs.values())

    def trace(self, inputs: str = "") -> Trace:
        """Return the summary that a snapshot stores. `inputs` is a digest of what the call was given."""
        whole = [exact_bytes(output.long()) for output in self.outputs.values() if not output.is_floating_point()]
        return Trace(
            tuple(self.sketches),
            tuple(self.calls),
            tuple((name, sketch(output)) for name, output in self.outputs.items()),
            all(map(_is_coarse, self.outputs.values())),
            inputs,
            tuple(map(sketch, self.plain_outputs)),
            digest(b"".join(sorted(whole))) if whole else "",
            self.is_finite,
        )


class TorchBackend:
    """Runs one model on any weights and inputs, and leaves the model as it was."""

    def __init__(self, inventory: Inventory, held: Sequence[HeldTensor], example: Arguments, written: set[int]) -> None:
        self.inventory, self.example = inventory, example
        self.ids = {each.name: id(each.tensor) for each in held}
        floats = (*(each.tensor for each in held if each.is_parameter), *values.named_inputs(example).values())
        self._tensors = ModelTensors(
            {id(state.tensor) for state in inventory.state.values()} | set(self.ids.values()),
            written | {id(each.tensor) for each in held if not each.is_parameter},
            next((tensor.dtype for tensor in floats if tensor.is_floating_point()), torch.get_default_dtype()),
        )
        self.running = [""]  # after a failure, the last is the module that failed
        self.compares_plain_outputs = True
        self.guards: GuardWatcher | None = None  # watches the runs while it is set

    def run(self, weights: Weights, inputs: Inputs, conditions: Conditions) -> Trace:
        return self.observe(weights, inputs, conditions, sketches=True).trace(inputs_digest(inputs))

    def observe(self, weights: Weights, inputs: Inputs, conditions: Conditions, sketches: bool = False) -> Observation:
        """Run the model, and return its outputs as tensors. Only with `sketches` can that become a trace."""
        arguments = self.arguments(inputs, conditions)
        with self.session(weights, conditions) as call:
            for _ in range(conditions.calls - 1):
                call(arguments, False)
            return call(arguments, sketches)

    def arguments(self, inputs: Inputs, conditions: Conditions) -> Arguments:
        """Return the example with copies of these inputs in it, since the model may change them in place."""
        dtype, fresh = getattr(torch, conditions.dtype), {}
        for name, given in values.named_inputs(self.example).items():
            value = inputs.get(name, given)
            copy = value.to(dtype if value.is_floating_point() else value.dtype, copy=True)
            fresh[id(given)] = copy.detach().requires_grad_(given.requires_grad).clone()
        args, kwargs = values.replaced(self.example, lambda given: fresh[id(given)])
        args = tuple(inputs.get(f"@{place}", value) for place, value in enumerate(args))
        return args, {name: inputs.get(f"@{name}", value) for name, value in kwargs.items()}

    @contextlib.contextmanager
    def session(self, weights: Weights, conditions: Conditions) -> Iterator[Callable[[Arguments, bool], Observation]]:
        """Give a function that calls the model. What one call leaves in the model is there for the next."""
        dtype, inventory, guards = getattr(torch, conditions.dtype), self.inventory, self.guards
        substitution = Substitution({self.ids[name]: draw for name, draw in weights.items()}, self._tensors, dtype)
        if guards:
            substitution.before_guard = lambda *call: guards.before(self.running[-1], *call)
        watcher = _Watcher(substitution, self.running)

        def call(arguments: Arguments, sketches: bool) -> Observation:
            observed = watcher.start(sketches)
            substitution.rng, before = DeterministicRng(conditions.salt), random_state()
            contents = contents_of(inventory) if sketches else []
            versions = [(tensor, tensor._version) for _, tensor in values.input_tensors(arguments)]
            with _default(dtype), torch.set_grad_enabled(conditions.has_autograd), substitution:
                observed.result = inventory.entry(*arguments[0], **arguments[1])
            observed.is_random = substitution.rng.was_asked or random_state() != before
            observed.outputs = {
                name: as_reals(substitution.wide(each)) for name, each in named_outputs(observed.result)
            }
            observed.plain_outputs = plain_outputs(observed.result) if self.compares_plain_outputs else []
            is_overwritten = any(tensor._version != version for tensor, version in versions)
            observed.keeps_state = is_overwritten or substitution.has_written_state() or bool(changed(contents))
            return observed

        with eagerly(), seeded(conditions.salt), model_preserved(inventory), without_autocast():
            with (
                _default(dtype),
                substitution,
                contextlib.suppress(NotImplementedError),
            ):  # an exported module has no modes
                inventory.root.train(conditions.mode == "train")
            shadow_forwards(inventory, watcher.watched)
            yield call


def inputs_digest(inputs: Inputs) -> str:
    """Return a digest of the inputs' values that ignores their names and the last bits of floats."""

    def fact(value: Any) -> str:
        if not isinstance(value, torch.Tensor):
            return repr(value)
        if value.is_floating_point() or value.is_complex():
            summary = sketch(value, 2)
            return f"{tuple(value.shape)} {summary.size:.5g} {[round(mark, 5) for mark in summary.marks]}"
        return f"{tuple(value.shape)} {digest(exact_bytes(value.long()))}"

    return digest(str(sorted(map(fact, inputs.values()))))


class _Watcher:
    """Summarises what goes into and comes out of each module."""

    def __init__(self, substitution: Substitution, running: list[str]) -> None:
        self.substitution, self.running = substitution, running
        self.start(False)

    def start(self, sketches: bool) -> Observation:
        """Begin a new call of the model, and return the observation that it will fill."""
        self.observed, self.sketches, self.running[:] = Observation(), sketches, [""]
        self._counts: Counter[str] = Counter()
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], int, int]] = {}  # a result is the next one's input
        return self.observed

    def watched(self, path: str, _: torch.nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._counts[path] += 1
            if self._counts[path] > _MOST_CALLS:
                self.running.append(path)
                result = forward(*args, **kwargs)
                self.running.pop()
                return result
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
        """Return the first few tensors in a value, or none under vmap, where a tensor has no values of its own."""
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
