"""What every scenario starts from: the model's backend, its drawn weights, and inputs of any size."""

import contextlib
import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from graphdiff.graph.costs import Costs, costs_of
from graphdiff.graph.model import SNAPSHOT, Graph
from graphdiff.graph.ops import REARRANGING
from graphdiff.graph.probe import Flow, Trace
from graphdiff.graph.scenarios import DEFAULT_SCENARIO_LIMIT, Omission, Unmade
from graphdiff.graph.visibility import FORWARD_PASS
from graphdiff.record.backend import Conditions, Inputs
from graphdiff.record.torch.running.backend import TorchBackend
from graphdiff.record.torch.running.drawn_inputs import DrawnInputs
from graphdiff.record.torch.running.guards import GuardWatcher
from graphdiff.record.torch.scenarios.layout import InputLayout
from graphdiff.record.torch.scenarios.repeats import Repeats
from graphdiff.record.torch.tracing.construction import RecipeFacts
from graphdiff.record.torch.tracing.tape import Tape
from graphdiff.record.weights import WeightDraw, Weights

# These are in FLOPs of equal time. Drawing a weight took about 100 in GPT-2 and 200 in ResNet-50, at 20 GFLOP/s.
_COST_OF_A_CALL, _COST_OF_A_WEIGHT = 2_000_000, 100
_COST_OF_A_VALUE = 100  # that a factored layer takes or gives, with the ops around it, in a Llama of 7B
_COST_OF_A_KEPT_VALUE = 2500  # so that within the default limit a backward pass keeps 16 GB at most
_SCALING = ("mul", "div")  # by a number, these keep a weight's factors
_HEAVY_SAMPLE = 10**11  # FLOPs; DiT-XL/2 takes over twice that on a latent of 32×32
_LONG_SEQUENCE = 512
_LONG_RUNS_IN_THE_LIMIT = 500  # by default a long run may take about half a second
_DENSE_ALLOWANCE = 3  # times as long; snapshots of format 3 hold whole runs up to that


class TooCostlyError(Exception):
    """A scenario would take more operations than the limit. The message is their number."""


class UnclearUseError(Exception):
    """A scenario seems to apply, and it is not clear how to call the model for it. The message is an argument."""


@dataclass(eq=False)
class Stage:
    backend: TorchBackend
    example: DrawnInputs
    varied: Inputs
    weights: Weights
    tables: set[str]  # the names of the weights in which ids are looked up
    first_conditions: Conditions
    guards: GuardWatcher
    flows: Sequence[Flow]
    tape: Tape
    recipe: RecipeFacts
    limit: int = 0
    shared: dict[str, Any] = field(default_factory=dict)  # runs that several scenarios read
    repeats_rows: bool = False  # other sizes repeat the inputs' rows, for a model that checks their sums or order
    only: frozenset[str] | None = None  # the trials to make, if not all are wanted
    factored: set[str] = field(default_factory=set)  # the names of the weights that were drawn as factors

    def __post_init__(self) -> None:
        # A copy with other weights keeps the names, so that it makes the same trials.
        drawn = {name for name, draw in self.weights.items() if isinstance(draw, WeightDraw) and draw.rank}
        self.factored = self.factored or drawn

    @cached_property
    def repeats(self) -> Repeats:
        return Repeats(self.backend.inventory, self.tape.nodes)

    @cached_property
    def conditions(self) -> Conditions:
        """Those of a run in eval mode with no backward pass."""
        return self.first_conditions._replace(mode="eval", has_autograd=self.tape.takes_derivatives)

    @cached_property
    def layout(self) -> InputLayout | None:
        """None if the model has no input that can be drawn in another size."""
        return InputLayout.of(self.example, self.flows)

    @cached_property
    def inputs(self) -> Inputs:
        """The example with two samples at most, and shortened if it is costly and the model takes that."""
        inputs = {name: value for name, value in self.varied.items() if isinstance(value, torch.Tensor)}
        if not (layout := self.layout) or self._dense_cost < 10 * len(self.tape.nodes) * _COST_OF_A_CALL:
            return inputs
        batch = min(layout.batch, 2)
        is_heavy = bool(self._costs and self._costs.total.flops > _HEAVY_SAMPLE * layout.batch)
        for smaller in (*layout.shortened(inputs, batch, is_heavy), layout.resized(inputs, batch, layout.lengths)):
            if 3 * self.cost_of(smaller) > self.limit or self.takes(smaller):  # no scenario makes fewer runs
                return smaller
        return inputs

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """Those of the model's `forward`, or of the method that is recorded."""
        return inspect.signature(self.backend.inventory.function).parameters

    def keywords(self, inputs: Inputs, conditions: Conditions) -> dict[str, Any]:
        """Return the model's arguments by name. Raise UnclearUseError if it takes some only by position."""
        args, kwargs = self.backend.arguments(inputs, conditions)
        named = [name for name, each in self.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        if len(args) > len(named):
            raise UnclearUseError("*args")
        return dict(zip(named, args, strict=False)) | kwargs

    def keyword_of(self, input_name: str) -> str:
        """Return the name of the argument that an input is given as, or "" if it lies inside one."""
        args, _ = self.backend.example
        tensors = [name for name, value in zip(self.parameters, args, strict=False) if isinstance(value, torch.Tensor)]
        if not input_name.startswith("#"):
            return input_name if input_name in self.backend.example[1] else ""
        return tensors[int(input_name[1:])] if int(input_name[1:]) < len(tensors) else ""

    def resized(self, inputs: Inputs, batch: int, lengths: Sequence[int]) -> dict[str, torch.Tensor]:
        """Return the inputs with another batch size and other lengths."""
        assert self.layout
        resized = self.layout.resized(inputs, batch, lengths)
        if self.repeats_rows:
            resized |= {name: _repeated(inputs[name], resized[name].shape) for name in self.layout.drawn}
        return resized

    def takes(self, inputs: Inputs) -> bool:
        """Return True if the model runs on these inputs."""
        return self.backend.takes(self.weights, inputs, self.conditions)

    def cost_of(self, inputs: Inputs) -> int:
        """Return an estimate of one run's operations. It is computed, not timed, so it is the same on every machine."""
        cost = self._full_cost(inputs)
        return int(cost * self.repeats.share) if self.skips_repeats(inputs) else cost

    def skips_repeats(self, inputs: Inputs) -> bool:
        """Return True for a long sequence that is costly."""
        if not self.layout or len(self.layout.lengths) != 1:
            return False
        [length] = self.layout.sizes_in(inputs)[1]
        most = max(self.limit, DEFAULT_SCENARIO_LIMIT) / _LONG_RUNS_IN_THE_LIMIT
        most *= 1 if self.factored else _DENSE_ALLOWANCE
        return length > _LONG_SEQUENCE and length != self.layout.lengths[0] and self._full_cost(inputs) > most

    def sparing(self, inputs: Inputs) -> contextlib.AbstractContextManager[None]:
        """Return the context for a trial's runs on these inputs, in which they cost what `cost_of` says."""
        return self.repeats.skipped() if self.skips_repeats(inputs) else contextlib.nullcontext()

    def _full_cost(self, inputs: Inputs) -> int:
        return int(self._fixed_cost + self._flops * self._share(inputs))

    def _share(self, inputs: Inputs) -> float:
        """Return the size of these inputs, as a share of the example's."""
        given = self.example.values()
        return max((inputs[name].numel() / max(given[name].numel(), 1) for name in given if name in inputs), default=1)

    def afford_backward_pass(self, factor: float) -> None:
        """Raise TooCostlyError unless a step of training fits. It keeps all results, and any weight that was built."""
        nodes, built, results = self.tape.nodes, 0, 0
        weights = {each.node for each in self.backend.held}
        for index, node in enumerate(nodes):
            count = node.elements if node.op and node.op not in REARRANGING else 0
            if node.inputs and weights.issuperset(node.inputs):
                weights.add(index)
                built += 0 if node.op in _SCALING and len(node.inputs) == 1 else count
            else:
                results += count
        kept = built + results * self._share(self.inputs)
        self._pay(max(factor * self.cost_of(self.inputs), kept * _COST_OF_A_KEPT_VALUE))

    def afford(self, runs: Iterable[Inputs], factor: float = 1) -> None:
        """Raise TooCostlyError unless these runs fit the limit."""
        self._pay(factor * sum(map(self.cost_of, runs)))

    def _pay(self, cost: float) -> None:
        if cost > self.limit:
            raise TooCostlyError(f"{math.ceil(cost / 10**9)}G")

    def chosen(self, runs: Mapping[str, Sequence[Inputs]], needed: int) -> tuple[list[str], tuple[Unmade, ...]]:
        """Return the trials whose runs fit the limit, and the others. Raise unless the first `needed` of them do."""
        costs = {trial: sum(map(self.cost_of, inputs)) for trial, inputs in runs.items()}
        enough = f"{math.ceil(sum(costs.values()) / 10**9)}G"
        if sum(list(costs.values())[:needed]) > self.limit:
            raise TooCostlyError(enough)
        taken, left_out, spent = [], [], 0
        for trial, cost in costs.items():
            if spent + cost > self.limit:
                left_out.append(Unmade(trial, Omission.TOO_COSTLY, enough))
            else:
                taken.append(trial)
                spent += cost
        return taken, tuple(left_out)

    def wants(self, trial: str) -> bool:
        return self.only is None or trial in self.only

    def stored(self, trace: Trace) -> Trace:
        """Return a trace in the short form that scenarios store."""
        return trace.shortened(Trace((), (), ()))

    @cached_property
    def _costs(self) -> Costs | None:
        return costs_of(Graph(self.tape.nodes, SNAPSHOT, FORWARD_PASS, ordered=True))

    @cached_property
    def _dense_cost(self) -> int:
        """That of the example without factors, which make products cheap and leave the activations as large."""
        weights = sum(math.prod(draw.shape) for name, draw in self.weights.items() if name not in self.tables)
        flops = self._costs.total.flops if self._costs else 0
        return len(self.tape.nodes) * _COST_OF_A_CALL + weights * _COST_OF_A_WEIGHT + flops

    @cached_property
    def _flops(self) -> int:
        nodes = self.tape.nodes
        if not (costs := self._costs):
            return 0
        total, factored = 0, {each.node for each in self.backend.held if each.name in self.factored}
        for index, (node, cost) in enumerate(zip(nodes, costs.by_node, strict=True)):
            if factored.isdisjoint(node.inputs):
                total += cost.flops
            elif node.op in REARRANGING or (node.op in _SCALING and len(node.inputs) == 1):
                factored.add(index)
            else:
                taken = sum(nodes[source].elements for source in node.inputs if source not in factored)
                total += _COST_OF_A_VALUE * (taken + node.elements)
        return total

    @cached_property
    def _fixed_cost(self) -> int:
        undrawn = self.tables | self.factored
        weights = sum(math.prod(draw.shape) for name, draw in self.weights.items() if name not in undrawn)
        return len(self.tape.nodes) * _COST_OF_A_CALL + weights * _COST_OF_A_WEIGHT


def _repeated(value: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Return a tensor of this shape, in which each row of the given one occurs as often as it takes, in order."""
    for axis, size in enumerate(shape):
        value = value.index_select(axis, torch.arange(size) * value.size(axis) // size)
    return value
