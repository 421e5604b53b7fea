"""Measure how far a tensor moved, a piece at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from graphdiff.graph.distance import masked
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.tensor_values import TensorValues

_SMALLEST_SQUARE = 1e-30  # below this, a sum of squares in float32 may have lost its terms


class Movement(NamedTuple):
    moved: float
    length: float
    is_newly_not_finite: bool


def movement(old: TensorValues, new: TensorValues) -> Movement:
    """Compare two tensors of one shape. The more precise one is first rounded to the type of the other."""
    moved = old_square = new_square = 0.0
    was_nan = is_nan = was_infinite = is_infinite = False
    with np.errstate(all="ignore"):
        for a, b in zip(old.pieces(), new.pieces(), strict=True):
            a, b = _alike(a, b)
            squares = _square(b - a), _square(a), _square(b)
            may_hold_mask = squares[1] > MASKED_BELOW**2 and a.real.min() < MASKED_BELOW
            may_have_vanished = squares[0] < _SMALLEST_SQUARE and not np.array_equal(a, b)
            if may_hold_mask or may_have_vanished or not math.isfinite(sum(squares)):
                was_nan, is_nan = was_nan or np.isnan(a).any(), is_nan or np.isnan(b).any()
                was_infinite, is_infinite = was_infinite or np.isinf(a).any(), is_infinite or np.isinf(b).any()
                squares = _careful_squares(a, b)
            moved, old_square, new_square = moved + squares[0], old_square + squares[1], new_square + squares[2]
    is_new = bool((is_nan and not was_nan) or (is_infinite and not was_infinite))
    return Movement(math.sqrt(moved) if math.isfinite(moved) else math.nan, math.sqrt(old_square or new_square), is_new)


def holds_nan(values: TensorValues) -> bool:
    with np.errstate(all="ignore"):
        return "float" in values.dtype and any(np.isnan(piece).any() for piece in values.pieces())


def _alike(a: Any, b: Any) -> tuple[Any, Any]:
    """Return both in one type that numpy computes in."""
    if a.dtype != b.dtype and "float" in a.dtype.name and "float" in b.dtype.name:
        if a.itemsize == b.itemsize:  # as float16 and bfloat16: either may be the rounded one
            is_rounded = np.array_equal(a.astype("f4").astype(b.dtype), b)
            a = b if is_rounded or np.array_equal(b.astype("f4").astype(a.dtype), a) else a
        else:
            narrow = min(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)
            a, b = _rounded(a, narrow), _rounded(b, narrow)
    is_wide = any(own.itemsize > (2 if own.dtype.kind in "iu" else 4) for own in (a, b))
    common = "c16" if "c" in (a.dtype.kind, b.dtype.kind) else "f8" if is_wide else "f4"
    return a.astype(common, copy=False), b.astype(common, copy=False)


def _rounded(values: Any, dtype: Any) -> Any:
    """Round to a narrower type. A value that overflows there is kept, since it was not merely rounded."""
    narrow = values.astype(dtype).astype(values.dtype)
    return np.where(np.isfinite(narrow), narrow, values)


def _square(values: Any) -> float:
    return float(np.vdot(values, values).real)


def _careful_squares(a: Any, b: Any) -> tuple[float, float, float]:
    """Return the sums without the masks, infinities and NaN that both hold alike. Another fill is a moved value."""
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    a, b = (own.astype(np.promote_types(own.dtype, "f8")) for own in (a, b))
    counts = ~(is_same & masked(a.real, b.real))
    return _square((b - a)[~is_same]), _square(a[counts & np.isfinite(a)]), _square(b[counts & np.isfinite(b)])
