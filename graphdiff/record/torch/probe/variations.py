"""Make the further runs, which reach what the first one leaves untouched: lazy masks, large values, kept state."""

from collections.abc import Iterator
from typing import Any

import torch
from msgspec.structs import replace
from torch.utils._pytree import tree_leaves

from graphdiff.graph.model import INPUT, PARAMETER, Node
from graphdiff.graph.ops import LOOK_UPS, SLICE
from graphdiff.graph.probe import Trace, Variation, digest
from graphdiff.record.backend import Conditions, Inputs, Run
from graphdiff.record.torch.probe import surrogates
from graphdiff.record.torch.probe.index_patterns import other_indices
from graphdiff.record.torch.running import noise
from graphdiff.record.torch.running.backend import TorchBackend
from graphdiff.record.torch.running.drawn_inputs import DrawnInput, DrawnInputs
from graphdiff.record.torch.running.guards import GuardWatcher
from graphdiff.record.torch.running.held import HeldTensor
from graphdiff.record.torch.running.observation import Detail
from graphdiff.record.torch.tracing.tape import Tape
from graphdiff.record.torch.values import named_inputs
from graphdiff.record.weights import Draws

_LARGE = 32  # past ReLU6 and common clamps, while attention scores stay above the values that mask them
_RANGES = (1000, 30, 8, 4, 2)  # of whole numbers; the first that the model takes is used
_LAST = torch.tensor([-1], device="cpu")
_ZEROED = 0.1  # the share of exact zeros among large inputs


class Variations:
    def __init__(
        self, backend: TorchBackend, example: DrawnInputs, weights: Draws, conditions: Conditions, tape: Tape
    ) -> None:
        self._backend, self._example, self._conditions = backend, example, conditions._replace(has_autograd=False)
        if tape.takes_derivatives:
            self._conditions = conditions
        self.varied, self._indices = example.values(), other_indices(example, tape)
        for name, choices in self._alternatives():
            accepted = (
                value for value in choices if backend.takes(weights, self.varied | {name: value}, self._conditions)
            )
            if (value := next(accepted, None)) is not None:
                self.varied[name] = value

    def traces(
        self,
        weights: Draws,
        large_weights: Draws,
        keeps_state: bool,
        is_small: bool,
        guards: GuardWatcher | None = None,
        on_example: bool = True,
    ) -> Iterator[tuple[str, Trace]]:
        """Yield each further run that applies. An example of zeros is worth a run only in a small model."""
        first, conditions = self._example.values(), self._conditions
        runs = {Variation.LARGE: (large_weights, self._large(), conditions)}
        if any(value is not first.get(name) for name, value in self.varied.items()):
            runs[Variation.VARIED] = weights, self.varied, conditions
        is_telling = is_small or not all(is_lazy(each.given) for each in self._example.inputs)
        if on_example and is_telling and (given := self._given()):
            runs[Variation.GIVEN] = weights, given, conditions
            if small := surrogates.for_drawn_inputs(self._example):
                own = {each.name: given[each.name] for each in self._example.inputs}
                runs[Variation.RANGE] = weights, self._example.values(own | small), conditions
        if self._indices:
            runs[Variation.INDICES] = weights, self._example.values(self._indices), conditions
        if keeps_state:
            runs[Variation.AGAIN] = weights, first, conditions._replace(calls=3)
        for variation, run in runs.items():
            self._backend.runs.setdefault(variation.value, Run(*run))
            if guards:
                guards.run = variation.value
            trace = self._backend.trace(*run, Detail.SKETCHES | Detail.OUTLINE, guards)
            # Which weights are tables depends on the code, so the two versions may have enlarged other ones.
            enlarged = sorted(draw.shape for name, draw in run[0].items() if draw.spread != weights[name].spread)
            yield (
                variation.value,
                replace(trace, inputs=digest(f"{trace.inputs} {enlarged}") if enlarged else trace.inputs),
            )

    def fixed_inputs(self) -> tuple[int, ...]:
        """Return the places of the inputs that have the example's values in every run."""
        fixed = {
            each.name for each in self._example.inputs if not each.can_vary and self.varied[each.name] is each.value
        }
        return tuple(place for place, name in enumerate(named_inputs(self._backend.example)) if name in fixed)

    def _alternatives(self) -> Iterator[tuple[str, Iterator[Any]]]:
        """Yield each input that the first run left lazy, with other values for it, the most telling first."""
        own = {each.name: each for each in self._example.inputs}
        for each in own.values():
            if not each.can_vary:
                yield each.name, _other_values(each, [other.value for other in own.values() if other is not each])
            elif each.ignored_label is not None and each.value.numel() > 2:
                yield (
                    each.name,
                    iter([each.value.flatten().index_fill(0, _LAST, each.ignored_label).view_as(each.value)]),
                )
        for alias, name in self._example.aliases.items():
            if own[name].can_vary:
                yield alias, iter([own[name].varied()])
        for place, value in enumerate(tree_leaves(self._backend.example)):
            if type(value) is int and value == 0:  # such as a position to start from
                yield f"@{place}", iter([3, 1])
            elif type(value) is float and value in (0, 1):  # such as a time or a temperature
                yield f"@{place}", iter([0.7])

    def _large(self) -> Inputs:
        floats = {each.name for each in self._example.inputs if each.can_vary and not each.choices}
        floats |= {alias for alias, name in self._example.aliases.items() if name in floats}
        return {name: _enlarged(value) if name in floats else value for name, value in self.varied.items()}

    def _given(self) -> Inputs | None:
        """Return the example's own values, or None if it has none, or only such as the first run drew anyway."""
        inputs = self._example.inputs
        if any(each.given.is_meta for each in inputs) or all(_is_standard_normal(each.given) for each in inputs):
            return None
        return self._example.values({each.name: each.given.detach().cpu() for each in inputs})


def table_names(held: list[HeldTensor], tape: Tape) -> set[str]:
    """Return the names of the tensors in which ids are looked up."""
    tables = {node.inputs[1] for node in tape.nodes if node.op in LOOK_UPS and len(node.inputs) > 1}
    indexed = (node.inputs[0] for node in tape.nodes if node.op == SLICE and _is_indexed_by_input(node, tape))
    tables.update(source for source in indexed if tape.nodes[source].role == PARAMETER)
    return {each.name for each in held if each.node in tables}


def _is_indexed_by_input(node: Node, tape: Tape) -> bool:
    return len(node.inputs) == 2 and tape.nodes[node.inputs[1]].role == INPUT


def enlarged_weights(weights: Draws, held: list[HeldTensor], tape: Tape) -> Draws:
    """Return the weights with far larger tables, which are a text model's input, and with scales of either sign."""
    tables, changed = table_names(held, tape), dict(weights)
    for each in (each for each in held if each.name in weights):
        draw = weights[each.name]
        if each.name in tables:
            changed[each.name] = draw._replace(spread=draw.spread * _LARGE)
        elif each.is_parameter and draw.centre:
            changed[each.name] = draw._replace(has_either_sign=True)
    return changed


def is_lazy(given: torch.Tensor) -> bool:
    """Return True if an input of the example holds only one value."""
    is_plain = not given.is_meta and not given.is_nested and given.layout == torch.strided
    return is_plain and bool((given == given.flatten()[:1]).all())


def _other_values(each: DrawnInput, others: list[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Yield values in the place of a lazy input. They depend on the example alone, so both versions get the same."""
    given = each.value
    if given.layout != torch.strided or given.is_nested or not given.numel():
        return
    if given.dim() > 1 and given.size(-1) == given.size(-2) > 1 and _is_symmetric(given) and not is_lazy(given):
        is_hidden = given != given.flatten()[0]
        flipped = is_hidden & (noise.fractions("links", given.shape) < 0.4)  # as links that go one way
        yield torch.where(flipped, given.flatten()[0], given)
    if not is_lazy(given):
        return
    value = given.flatten()[0].item()
    if given.dim() > 1 and given.size(-1) > 1 and (given.dtype == torch.bool or value == 1):
        padded = _padded(given, int(not value))
        yield padded
        yield torch.cat([given[:-1], padded[-1:]])  # for a model that takes its length from the longest sample
    elif given.dim() == 1 and value > 1 and any(value in other.shape[1:] for other in others):  # lengths
        yield (given - (torch.arange(len(given)) + (len(given) == 1)) * max(value // 3, 1)).clamp(min=1).to(given.dtype)
    elif given.dtype == torch.bool or _may_be_mask(given, others):
        yield (noise.fractions(str(given.shape), given.shape) < 0.5).to(given.dtype)
    elif not given.is_floating_point():
        tops = (torch.iinfo(given.dtype).max, *_RANGES) if given.dtype.itemsize <= 2 else _RANGES
        fitting = (top for top in tops if top <= torch.iinfo(given.dtype).max)
        yield from ((noise.fractions(str(given.shape), given.shape) * top).to(given.dtype) for top in fitting)


def _may_be_mask(given: torch.Tensor, others: list[torch.Tensor]) -> bool:
    """Return True for whole numbers with one entry for each row of another input. One zero per sample is a step."""
    is_beside = any(other.dim() > given.dim() and other.shape[: given.dim()] == given.shape for other in others)
    lazy_values = (0, 1) if given.dim() > 1 else (1,)
    return is_beside and not given.is_floating_point() and given.numel() > 1 and given.flatten()[0] in lazy_values


def _padded(mask: torch.Tensor, padding: int) -> torch.Tensor:
    """Return a mask in which the samples end in padding, as every way of writing a mask allows."""
    padded = mask.clone()
    if mask.dim() == 2 and len(mask) < mask.size(-1) > 5:  # then no sample has the full length
        padded[:, -1] = padding
    padded[-1, ..., -max(mask.size(-1) // 3, 1) :] = padding
    return padded


def _is_symmetric(matrix: torch.Tensor) -> bool:
    return torch.equal(matrix, matrix.mT) and len(matrix.unique()) == 2


def _enlarged(values: torch.Tensor) -> torch.Tensor:
    is_positive = not values.is_complex() and bool((values > 0).all())
    return values * _LARGE * (1 if is_positive else noise.fractions("zeros", values.shape) >= _ZEROED)


def _is_standard_normal(given: torch.Tensor) -> bool:
    if not given.is_floating_point() or given.layout != torch.strided or given.is_nested or not given.numel():
        return False
    return bool(given.all() and given.min() < 0 < given.max() and 0.5 < given.abs().max() < 7)
