"""Run a PyTorch model on drawn weights, once or in a session of several calls."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from graphdiff.graph.probe import Trace, digest
from graphdiff.record.backend import Conditions, Inputs, ModelError, Run
from graphdiff.record.reach.coverage import Tracing
from graphdiff.record.torch import values
from graphdiff.record.torch.calling import call_model, prepared, set_mode, writable_copy
from graphdiff.record.torch.frames import has_own_code
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.preserve import Contents, SavedModel, random_state, without_autocast
from graphdiff.record.torch.rng import DeterministicRng
from graphdiff.record.torch.running import noise
from graphdiff.record.torch.running.guards import GuardWatcher
from graphdiff.record.torch.running.held import HeldTensor
from graphdiff.record.torch.running.module_watcher import ModuleWatcher
from graphdiff.record.torch.running.observation import Detail, Observation
from graphdiff.record.torch.running.sketching import as_reals, exact_bytes, sketch
from graphdiff.record.torch.running.substitution import ModelTensors, Substitution
from graphdiff.record.torch.tracing.forward import Arguments
from graphdiff.record.torch.tracing.outputs import cached_outputs, named_outputs, plain_outputs
from graphdiff.record.weights import Weights

_FEW_CALLS = 64
Script = Callable[["Session"], Observation]  # makes the calls of a run itself, as decoding does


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
        self.compares_plain_outputs = True
        self.scenario_guards: GuardWatcher | None = None  # it sees every run while a scenario is recorded
        self.runs: dict[str, Run] = {}  # those of the probe, by their variation; the first has none
        self.outside_outline: set[str] = set()  # the modules that a run with `Detail.OUTLINE` does not note
        self.stateless: set[str] = set()  # the digests of inputs on which the model was seen to write nothing
        self.watcher = ModuleWatcher(inventory)
        self._has_own_code = True  # counting which code ran slows a library's code too, and tells nothing about that
        self._traced: set[Conditions] | None = None  # those in which the example's shapes take a path that was seen
        self._saved: SavedModel | None = None

    @contextlib.contextmanager
    def holding(self, ran_own_code: bool, has_one_path: bool) -> Iterator[None]:
        """Meanwhile only runs touch the model, so it is saved and searched once for all of them.

        `has_one_path` says that Python looked at no tensor's values when the example was recorded.
        """
        self._saved = SavedModel(self.inventory)
        self._has_own_code = ran_own_code or has_own_code([self.inventory.root, *self._saved.contents.items()])
        self._traced = set() if has_one_path else None
        try:
            yield
        finally:
            self._saved = None

    def run(
        self,
        weights: Weights,
        inputs: Inputs | Script,
        conditions: Conditions,
        detail: Detail = Detail.NONE,
        guards: GuardWatcher | None = None,
    ) -> Observation:
        """Return what the model's last call showed. Raise ModelError if one of its calls fails."""
        script = inputs if callable(inputs) else partial(self._repeated_calls, inputs, conditions, detail)
        with Tracing(False), prepared(self._saved or SavedModel(self.inventory), conditions.salt), without_autocast():
            session = Session(self, weights, conditions, guards, self._is_worth_tracing(inputs, conditions))
            with self.watcher.watching(session.substitution, self.outside_outline):
                return script(session)

    def trace(
        self,
        weights: Weights,
        inputs: Inputs,
        conditions: Conditions,
        detail: Detail = Detail.SKETCHES,
        guards: GuardWatcher | None = None,
    ) -> Trace:
        """Return the summary of a run, or an empty one that names the module which failed."""
        try:
            observed = self.run(weights, inputs, conditions, detail, guards)
        except ModelError as error:
            return Trace((), (), (), inputs=inputs_digest(inputs), failed_in=error.module)
        trace = observed.trace(inputs_digest(inputs))
        if Detail.EFFECTS in detail and not observed.keeps_state:
            self.stateless.add(trace.inputs)
        return trace

    def takes(self, weights: Weights, inputs: Inputs, conditions: Conditions) -> bool:
        """Return True if the model runs so, and gives finite outputs."""
        try:
            return self.run(weights, inputs, conditions).is_finite
        except ModelError:
            return False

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
        fresh = {}
        for name, given in values.named_inputs(self.example).items():
            value = inputs.get(name, given)
            if conditions.dtype and value.is_floating_point():
                value = value.to(getattr(torch, conditions.dtype))
            fresh[id(given)] = writable_copy(value, given.requires_grad)
        leaves, structure = tree_flatten(values.replaced(self.example, lambda given: fresh[id(given)]))
        args, kwargs = tree_unflatten([inputs.get(f"@{place}", leaf) for place, leaf in enumerate(leaves)], structure)
        return args, kwargs

    def _is_worth_tracing(self, inputs: Inputs | Script, conditions: Conditions) -> bool:
        """Return False if a run can reach none of the project's code that an earlier run has not."""
        if not self._has_own_code:
            return False
        if self._traced is None or callable(inputs) or not conditions.widens or conditions.calls > 1:
            return True
        given = values.named_inputs(self.example)
        if any(name not in given or values.shape_of(inputs[name]) != values.shape_of(given[name]) for name in inputs):
            return True
        is_new = conditions not in self._traced
        self._traced.add(conditions)
        return is_new

    def _repeated_calls(
        self, inputs: Inputs, conditions: Conditions, detail: Detail, session: "Session"
    ) -> Observation:
        arguments = self.arguments(inputs, conditions)
        if conditions.calls > 1:  # the first call has other inputs, which a stale cache would keep
            session.call(self.arguments(_rolled(inputs), conditions))
        for _ in range(conditions.calls - 2):
            session.call(arguments)
        return session.call(arguments, detail)


class Session:
    """Calls the model on one set of weights. What one call leaves in the model is there for the next."""

    def __init__(
        self,
        backend: TorchBackend,
        weights: Weights,
        conditions: Conditions,
        guards: GuardWatcher | None,
        is_traced: bool,
    ) -> None:
        self._backend, self._conditions, self._is_traced = backend, conditions, is_traced
        self.running = [""]  # the modules that are being called, the innermost last
        self.substitution = Substitution(
            {backend.ids[name]: draw for name, draw in weights.items()}, backend.tensors, conditions
        )
        self.new_rng: Callable[[int], DeterministicRng] = DeterministicRng
        self.substitution.watchers = [each for each in (guards, backend.scenario_guards) if each and conditions.widens]
        self.substitution.running = self.running
        self._watcher = backend.watcher
        with self.substituting():
            set_mode(backend.inventory, conditions.mode)

    def call(
        self, arguments: Arguments, detail: Detail = Detail.NONE, entry: Callable[..., Any] | None = None
    ) -> Observation:
        """Call the model, or `entry` in its place."""
        substitution, inventory, observed = self.substitution, self._backend.inventory, self._watcher.start(detail)
        substitution.rng = self.new_rng(self._conditions.salt)
        contents, before = (Contents(inventory), random_state()) if Detail.EFFECTS in detail else (None, None)
        versions = [(tensor, tensor._version) for _, tensor in values.input_tensors(arguments)]
        has_autograd = self._conditions.has_autograd
        observed.result = call_model(entry or inventory.entry, arguments, has_autograd, self.substituting())
        self._watcher.stop()  # a backward pass may call checkpointed modules again
        observed.outputs = {name: as_reals(substitution.wide(each)) for name, each in named_outputs(observed.result)}
        if self._backend.compares_plain_outputs:
            observed.plain_outputs = plain_outputs(observed.result)
            if cached := substitution.wide(cached_outputs(observed.result)):
                observed.plain_outputs.append(torch.cat([as_reals(each).double().flatten() for each in cached]))
        is_overwritten = any(tensor._version != version for tensor, version in versions)
        observed.keeps_state = is_overwritten or substitution.has_written_state()
        if contents:
            observed.keeps_state |= contents.has_changed()
            observed.is_random = substitution.rng.was_asked or random_state() != before
        return observed

    @contextlib.contextmanager
    def substituting(self) -> Iterator[None]:
        """Meanwhile the model's code runs, and every torch call gets the session's weights and dtypes."""
        conditions = self._conditions
        autocast = (
            torch.autocast("cpu", getattr(torch, conditions.autocast))
            if conditions.autocast
            else contextlib.nullcontext()
        )
        default = getattr(torch, conditions.dtype) if conditions.widens else torch.float32
        with (
            _default(default if conditions.dtype else torch.get_default_dtype()),
            autocast,
            self.substitution,
            Tracing(self._is_traced),
        ):
            try:
                yield
            except Exception as error:
                kind = type(error).__name__
                raise ModelError(kind, self.running[-1], f"{kind}: {error}".partition("\n")[0]) from error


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
