"""The values that each node can hold, whatever the weights and inputs are. They show which limits can never act."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from graphdiff.graph import ops
from graphdiff.graph.model import INPUT, Graph, Node

INF = math.inf


class Range(NamedTuple):
    low: float = -INF
    high: float = INF


ANY, ZERO, _UNIT, _NOT_NEGATIVE = Range(), Range(0, 0), Range(0, 1), Range(0, INF)

# A cosine similarity and a normalised vector are not here, since rounding takes them past 1.
_FIXED = {
    **dict.fromkeys(("sigmoid", "hardsigmoid", "softmax", "softmin", "rand", "one_hot", *ops.GIVE_TRUTH), _UNIT),
    **dict.fromkeys(("tanh", "sin", "cos", "erf", "sign", "softsign"), Range(-1, 1)),
    **dict.fromkeys(("softplus", "sqrt", "rsqrt", "var", "std", "cdist", "pairwise_distance"), _NOT_NEGATIVE),
    **dict.fromkeys(ops.VECTOR_NORMS, _NOT_NEGATIVE),
    **dict.fromkeys(("log_softmax", "log_sigmoid"), Range(-INF, 0)),
    "zeros": ZERO,
    "ones": Range(1, 1),
}
_OF_DTYPE = {"bool": _UNIT, "uint8": Range(0, 255)}
_WITHIN_THEIR_OPERAND = (ops.REARRANGING | ops.SPLITS | {ops.DETACH, ops.MEAN, "amax", "amin", "gather"}) - {ops.CAST}


def number(text: str | None) -> float | None:
    """Return a setting as a number, or None if it is none."""
    try:
        return float(text or "")
    except ValueError:
        return None


def bounds_of(node: Node) -> Range | None:
    """Return the numbers to which an op clips its only operand, or None if it is no such op."""
    if len(node.inputs) != 1:
        return None
    if node.op in (ops.RELU, ops.RELU6):
        return Range(0, 6 if node.op == ops.RELU6 else INF)
    if node.op == "hardtanh":
        low, high = number(node.attr("min_val") or "-1"), number(node.attr("max_val") or "1")
    elif node.op in ops.CLAMPS:
        low, high = number(node.attr("min") or "-inf"), number(node.attr("max") or "inf")
    else:
        return None
    return None if low is None or high is None else Range(low, high)


def hull(ranges: Iterable[Range]) -> Range:
    """Return the smallest range that holds all of these."""
    ends = [end for each in ranges for end in each]
    return Range(min(ends), max(ends)) if ends and not any(map(math.isnan, ends)) else ANY


def value_ranges(graph: Graph) -> list[Range]:
    """Return a range for each node that holds all its values but NaN. An op that is not known may give any."""
    found = [ANY] * len(graph.nodes)
    for index in graph.inputs_first():
        node = graph.nodes[index]
        if _subtracts_itself(node, graph.nodes):
            found[index] = ZERO
        elif not node.details.call:  # else it is another library's op, or reads bits as another type
            found[index] = hull([_range_of(node, [found[source] for source in node.inputs])])
    return found


def _subtracts_itself(node: Node, nodes: Sequence[Node]) -> bool:
    """Return True for `x - x.detach()`, which is zero and carries only a gradient."""
    if node.op != ops.SUB or len(node.inputs) != 2 or node.attrs:
        return False
    first, second = (nodes[each].inputs[0] if nodes[each].op == ops.DETACH else each for each in node.inputs)
    return first == second


def _range_of(node: Node, operands: list[Range]) -> Range:
    op, dtype = node.op or "", node.attr("dtype") or ""
    if node.role == INPUT:
        return _OF_DTYPE.get(dtype, ANY)
    if op in _FIXED:
        return _FIXED[op]
    if op == "full" and (value := number(node.attr("fill_value"))) is not None:
        return Range(value, value)
    if not operands:
        return ANY
    first = operands[0]
    if op == ops.CAST:
        return first if "float" in dtype or first == _UNIT else _OF_DTYPE.get(dtype, ANY)
    if op in ops.CONCATENATIONS or op == ops.COPY:
        return hull(operands)
    is_pool = op.startswith(("max_pool", "adaptive_avg_pool")) and node.shape is not None  # else it gives indices too
    if op in _WITHIN_THEIR_OPERAND or is_pool:
        return first
    if op in ("sum", "cumsum", ops.DROPOUT):  # they keep only the sign; dropout enlarges in training
        return _product(first, _NOT_NEGATIVE)
    if bounds := bounds_of(node):
        return Range(*(min(max(end, bounds.low), bounds.high) for end in first))
    if op == "exp":
        return Range(1 if first.low >= 0 else 0, 1 if first.high <= 0 else INF)
    if op == ops.NEG:
        return _negated(first)
    if op == "abs":
        return _magnitude(first)
    if op == ops.SQUARE or (op, node.attr("exponent")) == (ops.POW, "2") or (op == ops.MUL and _reads_twice(node)):
        return _product(_magnitude(first), _magnitude(first))
    return _arithmetic(node, operands)


def _arithmetic(node: Node, operands: list[Range]) -> Range:
    constant = number(node.attr("constant"))
    if constant is not None:
        operands = [*operands, Range(constant, constant)]
    has_other_settings = bool(set(node.attrs or ()) - {"constant"})
    if node.op not in _BINARY or len(operands) != 2 or has_other_settings:
        return ANY
    return _BINARY[node.op](*operands)


def _reads_twice(node: Node) -> bool:
    return len(node.inputs) == 2 and node.inputs[0] == node.inputs[1]


def _negated(a: Range) -> Range:
    return Range(-a.high, -a.low)


def _magnitude(a: Range) -> Range:
    return Range(max(a.low, -a.high, 0), max(a.high, -a.low))


def _sum(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]  # an infinite end is never reached
    return Range(min(corners), max(corners))


def _quotient(a: Range, b: Range) -> Range:
    if b.low <= 0 <= b.high:
        return ANY
    return hull(Range(x / b.low, x / b.high) for x in a)


_BINARY: dict[str | None, Callable[[Range, Range], Range]] = {
    ops.ADD: _sum,
    ops.SUB: lambda a, b: _sum(a, _negated(b)),
    "rsub": lambda a, b: _sum(b, _negated(a)),
    ops.MUL: _product,
    ops.DIV: _quotient,
    "rdiv": lambda a, b: _quotient(b, a),
    "maximum": lambda a, b: Range(*map(max, a, b)),
    "minimum": lambda a, b: Range(*map(min, a, b)),
}
