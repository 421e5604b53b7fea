"""Find the code that runs where its limits are not watched: in Python, on a tensor's values.

    peak = min(y.max().item(), 1e6)

Runs that agree show that the arithmetic is as it was, and say nothing about a limit that they never met.
"""

import ast
from collections.abc import Sequence

from graphdiff.graph.pieces import Piece, Role, is_assigned_name

_LEAVING_TORCH = frozenset(("item", "tolist"))  # what goes on from `numpy` is a part of the graph
_LIMITS = frozenset(("min", "max", "round"))
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def unwatched_limits(pieces: Sequence[Piece]) -> list[Piece]:
    """Return the statements that limit, round or compare numbers which were taken out of a tensor."""
    numbers: set[str] = set()  # the locals that hold such
    found = []
    for piece in pieces:
        nodes = list(piece.nodes())
        if not any(_leaves_torch(node) or _is_read(node, numbers) for node in nodes):
            continue
        numbers.update(node.id for node in nodes if is_assigned_name(node))
        if piece.role is Role.STATEMENT and any(_limits(node, numbers) for node in nodes):
            found.append(piece)
    return found


def _leaves_torch(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _LEAVING_TORCH


def _is_read(node: ast.AST, names: set[str]) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names


def _limits(node: ast.AST, numbers: set[str]) -> bool:
    """Return True for a built-in limit on such a number. A compared local may be a tensor, which is watched."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in _LIMITS:
        return any(_leaves_torch(part) or _is_read(part, numbers) for part in ast.walk(node))
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], _ORDERINGS):
        return any(map(_leaves_torch, [node.left, *node.comparators]))
    return False
