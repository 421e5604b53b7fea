"""A verified conversion's steps as formulas, to stand beside the edit that needs them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby

from graphdiff.compare.comparison import Comparison
from graphdiff.edits.edit import Edit
from graphdiff.edits.facts.idioms import WeightsMoved
from graphdiff.edits.moved_weights import told_locally
from graphdiff.edits.place import Place
from graphdiff.graph.names import common_module, parent
from graphdiff.weights import steps
from graphdiff.weights.move import Move, layer_of
from graphdiff.wording.counts import plural

_MOST_TENSORS, _MOST_OPERANDS, _MOST_RANGES = 6, 4, 6
_OPERATORS = {steps.Add: "+", steps.Multiply: "*", steps.MatMul: "@"}
_FUNCTIONS = {steps.Diagonal: "diag", steps.Length: "norm", steps.WeightNorm: "weight_norm"}


class ConversionSteps:
    def __init__(self, comparison: Comparison) -> None:
        self._moves, self._values = comparison.moves, comparison.port.conversion.values if comparison.port else {}

    def of_edit(self, edit: Edit) -> list[str]:
        """Return a heading and a formula for each tensor that the edit moved, or nothing."""
        move = self._told.get((edit.fact.move, edit.where[0])) if isinstance(edit.fact, WeightsMoved) else None
        return self._lines(move.new) if move else []

    def offered(self) -> list[str]:
        """Return the same for a conversion that is only offered, and so belongs to no edit."""
        changed = (name for name, step in self._values.items() if not isinstance(step, steps.Key | steps.Initial))
        return [] if self._moves else self._lines(changed)

    @cached_property
    def _told(self) -> dict[tuple[Move, Place], Move]:
        return {told_locally(move): move for move in self._moves}

    def _lines(self, tensors: Iterable[str]) -> list[str]:
        if not (names := [name for name in tensors if name in self._values]):
            return []
        shown = {name: self._values[name] for name in names[:_MOST_TENSORS]}
        sources = (key.name for step in shown.values() for key in steps.keys_in(step))
        home = common_module(parent(layer_of(name)) for name in (*shown, *sources))
        lines = [f"{name.removeprefix(f'{home}.')} = {formula(step, home)}" for name, step in shown.items()]
        more = [f"… and {plural(len(names) - len(shown), 'more tensor')}"] if len(names) > len(shown) else []
        return [f"How old weights convert{f', in {home}' if home else ''}", *lines, *more]


def formula(step: steps.Step, home: str = "") -> str:
    """Return a step much as it would be written with tensors. Names are relative to the module `home`.

    >>> q, k = steps.key("q", (4, 8)), steps.key("k", (4, 8))
    >>> formula(steps.take(steps.join([q, k], 0), 0, [0, 1, 4, 5, 2, 3, 6, 7]))
    'cat(q, k, dim=0).take(0:2, 4:6, 2:4, 6:8, dim=0)'
    >>> formula(steps.permute(steps.add(q, steps.fill(1)), (1, 0)))
    '(q + 1).permute(1, 0)'
    """
    operands = [
        f"({formula(own, home)})" if type(own) in _OPERATORS else formula(own, home)
        for own in step.operands[:_MOST_OPERANDS]
    ]
    match step:
        case steps.Key():
            return step.name.removeprefix(f"{home}.")
        case steps.Initial():
            return f"initial({step.name.removeprefix(f'{home}.')})"
        case steps.Fill():
            return f"{step.value:.6g}"
        case steps.Permute():
            return f"{operands[0]}.permute({', '.join(map(str, step.axes))})"
        case steps.Reshape() | steps.Broadcast():
            method = "reshape" if isinstance(step, steps.Reshape) else "expand"
            return f"{operands[0]}.{method}({', '.join(map(str, step.shape))})"
        case steps.Take():
            return f"{operands[0]}.take({_ranges_text(step.indices)}, dim={step.axis})"
        case steps.Join():
            return f"cat({', '.join(operands)}{', …' if len(step.operands) > len(operands) else ''}, dim={step.axis})"
        case steps.Power():
            return f"{operands[0]}.pow({step.exponent:g})"
    if operator := _OPERATORS.get(type(step)):
        return f" {operator} ".join(operands)
    return f"{_FUNCTIONS[type(step)]}({', '.join(operands)})"


def _ranges_text(indices: Sequence[int]) -> str:
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    texts = [f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs[:_MOST_RANGES]]
    return ", ".join(texts) + (", …" if len(runs) > _MOST_RANGES else "")
