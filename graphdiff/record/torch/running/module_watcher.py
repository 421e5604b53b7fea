"""Note what goes into and comes out of each module during a run."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import torch

from graphdiff.graph.probe import ModuleCall
from graphdiff.record.reach.coverage import Tracing, untraced
from graphdiff.record.torch import values
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.running.observation import (
    GIVEN,
    TAKEN,
    AxisSummary,
    Detail,
    GradientCall,
    KeptCall,
    Observation,
    ObservedCall,
)
from graphdiff.record.torch.running.sketching import as_reals, sketch_of_sample, with_rank
from graphdiff.record.torch.running.substitution import Substitution
from graphdiff.record.torch.tracing.intercept import Forward, Shadows

_unwatched = torch._C.DisableTorchFunction

_MOST_CALLS = 4  # of one module; a recurrent cell may have thousands
_MOST_TENSORS = 3
_SAMPLED = 4  # positions on each other axis
_MOST_DEFERRED = 8 << 20  # bytes of small tensors that are copied, since that is quicker than a summary
_MOST_FEATURES, _KEPT_FEATURES = 2047, 256  # whole copies took 1 GB for each call of a 7B decoder
_T = TypeVar("_T")


class ModuleWatcher:
    """Summarises what goes into and comes out of each module."""

    def __init__(self, inventory: Inventory) -> None:
        self._shadows = Shadows(inventory, self._watched)
        self._substitution: Substitution | None = None
        self._running, self._outside_outline = [""], set[str]()
        self.start(Detail.NONE)

    @contextlib.contextmanager
    def watching(self, substitution: Substitution, outside_outline: set[str]) -> Iterator[None]:
        """Watch the calls of one run. Afterwards none of its tensors is held here."""
        self._substitution, self._running, self._outside_outline = substitution, substitution.running, outside_outline
        self._shadows.install()
        try:
            yield
        finally:
            self._substitution, self._running = None, [""]
            self.start(Detail.NONE)

    def start(self, detail: Detail) -> Observation:
        """Begin a new call of the model, and return the observation that it will fill."""
        self._observed, self._running[:] = Observation(), [""]
        self._is_noting = bool(detail & ~Detail.EFFECTS)
        # A test of a flag is slow, and these are asked for each module.
        self._has_axes, self._has_sketches = Detail.AXES in detail, Detail.SKETCHES in detail
        self._has_tensors, self._has_gradients = Detail.TENSORS in detail, Detail.GRADIENTS in detail
        self._has_ranks = Detail.RANKS in detail
        self._skipped = self._outside_outline if Detail.OUTLINE in detail else set()
        self._counts: Counter[str] = Counter()
        self._known: dict[tuple[int, object], tuple[weakref.ref[torch.Tensor], int, Any]] = {}
        self._deferred = 0
        return self._observed

    def stop(self) -> None:
        self._is_noting = False

    def _watched(self, path: str, module: torch.nn.Module, forward: Forward) -> Forward:
        if not module._modules and str(getattr(forward, "__module__", "")).startswith("torch.nn.modules."):
            forward = partial(untraced, forward)  # torch's own layer calls none of the project's code

        def watched(*args: Any, **kwargs: Any) -> Any:
            self._running.append(path)
            if self._is_noting and path not in self._skipped and self._counts.get(path, 0) < _MOST_CALLS:
                result = self._noted(path, forward, args, kwargs)
            else:
                result = forward(*args, **kwargs)
            self._running.pop()
            return result

        return watched

    def _noted(self, path: str, forward: Forward, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a module, and note what the current detail asks for."""
        observed, kept, gradients = self._observed, KeptCall(path, {}), GradientCall(path, {})
        self._counts[path] += 1
        with Tracing(False), _unwatched():
            arguments = self._tensors(args[0] if len(args) == 1 and not kwargs else [args, kwargs])
            taken = self._axes(arguments if self._has_axes else [])
            inputs = self._sketched(arguments) if self._has_sketches else ()
            if self._has_tensors and arguments:
                kept.tensors[TAKEN] = self._once(_copy, arguments[0])
            if self._has_gradients:
                observed.gradients.append(gradients)
                if arguments and (first := arguments[0]).requires_grad and first.layout == torch.strided:
                    own = _keeping_gradient(first.view_as(first), gradients, TAKEN)  # other readers' gradients stay out
                    args = tuple(own if each is first else each for each in args)
                    kwargs = {name: own if each is first else each for name, each in kwargs.items()}
        result = forward(*args, **kwargs)
        with Tracing(False), _unwatched():
            if not (outputs := self._tensors(result)):
                return result
            if self._has_axes:
                observed.seen.append(ObservedCall(path, taken, self._axes(outputs)))
            if self._has_sketches:
                observed.calls.append(ModuleCall(path, inputs, self._sketched(outputs)))
            if self._has_tensors:
                kept.tensors[GIVEN] = self._once(_copy, outputs[0])
                observed.kept.append(kept)
            if self._has_gradients and outputs[0].requires_grad:
                _keeping_gradient(outputs[0], gradients, GIVEN)
        return result

    def _tensors(self, value: Any) -> list[torch.Tensor]:
        """Return the first few tensors in a value, or none under vmap, where a tensor has no values of its own."""
        assert self._substitution
        found = values.tensors(value)[:_MOST_TENSORS]
        if any(map(torch._C._functorch.is_functorch_wrapped_tensor, found)):
            return []
        return list(map(self._substitution.wide, found))

    def _once(self, make: Callable[[torch.Tensor], _T], tensor: torch.Tensor) -> _T:
        """Return what `make` gives for a tensor. One module's result is the next one's input, and is not read twice."""
        if tensor.is_inference():  # it has no version that would show a write
            return make(tensor)
        known = self._known.get((id(tensor), make))
        if not known or known[0]() is not tensor or known[1] != tensor._version:
            known = self._known[id(tensor), make] = weakref.ref(tensor), tensor._version, make(tensor)
        made: _T = known[2]
        return made

    def _sketched(self, tensors: list[torch.Tensor]) -> tuple[int, ...]:
        return tuple([self._once(self._place_of_sketch, tensor) for tensor in tensors])

    def _place_of_sketch(self, tensor: torch.Tensor) -> int:
        summary = sketch_of_sample(tensor)
        if self._has_ranks:
            summary = with_rank(summary, tensor.dim())
        return self._observed.sketches.setdefault(summary, len(self._observed.sketches))

    def _axes(self, tensors: list[torch.Tensor]) -> Callable[[], AxisSummary]:
        return self._once(self._deferred_axes, tensors[0]) if tensors else _no_axes

    def _deferred_axes(self, tensor: torch.Tensor) -> Callable[[], AxisSummary]:
        reals = as_reals(tensor)
        if self._deferred + reals.nbytes <= _MOST_DEFERRED:
            self._deferred += reals.nbytes
            return partial(_axis_summary, reals.clone())
        summary = _axis_summary(reals)
        return lambda: summary


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy, which only has to show where two runs part. Of a wide layer, some of the features do that."""
    reals = as_reals(tensor)
    if reals.dim() > 1 and reals.size(-1) > _MOST_FEATURES:
        reals = reals[..., :: reals.size(-1) // _KEPT_FEATURES | 1]  # an odd step meets every place in a head
    return reals.clone()


def _no_axes() -> AxisSummary:
    return AxisSummary(True, [])


def _keeping_gradient(tensor: torch.Tensor, call: GradientCall, key: str) -> torch.Tensor:
    def keep(gradient: torch.Tensor | None) -> None:
        if gradient is not None and not torch._C._functorch.is_functorch_wrapped_tensor(gradient):
            with Tracing(False), _unwatched():
                call.sketches[key] = sketch_of_sample(gradient)

    tensor.register_hook(keep)
    return tensor


def _axis_summary(tensor: torch.Tensor) -> AxisSummary:
    if not tensor.numel():
        return _no_axes()
    steps = [slice(None, None, -(-size // _SAMPLED)) for size in tensor.shape]
    lines = (tensor[(*steps[:axis], slice(None), *steps[axis + 1 :])].movedim(axis, 0) for axis in range(tensor.dim()))
    return AxisSummary(bool(tensor.sum().isfinite()), [line.reshape(len(line), -1).double().sum(1) for line in lines])
