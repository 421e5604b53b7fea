"""Run a PyTorch model on drawn weights, once or in a session of several calls."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from graphdiff.graph.probe import Trace, digest
from graphdiff.record.backend import Conditions, Inputs, Run
from graphdiff.record.torch import noise, values
from graphdiff.record.torch.eager import eagerly
from graphdiff.record.torch.guards import GuardWatcher
from graphdiff.record.torch.held import HeldTensor
from graphdiff.record.torch.intercept import shadow_forwards
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.module_watcher import ModuleWatcher
from graphdiff.record.torch.observation import Detail, Observation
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
from graphdiff.record.torch.sketching import as_reals, exact_bytes, sketch
from graphdiff.record.torch.substitution import ModelTensors, Substitution
from graphdiff.record.torch.tracing import Arguments
from graphdiff.record.weights import Weights

_FEW_CALLS = 64


class TorchBackend:
    """Runs one model on any weights and inputs, and leaves the model as it was."""

    def __init__(self, inventory: Inventory, held: Sequence[HeldTensor], example: Arguments, written: set[int]) -> None:
        self.inventory, self.held, self.example = inventory, held, example
        self.ids = {each.name: id(each.tensor) for each in held}
        floats = (*(each.tensor for each in held if each.is_parameter), *values.named_inputs(example).values())
        registered = {id(state.tensor) for state in inventory.state.values()}
        self.tensors = ModelTensors(
            registered | set(self.ids.values()),
            registered,
            written | {id(each.tensor) for each in held if not each.is_parameter},
            next((tensor.dtype for tensor in floats if tensor.is_floating_point()), torch.get_default_dtype()),
            noise.SharedDraws(),
        )
        self.running = [""]  # after a failure, the last is the module that failed
        self.compares_plain_outputs = True
        self.runs: dict[str, Run] = {}  # those of the probe, by their variation; the first has none
        self.guards: GuardWatcher | None = None  # watches the runs while it is set
        self.outside_outline: set[str] = set()  # the modules that a run with `Detail.OUTLINE` does not note

    def run(self, weights: Weights, inputs: Inputs, conditions: Conditions) -> Trace:
        return self.observe(weights, inputs, conditions, Detail.SKETCHES).trace(inputs_digest(inputs))

    def observe(
        self, weights: Weights, inputs: Inputs, conditions: Conditions, detail: Detail = Detail.NONE
    ) -> Observation:
        """Run the model, and return its outputs as tensors."""
        arguments = self.arguments(inputs, conditions)
        with self.session(weights, conditions) as session:
            for call in range(conditions.calls - 1):  # the first has other inputs, which a stale cache would keep
                session.call(arguments if call else self.arguments(_rolled(inputs), conditions))
            return session.call(arguments, detail)

    def choose_outline(self, first: Observation) -> None:
        """If the first run was long, leave torch's own layers out of outlines. They would fill most of a snapshot."""
        if len(first.calls) > _FEW_CALLS:
            self.outside_outline = {
                path
                for path, module in self.inventory.modules.values()
                if path and not module._modules and type(module).__module__.startswith("torch.")
            }

    def arguments(self, inputs: Inputs, conditions: Conditions) -> Arguments:
        """Return the example with copies of these inputs in it, since the model may change them in place."""
        dtype, fresh = getattr(torch, conditions.dtype), {}
        for name, given in values.named_inputs(self.example).items():
            value = inputs.get(name, given)
            copy = value.to(dtype if value.is_floating_point() else value.dtype, copy=True)
            fresh[id(given)] = copy.detach().requires_grad_(given.requires_grad).clone()
        leaves, structure = tree_flatten(values.replaced(self.example, lambda given: fresh[id(given)]))
        args, kwargs = tree_unflatten([inputs.get(f"@{place}", leaf) for place, leaf in enumerate(leaves)], structure)
        return args, kwargs

    @contextlib.contextmanager
    def session(self, weights: Weights, conditions: Conditions) -> Iterator["Session"]:
        """Prepare the model for several calls, and afterwards leave it as it was."""
        with eagerly(), seeded(conditions.salt), model_preserved(self.inventory), without_autocast():
            yield Session(self, weights, conditions)


class Session:
    """Calls the model on one set of weights. What one call leaves in the model is there for the next."""

    def __init__(self, backend: TorchBackend, weights: Weights, conditions: Conditions) -> None:
        self._backend, self._conditions, guards = backend, conditions, backend.guards
        self.substitution = Substitution(
            {backend.ids[name]: draw for name, draw in weights.items()}, backend.tensors, conditions
        )
        self.new_rng: Callable[[int], DeterministicRng] = DeterministicRng
        if guards:
            self.substitution.before_guard = lambda *call: guards.before(backend.running[-1], *call)
        self._watcher = ModuleWatcher(self.substitution, backend.running, backend.outside_outline)
        with self.substituting(), contextlib.suppress(NotImplementedError):  # an exported module has no modes
            backend.inventory.root.train(conditions.mode == "train")
        shadow_forwards(backend.inventory, self._watcher.watched)

    def call(
        self, arguments: Arguments, detail: Detail = Detail.NONE, entry: Callable[..., Any] | None = None
    ) -> Observation:
        """Call the model, or `entry` in its place."""
        substitution, inventory, observed = self.substitution, self._backend.inventory, self._watcher.start(detail)
        substitution.rng, before = self.new_rng(self._conditions.salt), random_state()
        contents = contents_of(inventory) if Detail.AXES | Detail.SKETCHES in detail else []
        versions = [(tensor, tensor._version) for _, tensor in values.input_tensors(arguments)]
        with torch.set_grad_enabled(self._conditions.has_autograd), self.substituting():
            observed.result = (entry or inventory.entry)(*arguments[0], **arguments[1])
        self._watcher.detail = Detail.NONE  # a backward pass may call checkpointed modules again
        observed.is_random = substitution.rng.was_asked or random_state() != before
        observed.outputs = {name: as_reals(substitution.wide(each)) for name, each in named_outputs(observed.result)}
        observed.plain_outputs = plain_outputs(observed.result) if self._backend.compares_plain_outputs else []
        is_overwritten = any(tensor._version != version for tensor, version in versions)
        observed.keeps_state = is_overwritten or substitution.has_written_state() or bool(changed(contents))
        return observed

    @contextlib.contextmanager
    def substituting(self) -> Iterator[None]:
        """Meanwhile, give every torch call the session's weights and dtypes."""
        conditions = self._conditions
        autocast = (
            torch.autocast("cpu", getattr(torch, conditions.autocast))
            if conditions.autocast
            else contextlib.nullcontext()
        )
        with (
            _default(getattr(torch, conditions.dtype) if conditions.widens else torch.float32),
            autocast,
            self.substitution,
        ):
            yield


def _rolled(inputs: Inputs) -> Inputs:
    """Return the inputs with their values in other places, which keeps them valid. Masks stay as they are."""

    def is_data(value: Any) -> bool:
        is_plain = isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested
        return is_plain and len(as_reals(value).unique()) > 2

    return {name: value.roll(1) if is_data(value) else value for name, value in inputs.items()}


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


@contextlib.contextmanager
def _default(dtype: torch.dtype) -> Iterator[None]:
    earlier = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(earlier)
