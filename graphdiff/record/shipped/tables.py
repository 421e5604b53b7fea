"""Find the rows of a table that changed, since an example reads only a few, and whether two models share weights."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphdiff.graph import tolerances
from graphdiff.record.shipped.activations import Array, Arrays

_MARKS = 16
_STANDS_OUT = 10  # rounding moves every row about as far as the others


class ChangedTable(NamedTuple):
    name: str
    size: int
    rows: Array  # the one that moved most comes first


def row_marks(table: Array) -> Array:
    """Return a few numbers for each row that keep the distances between rows."""
    rows = table.reshape(len(table), -1).astype(np.float32, copy=False)
    marks: Array = rows @ np.random.default_rng(0).standard_normal((rows.shape[1], _MARKS), np.float32)
    return marks


def changed_tables(old: Arrays, new: Arrays) -> Iterator[ChangedTable]:
    """Yield the tables in which some rows moved much further than others. Both sides are given by `row_marks`."""
    for name, marks in new.items():
        alike = [each for each in old.values() if each.shape == marks.shape]
        if not alike:
            continue
        moves = min((_moves(each, marks) for each in alike), key=np.mean)  # an exporter may have renamed the table
        count = int((moves > max(tolerances.OWN_WEIGHTS, _STANDS_OUT * _rounding(moves[marks.any(1)]))).sum())
        if count:
            yield ChangedTable(name, len(marks), np.argsort(-moves, kind="stable")[:count])


def _rounding(moves: Array) -> float:
    """Return how far the rows that moved least did, which is 0 if several are as they were."""
    if not len(moves) or (moves == 0).sum() > 1:
        return 0.0
    return float(np.quantile(moves, 0.05, method="lower"))


def _moves(old: Array, new: Array) -> Array:
    """Return how far each row moved, as a share of a typical row."""
    typical = np.linalg.norm(np.nan_to_num(old), axis=1).mean() or 1.0
    moves: Array = np.linalg.norm(np.nan_to_num(new, nan=1e9) - np.nan_to_num(old, nan=1e9), axis=1) / typical
    return moves


class Corners(NamedTuple):
    """What tells a weight from others, and stays when an exporter transposes it."""

    size: int
    first: float
    last: float


def corners_of(weight: Any) -> Corners:
    """Return the corners of an array or a tensor."""
    rank = len(weight.shape)
    return Corners(math.prod(weight.shape), weight[(0,) * rank].item(), weight[(-1,) * rank].item())


def share_no_weight(old: Sequence[Corners], new: Sequence[Corners]) -> bool:
    """Return True if two models have weights of the same sizes, and none with the same values."""
    pairs = [(a, b) for a in old for b in new if a.size == b.size]
    return bool(pairs) and not any(np.allclose(a, b, rtol=np.finfo(np.float16).eps) for a, b in pairs)
