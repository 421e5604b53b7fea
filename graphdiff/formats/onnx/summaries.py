"""Reduce a tensor's values to a few numbers by which two versions can be compared."""

import math
import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from graphdiff.graph.masks import ENDLESS, MASKED_BELOW
from graphdiff.graph.probe import Sketch
from graphdiff.graph.stored_values import ValueSummary
from graphdiff.limits import MAX_WEIGHT_VALUES

MOST_SHOWN = 8
_LOWEST = -3e38
_LARGEST_EXACT = 1 << 24  # float32 holds every whole number up to this


def text(value: Any) -> str:
    """Return a value as a snapshot would write it. Six digits hide how two exporters round."""
    if isinstance(value, np.ndarray):
        return text(value.ravel().tolist() if value.size != 1 else value.item())
    if isinstance(value, list | tuple):
        return f"({', '.join(map(text, value))})"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def fill_text(number: float) -> str:
    """Return a fill value as text. Exporters write the lowest float for minus infinity."""
    return text(-np.inf if number < _LOWEST else float(number))


def preview(values: Any) -> str:
    first = ", ".join(map("{:.6g}".format if values.dtype.kind == "f" else text, values.flat[:MOST_SHOWN].tolist()))
    return f"{first}, …" if values.size > MOST_SHOWN else first


def exact_text(values: Any) -> str:
    """Return a text that differs for any other values: the first few, and a checksum if there are more."""
    if values.size <= MOST_SHOWN:
        return text(values)
    return f"({preview(values)}) {zlib.crc32(values.tobytes()):08x}"


def digest(values: Any) -> str:
    """Return a checksum of whole numbers, truth values, texts or a mask, and "" for values that rounding may move."""
    if values.dtype.kind in "OSUc":
        return f"{zlib.crc32(repr(values.ravel().tolist()).encode()):08x}"
    if values.dtype.kind in "iub":
        return f"{zlib.crc32(values.astype('<i8').tobytes()):08x}"
    numbers = values.astype("<f8")
    numbers = np.where(numbers < _LOWEST, -np.inf, numbers) + 0.0  # the sum makes -0 a plain 0
    is_whole = (numbers == numbers.round()) & (numbers <= _LARGEST_EXACT)
    return f"{zlib.crc32(numbers.astype('<f8').tobytes()):08x}" if is_whole.all() else ""


def mask_values(values: Any) -> str:
    """Return the numbers with which a float table hides positions, which its sketch does not tell apart."""
    numbers = values.astype(np.float64)
    return ", ".join(dict.fromkeys(map(fill_text, np.unique(numbers[numbers < MASKED_BELOW])[:MOST_SHOWN].tolist())))


def is_uniform(values: Any) -> bool:
    return not values.size or bool((values == values.flat[0]).all())


def summary_of(values: Any) -> ValueSummary:
    if values.dtype.kind in "OSUc":
        return ValueSummary(sketch_of(values), preview(values), int(digest(values), 16))
    if values.size <= MAX_WEIGHT_VALUES:
        ordered = values.astype(np.float64).ravel()
        ordered.sort()
        lowest, highest = (ordered.item(0), ordered.item(-1)) if values.size else (0, 0)
        sketch = sketch_of(values, is_tame=MASKED_BELOW <= lowest <= highest <= ENDLESS)  # NaN sorts last
        is_one_value = lowest == highest and is_uniform(values)
        return ValueSummary(sketch, preview(values), zlib.crc32(ordered), False, is_one_value)
    flat = values.ravel()
    sample = flat[:: -(-flat.size // MAX_WEIGHT_VALUES) | 1]  # an odd step does not keep to one column
    is_square = values.ndim == 2 and values.shape[0] == values.shape[1]
    is_symmetric = is_uniform(sample) or (is_square and bool((values[0] == values[:, 0]).all()))
    checksum = zlib.crc32(flat.view(np.uint8))
    return ValueSummary(
        sketch_of(sample), preview(values), checksum, True, is_uniform(sample), is_symmetric, bool(digest(sample))
    )


def sketch_of(values: Any, is_tame: bool = False) -> Sketch:
    """Return the values' sketch. `is_tame` promises that none is NaN, huge or a mask's, which saves time."""
    if values.dtype.kind in "OSUc":
        values = np.array([zlib.crc32(text(value).encode()) % 9973 for value in values.ravel().tolist()])
    if is_tame:
        flat = np.arcsinh(values.astype(np.float64).ravel())
    else:
        with np.errstate(invalid="ignore"):
            flat = values.astype(np.float64).ravel().clip(-ENDLESS, ENDLESS)
        flat[np.isnan(flat)] = 1 / 7
        flat = np.where(flat < MASKED_BELOW, -1.5, np.arcsinh(flat))
    if not (length := math.sqrt(flat.dot(flat))):
        return Sketch(flat.size, 0.0, (0.0,) * 4)
    directions = (_short_directions if flat.size <= MAX_WEIGHT_VALUES else _directions)(flat.size)
    marks = tuple([round(mark / length, 8) for mark in directions.dot(flat).tolist()])
    return Sketch(flat.size, length / math.sqrt(flat.size), marks)


def _directions(count: int) -> Any:
    places = np.arange(1, count + 1, dtype=np.float64)
    return np.stack([np.sin(places * places * step + step) for step in (0.73, 1.19, 1.91, 2.63)])


_short_directions = lru_cache(maxsize=32)(_directions)
