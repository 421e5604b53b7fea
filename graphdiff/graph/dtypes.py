"""The dtype of each result. A graph records those of inputs, weights and casts, and the rest follow from them."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from graphdiff.graph import ops
from graphdiff.graph.model import OP, PARAMETER, Graph, Node


class Dtype(NamedTuple):
    """A number type. Of two operands' types, the greater is the result's."""

    rank: int  # truth values, whole numbers, floats, complex numbers
    bits: int

    def bytes_of(self, count: int) -> int:
        return (count * self.bits + 7) // 8


_TRUTH, _INDEX, _FLOAT = Dtype(0, 8), Dtype(1, 64), Dtype(2, 32)
_COMPLEX_RANK = 3
_TAKING_REALS = frozenset(("view_as_real", "real", "imag", "abs", "angle"))
_MAKING_COMPLEX = frozenset(("view_as_complex", "complex", "polar"))
_NAME = re.compile(r"(?:(q?u?int|bits)|(b?float)|(complex))(\d{1,3})")


@lru_cache(maxsize=256)
def named(name: str | None) -> Dtype | None:
    if found := _NAME.match(name or ""):
        return Dtype(1 if found[1] else 2 if found[2] else _COMPLEX_RANK, int(found[4]))
    return _TRUTH if name == "bool" else None


def dtypes_of(graph: Graph) -> list[Dtype]:
    """Return each node's dtype. A new tensor, as from `zeros`, is taken to be of the model's usual float."""
    nodes = graph.nodes
    found = [named(node.attr("dtype")) for node in nodes]
    narrow = {dtype for dtype in set(found) if dtype and dtype.bits <= 8 and dtype != _TRUTH}
    quantised = {i for i, dtype in enumerate(found) if dtype in narrow and nodes[i].role == PARAMETER}  # read as floats
    floats = Counter(dtype for dtype in found if dtype and dtype.rank == _FLOAT.rank and dtype not in narrow)
    usual = max(floats, key=floats.__getitem__, default=_FLOAT)
    for index in graph.inputs_first():
        if not found[index] and (node := nodes[index]).role == OP:
            operands = [usual if source in quantised else found[source] or usual for source in node.inputs]
            found[index] = _result(node, nodes, operands or [usual], usual)
    return [dtype or usual for dtype in found]


def _result(node: Node, nodes: list[Node], operands: list[Dtype], usual: Dtype) -> Dtype:
    if node.op in ops.GIVE_TRUTH:
        return _TRUTH
    if node.op in ops.GIVE_INDICES:
        return _INDEX
    if node.op == ops.ITEM and node.inputs and node.attr("index") == "1" and nodes[node.inputs[0]].op in ops.RANKINGS:
        return _INDEX
    if node.op in _TAKING_REALS and operands[0].rank == _COMPLEX_RANK:
        return Dtype(_FLOAT.rank, operands[0].bits // 2)
    if node.op in _MAKING_COMPLEX and operands[0].rank == _FLOAT.rank:
        return Dtype(_COMPLEX_RANK, operands[0].bits * 2)
    if node.op in ops.REARRANGING or node.op in ops.NORMS:
        return operands[0]
    return max(operands) if node.op != ops.DIV or max(operands).rank >= usual.rank else usual
