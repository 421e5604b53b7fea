"""One run of a model on drawn weights, with a look at what goes into and comes out of each module."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from graphdiff.graph.probe import Call, Run, Sketch
from graphdiff.record.torch import values
from graphdiff.record.torch.eager import eagerly
from graphdiff.record.torch.intercept import shadow_forwards
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.outputs import named_outputs
from graphdiff.record.torch.preserve import model_preserved, random_state, seeded, without_autocast
from graphdiff.record.torch.probe.chance import Chance
from graphdiff.record.torch.probe.weights import Drawing
from graphdiff.record.torch.probe.widening import Widening
from graphdiff.record.torch.run import Inputs
from graphdiff.record.torch.sketching import as_reals, sketch, sketch_of_sample, squashed

_unwatched = torch._C.DisableTorchFunction

_MOST_CALLS = 4  # of one module; a recurrent cell may have thousands
_MOST_TENSORS = 3
_GLIMPSE = 4  # positions on each other axis


class Glimpse(NamedTuple):
    """Enough of a tensor to tell which of its positions another run changed."""

    is_finite: bool
    lines: list[torch.Tensor]  # for each axis, a sum of a few values at each position


class Seen(NamedTuple):
    """One call of a module, by its first argument and its first result."""

    module: str
    taken: Glimpse
    given: Glimpse


@dataclass
class Trial:
    outputs: dict[str, torch.Tensor] = field(default_factory=dict)
    seen: list[Seen] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    sketches: dict[Sketch, int] = field(default_factory=dict)
    used_chance: bool = False

    @property
    def is_finite(self) -> bool:
        return all(bool(output.isfinite().all()) for output in self.outputs.values())

    def stored(self) -> Run:
        outputs = tuple((name, sketch(output)) for name, output in self.outputs.items())
        return Run(tuple(self.sketches), tuple(self.calls), outputs, all(map(_is_coarse, self.outputs.values())))


class Bench:
    def __init__(self, inventory: Inventory, held: set[int], mode: str) -> None:
        self.inventory, self.held, self.mode = inventory, held, mode
        self.running = [""]  # after a failure, the last is the module that failed

    def run(self, drawings: Mapping[int, Drawing], inputs: Inputs, salt: int = 0, sketches: bool = False) -> Trial:
        chance, trial, self.running = Chance(salt), Trial(), [""]
        widening = Widening(drawings, self.held, chance)
        with eagerly(), seeded(salt), model_preserved(self.inventory), without_autocast(), _default_float64(), widening:
            with contextlib.suppress(NotImplementedError):  # an exported module has no modes
                self.inventory.root.train(self.mode == "train")
            shadow_forwards(self.inventory, _Watcher(trial, widening, self.running, sketches).watched)
            with _unwatched():
                before = random_state()
            result = self.inventory.entry(*inputs[0], **inputs[1])
            with _unwatched():
                trial.used_chance = chance.was_asked or random_state() != before
                trial.outputs = {name: as_reals(widening.wide(output)) for name, output in named_outputs(result)}
        return trial


class _Watcher:
    def __init__(self, trial: Trial, widening: Widening, running: list[str], sketches: bool) -> None:
        self.trial, self.widening, self.running, self.sketches = trial, widening, running, sketches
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
                taken, inputs = _glimpse(arguments), self._sketched(arguments) if self.sketches else ()
            result = forward(*args, **kwargs)
            self.running.pop()
            with _unwatched():
                if outputs := self._tensors(result):
                    self.trial.seen.append(Seen(path, taken, _glimpse(outputs)))
                    self.trial.calls += [Call(path, inputs, self._sketched(outputs))] if self.sketches else []
            return result

        return watched

    def _tensors(self, value: Any) -> list[torch.Tensor]:
        """Under vmap a tensor has no values of its own."""
        found = values.tensors(value)[:_MOST_TENSORS]
        return [] if any(values.unwrapped(tensor) is not tensor for tensor in found) else self.widening.wide(found)

    def _sketched(self, tensors: list[torch.Tensor]) -> tuple[int, ...]:
        for tensor in tensors:
            known, version = self._known.get(id(tensor)), 0 if tensor.is_inference() else tensor._version
            if not known or known[0]() is not tensor or known[1] != version or tensor.is_inference():
                place = self.trial.sketches.setdefault(sketch_of_sample(tensor), len(self.trial.sketches))
                self._known[id(tensor)] = weakref.ref(tensor), version, place
        return tuple(self._known[id(tensor)][2] for tensor in tensors)


def _glimpse(tensors: list[torch.Tensor]) -> Glimpse:
    if not tensors or not (tensor := as_reals(tensors[0])).numel():
        return Glimpse(True, [])
    steps = [slice(None, None, -(-size // _GLIMPSE)) for size in tensor.shape]
    lines = (tensor[(*steps[:axis], slice(None), *steps[axis + 1 :])].movedim(axis, 0) for axis in range(tensor.dim()))
    return Glimpse(bool(tensor.sum().isfinite()), [line.reshape(len(line), -1).double().sum(1) for line in lines])


def _is_coarse(output: torch.Tensor) -> bool:
    flat = squashed(output.flatten()[:4096])
    if not output.is_floating_point() or not flat.any():
        return True
    return 4 * len((flat / flat.abs().max()).round(decimals=5).unique()) <= len(flat)


@contextlib.contextmanager
def _default_float64() -> Iterator[None]:
    earlier = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(earlier)
