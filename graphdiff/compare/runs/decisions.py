"""Read a decision, such as an argmax or a threshold, back through the ops before it that keep the order of values."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphdiff.graph import ops
from graphdiff.graph.model import Node
from graphdiff.graph.ranges import Range, number

_Inverse = Callable[[float], float]

# The rising functions, each with its inverse. Those of the second table rise only from zero on.
_RISING: dict[str | None, _Inverse] = {
    "sigmoid": lambda y: math.log(y / (1 - y)),
    "log_sigmoid": lambda y: -math.log(math.expm1(-y)),
    ops.TANH: math.atanh,
    "exp": math.log,
    ops.DETACH: lambda y: y,
}
_RISING_FROM_ZERO: dict[str | None, _Inverse] = {
    "log": math.exp,
    "log1p": math.expm1,
    ops.SQRT: lambda y: math.copysign(y * y, y),
    ops.SQUARE: math.sqrt,
}
_ALONG_AN_AXIS = (ops.SOFTMAX, "log_softmax")
_MIRRORED = {"argmax": "argmin", "argmin": "argmax", "gt": "lt", "lt": "gt", "ge": "le", "le": "ge"}
_PLACES_OF = {"max": "argmax", "min": "argmin", "sort": "argsort", "topk": "topk"}  # their second result
DECIDING = frozenset((*_MIRRORED, "argsort", ops.ITEM))


class Decision(NamedTuple):
    source: int  # the node whose values decide
    op: str
    settings: dict[str, str]
    threshold: float = 0.0  # in the units of the source

    def is_like(self, other: "Decision") -> bool:
        """Return True if both decide alike on the same values."""
        is_one_threshold = math.isclose(self.threshold, other.threshold, rel_tol=1e-6, abs_tol=1e-9)
        return (self.op, self.settings) == (other.op, other.settings) and is_one_threshold


def decision_at(nodes: Sequence[Node], ranges: Sequence[Range], index: int) -> Decision | None:
    """Return the decision that a node makes, on the earliest values that settle it, or None if it makes none."""
    node = nodes[index]
    op = node.op or ""
    if op == ops.ITEM and node.attr("index") == "1" and nodes[node.inputs[0]].op in _PLACES_OF:
        node = nodes[node.inputs[0]]
        op = _PLACES_OF[node.op or ""]
    elif op == ops.ITEM or op not in DECIDING:
        return None
    if len(node.inputs) != 1:
        return None
    settings = dict(node.attrs or {})
    found = Decision(node.inputs[0], op, settings, number(settings.pop("constant", "0")) or 0.0)
    while len(nodes[found.source].inputs) == 1 and (earlier := _before(found, nodes[found.source], ranges)):
        found = earlier
    return found


def _before(decision: Decision, step: Node, ranges: Sequence[Range]) -> Decision | None:
    """Return the same decision on the operand of a step, or None if the step may change the order."""
    earlier, is_threshold = decision._replace(source=step.inputs[0]), decision.op in ops.COMPARISONS
    if step.op in _ALONG_AN_AXIS:
        axis = decision.settings.get("dim")
        return earlier if axis and axis == step.attr("dim") else None
    if line := _line(step):
        slope, offset = line
        op = decision.op if slope > 0 else _MIRRORED.get(decision.op)
        threshold = (decision.threshold - offset) / slope if is_threshold else 0.0
        return earlier._replace(op=op, threshold=threshold) if op else None
    name = ops.SQUARE if (step.op, step.attr("exponent")) == (ops.POW, "2") else step.op
    inverse = _RISING.get(name) or (_RISING_FROM_ZERO.get(name) if ranges[earlier.source].low >= 0 else None)
    if not inverse:
        return None
    try:
        return earlier._replace(threshold=inverse(decision.threshold)) if is_threshold else earlier
    except (ValueError, ArithmeticError):  # the step never gives this threshold
        return None


def _line(step: Node) -> tuple[float, float] | None:
    """Return the slope and the offset of a step that only scales or shifts, or None."""
    if step.op == ops.NEG:
        return -1, 0
    constant = number(step.attr("constant"))
    if not constant or not math.isfinite(constant) or len(step.attrs or ()) > 1:
        return None
    lines = {ops.ADD: (1, constant), ops.SUB: (1, -constant), "rsub": (-1, constant)}
    return (lines | {ops.MUL: (constant, 0), ops.DIV: (1 / constant, 0)}).get(step.op or "")
