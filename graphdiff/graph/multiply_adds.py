"""How many multiply-adds each kind of product takes, from the shapes of its operands and its result.

A formula gives None, or fails on a lookup, where the shapes are not those of its op.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from graphdiff.graph.model import Shape


class Shapes(NamedTuple):
    operands: Sequence[Shape]
    result: Shape | None  # None for a call with several results
    settings: Mapping[str, str]


Formula = Callable[[Shapes], int | None]


def _each_result(call: Shapes, terms: int) -> int | None:
    return None if call.result is None else math.prod(call.result) * terms


def product(call: Shapes) -> int | None:
    return _each_result(call, call.operands[0][-1])


def added_product(call: Shapes) -> int | None:
    """Count a product to which the first operand is added. ONNX adds the last one, or none, and may transpose."""
    if call.result and (len(call.operands) == 2 or call.settings.get("added operand") == "last"):
        return math.prod(call.operands[0]) * call.result[-1]
    return _each_result(call, call.operands[1][-1])


def summed_products(call: Shapes) -> int:
    return math.prod(call.operands[1]) * call.operands[2][-1]


def broadcast_dot(call: Shapes) -> int:
    return max(map(math.prod, call.operands))


def grouped_product(call: Shapes) -> int:
    """Count a product in which each row meets the matrix of one group."""
    return math.prod(call.operands[0]) * call.operands[1][-1]


def tensor_product(call: Shapes) -> int | None:
    """Count a tensordot. Each axis is in exactly two of the two operands and the result."""
    both = _each_result(call, math.prod(call.operands[0]) * math.prod(call.operands[1]))
    return None if both is None else math.isqrt(both)


def convolution(call: Shapes) -> int | None:
    return _each_result(call, math.prod(call.operands[1][1:]))


def transposed_convolution(call: Shapes) -> int:
    return math.prod(call.operands[0]) * math.prod(call.operands[1][1:])


def bilinear(call: Shapes) -> int | None:
    _, left, right = call.operands[2]
    return _each_result(call, left * right)


def attention(call: Shapes) -> int | None:
    """Count both products, masked pairs too, so that a fused attention costs as much as the written-out one."""
    query, key = call.operands[:2]
    has_cache = len(call.operands) > 4 or "past_key" in call.settings.get("operands", "")
    if call.result is None or has_cache:
        return None
    return math.prod(call.result[:-1]) * key[-2] * (query[-1] + call.result[-1])


def projected_attention(call: Shapes) -> int:
    """Count an attention with its four projections. Positions are on the first axis."""
    query, key, value = call.operands[:3]
    projections = query[-1] * (2 * math.prod(query) + math.prod(key) + math.prod(value))
    return projections + 2 * math.prod(query) * key[0]


def recurrence(call: Shapes) -> int | None:
    """Count each step's pass through every matrix."""
    if "hidden_size" in call.settings:  # ONNX stacks each of its two matrices by direction
        matrices = call.operands[1:3]
    else:  # PyTorch's states have three axes
        matrices = [shape for shape in call.operands[1:] if len(shape) == 2]
    return math.prod(call.operands[0][:-1]) * sum(map(math.prod, matrices)) if len(matrices) > 1 else None


def recurrent_cell(call: Shapes) -> int:
    matrices = [shape for shape in call.operands if len(shape) == 2][-2:]
    return math.prod(call.operands[0][:-1]) * sum(map(math.prod, matrices))


def einsum(call: Shapes) -> int | None:
    """Count the contractions from left to right. A step that sums over nothing is no matrix product."""
    equation = call.settings.get("equation") or call.settings["argument 0"]
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_axes(term, shape) for term, shape in zip(left.split(","), call.operands, strict=True)]
    kept = set(right) if arrow else {letter for letter in left if left.count(letter) == 1}
    total, held = 0, terms[0]
    for place, term in enumerate(terms[1:], 2):
        sizes = {axis: max(held.get(axis, 0), term.get(axis, 0)) for axis in held | term}
        needed = kept.union(*terms[place:], (axis for axis in sizes if axis.isdigit()))
        if (held.keys() & term.keys()) - needed:
            total += math.prod(size for axis, size in sizes.items() if axis in needed or axis in held.keys() & term)
        held = {axis: size for axis, size in sizes.items() if axis in needed}
    return total


def _axes(term: str, shape: Shape) -> dict[str, int]:
    """Return the size of each axis of a term. Those under an ellipsis are numbered from its end, as they broadcast."""
    before, _, after = term.partition("...")
    unnamed = map(str, reversed(range(len(shape) - len(before) - len(after))))
    return dict(zip([*before, *unnamed, *after], shape, strict=True))
