"""Draw a model's inputs. People write zeros for an example, and zeros or equal tokens hide most edits."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import torch

from graphdiff.graph import ops
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.model import PARAMETER, Node
from graphdiff.record.inputs import are_positions
from graphdiff.record.torch import values
from graphdiff.record.torch.running import noise
from graphdiff.record.torch.running.sketching import sketch
from graphdiff.record.torch.tracing.forward import Arguments
from graphdiff.record.torch.tracing.tape import Tape

_PASSING_ON = ops.REARRANGING | {"pad", "masked_fill"}  # as when labels are shifted, or some are ignored
_GUARDING = frozenset(("where", "clamp", "minimum", "maximum", "assign"))
_KEEPING_IDS = _PASSING_ON | _GUARDING | {"add", "sub", "mul", "mod", "remainder"}


class NoValuesError(Exception):
    """An input that cannot be drawn is on the meta device. The message is its name."""


class InputStyle(Enum):
    """How freely inputs are drawn. A later one is tried where the model cannot take an earlier one."""

    FREE = auto()
    POSITIVE = auto()
    GIVEN_IDS = auto()


class DrawnInput(NamedTuple):
    name: str
    given: torch.Tensor
    value: torch.Tensor
    choices: int  # for ids, how many there are
    can_vary: bool
    ignored_label: int | None = None  # for labels, the value that their loss leaves out
    uses: tuple[tuple[Node, int], ...] = ()  # the ops that read its values, each with the place of that operand

    def varied(self) -> torch.Tensor:
        """Return another value for every position, from the same range."""
        if not self.choices:
            is_positive = not self.value.is_complex() and bool((self.value > 0).all())
            return (noise.fractions if is_positive else noise.normal)("varied", self.value.shape).to(self.value.dtype)
        steps = (noise.fractions("varied", self.value.shape) * (self.choices - 1)).long() + 1
        return torch.where(self.value < 0, self.value, ((self.value + steps) % self.choices).to(self.value.dtype))


class DrawnInputs:
    """The inputs of the first run: floats and ids are drawn, and masks, lengths and positions keep their values."""

    def __init__(self, inputs: Arguments, tape: Tape, style: InputStyle) -> None:
        self._style, self._nodes = style, tape.nodes
        named = list(values.named_inputs(inputs).items())
        first = [place if (same := tape.nodes[place].details.same_as) is None else same for place in range(len(named))]
        self.places = {name: place for place, (name, _) in enumerate(named)}
        self._readers: dict[int, list[int]] = {}
        for index, node in enumerate(tape.nodes):
            for source in node.inputs:
                self._readers.setdefault(source, []).append(index)
        # One tensor that is given for two arguments, as ids are for labels, is drawn once.
        self.aliases = {named[place][0]: named[own][0] for place, own in enumerate(first) if own != place}
        self._is_alone, self._facts, self._seen = len(set(first)) == 1, list[str](), Counter[str]()
        self.inputs = [
            self._input(*named[own], [place for place in range(len(named)) if first[place] == own])
            for own in dict.fromkeys(first)
        ]

    def values(self, changed: Mapping[str, torch.Tensor] | None = None) -> dict[str, Any]:
        """Return every input by its name, with some of them changed."""
        own = {each.name: each.value for each in self.inputs} | dict(changed or {})
        return own | {alias: own[name] for alias, name in self.aliases.items()}

    def with_values(self, changed: Mapping[str, torch.Tensor]) -> "DrawnInputs":
        """Return inputs of the same kinds with these values, which may have other shapes."""
        other = copy.copy(self)
        other.inputs = [each._replace(value=changed[each.name]) for each in self.inputs]
        return other

    def data(self) -> list[DrawnInput]:
        """Return the inputs that hold samples: the drawn ones, and ids that a guard or an offset kept from being so."""
        found = (each if each.can_vary else self._as_guarded_ids(each) for each in self.inputs)
        return [each for each in found if each and each.value.dim()]

    def _as_guarded_ids(self, each: DrawnInput) -> DrawnInput | None:
        """Return the input as ids that vary up to its largest, or None if it reaches no table."""
        value = each.value
        if value.is_floating_point() or value.dtype == torch.bool or not value.numel():
            return None
        may_be_mask = int(value.max()) == 1
        if not self._is_alone and (may_be_mask or are_positions(value)):
            return None
        rows = self._choices(list(self._uses([self.places[each.name]], _KEEPING_IDS)))
        choices = int(value.max()) + 1 if value.any() else rows
        return each._replace(choices=choices, can_vary=True) if min(rows, choices) > 1 else None

    def facts(self) -> list[str]:
        """Return texts that are equal for two snapshots exactly if they were run on the same inputs."""
        return sorted(self._facts)

    def _input(self, name: str, given: torch.Tensor, nodes: list[int]) -> DrawnInput:
        form = f"{tuple(given.shape)} {given.is_floating_point()}"
        self._seen[form] += 1
        seed, uses = f"{form} {self._seen[form]}", list(self._uses(nodes))
        choices = 0 if given.is_floating_point() or given.is_complex() else self._choices(uses)
        drawn = self._ids(seed, given, choices, uses) if choices else self._floats(seed, given, uses)
        if drawn is None and given.is_meta:
            raise NoValuesError(name)
        value = given.detach().cpu() if drawn is None else drawn
        value = value.double() if value.is_floating_point() else value
        marks = [round(mark, 4) for mark in sketch(value).marks]
        self._facts.append(f"{seed} {marks} {name if self._seen[form] > 1 else ''}")
        can_vary = choices > 1 or (drawn is not None and not choices)
        ignored = (int(node.attr("ignore_index") or -100) for node, _ in uses if node.op in ops.CLASS_LOSSES)
        is_looked_up = any(node.op in ops.LOOK_UPS for node, _ in uses)
        ignored_label = None if is_looked_up or not choices else next(ignored, None)
        return DrawnInput(name, given, value, choices, can_vary, ignored_label, tuple(uses))

    def _uses(self, nodes: list[int], through: frozenset[str] = frozenset()) -> Iterator[tuple[Node, int]]:
        """Yield the ops that read an input's values, each with the place of that operand."""
        todo = dict.fromkeys(nodes)
        for source in nodes:
            for user in self._readers.get(source, ()):
                node = self._nodes[user]
                passes_on = node.op in (ops.CAT, *through) or (node.op in _PASSING_ON and node.inputs[0] == source)
                if not passes_on or node.attr("dtype") == "bool":
                    yield node, node.inputs.index(source)
                elif user not in todo:
                    todo[user] = None
                    nodes.append(user)

    def _choices(self, uses: list[tuple[Node, int]]) -> int:
        """Return the rows of the smallest table that these whole numbers index, or 0 if they are no ids."""
        sizes: list[int] = []
        for node, slot in uses:
            other = self._nodes[node.inputs[1 - slot]] if slot < 2 <= len(node.inputs) else None
            shape = other.shape if other else None
            is_indexed = node.op == ops.SLICE and slot == 1 and other is not None and other.role == PARAMETER
            if shape and (is_indexed or (node.op in ops.LOOK_UPS and slot == 0)):
                sizes.append(shape[0])
            elif shape and node.op in ops.CLASS_LOSSES and slot == 1:
                sizes.append(shape[len(shape) > 1])
            elif node.op == ops.ONE_HOT and node.shape:
                sizes.append(node.shape[-1])
        return min(sizes, default=0)

    def _ids(self, seed: str, given: torch.Tensor, choices: int, uses: list[tuple[Node, int]]) -> torch.Tensor | None:
        """Return drawn ids, or None if the given ones have to stay."""
        if (
            self._style is InputStyle.GIVEN_IDS
            or given.dtype == torch.bool
            or (not self._is_alone and are_positions(given))
        ):
            return None
        compared = {
            int(text)
            for node, _ in uses
            if (text := node.attr("constant") or "").isdecimal() and node.op in ops.COMPARISONS
        }
        drawn: torch.Tensor = noise.DRAWER.ids(seed, given.shape, choices, compared)
        return (
            drawn.to(given.dtype) if given.is_meta else torch.where(given.cpu() < 0, given.cpu(), drawn.to(given.dtype))
        )

    def _floats(self, seed: str, given: torch.Tensor, uses: list[tuple[Node, int]]) -> torch.Tensor | None:
        """Return drawn floats, or None if the given ones have to stay."""
        if given.is_complex():
            return torch.view_as_complex(noise.normal(seed, (*given.shape, 2)))
        if not given.is_floating_point() or given.layout != torch.strided or given.is_nested:
            return None
        if not given.is_meta and not self._is_alone and _is_mask(given, uses):
            return None
        is_positive = self._style is not InputStyle.FREE and not given.is_meta and bool((given >= 0).all())
        return noise.fractions(seed, given.shape) if is_positive else noise.normal(seed, given.shape)


def _is_mask(given: torch.Tensor, uses: list[tuple[Node, int]]) -> bool:
    """Return True if floats are a mask. All ones may be a lazy example, and count only if the code tests them."""
    if bool((given < MASKED_BELOW).any()):
        return True
    is_tested = any(node.op in ops.MASK_TESTS for node, _ in uses)
    return bool(((given == 0) | (given == 1)).all() and given.any()) and (is_tested or not bool(given.all()))
