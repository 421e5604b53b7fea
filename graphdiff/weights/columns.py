"""Find the order in which a new layer gets the columns that the old one got, from the values that each read.

>>> column_order([0.1, 0.2, 0.3, 0.4], [0.3, 0.4, 0.1, 0.2])
(2, 3, 0, 1)
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from graphdiff.weights.wiring import CLOSE


def column_order(old: Sequence[float], new: Sequence[float]) -> tuple[int, ...] | None:
    """Return the old column for each new one, or None if the values are others or leave that open."""
    if len(old) != len(new):
        return None
    ranked = list(zip(_argsort(old), _argsort(new), strict=True))
    if any(abs(old[a] - new[b]) > CLOSE for a, b in ranked):
        return None
    for sizes in _factorings(len(old)):  # such as channels that were first and are last
        if all(abs(old[a] - value) <= CLOSE for a, value in zip(_swapped(*sizes), new, strict=True)):
            return tuple(_swapped(*sizes))
    # Columns with equal values, such as those of a ReLU that never fired, continue their neighbour's run.
    tied = set()
    for (lower, _), (higher, _) in pairwise(ranked):
        if old[higher] - old[lower] <= 2 * CLOSE:
            tied |= {lower, higher}
    order = {b: a for a, b in ranked if a not in tied}
    for direction in (1, -1):
        for b in range(len(new))[::direction]:
            if b in order or b - direction not in order:
                continue
            a = order[b - direction] + direction
            if a in tied and abs(old[a] - new[b]) <= CLOSE:
                order[b] = a
                tied.remove(a)
    return None if tied else tuple(order[b] for b in range(len(new)))


def _argsort(values: Sequence[float]) -> list[int]:
    return sorted(range(len(values)), key=values.__getitem__)


def _factorings(count: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield each way to write a count as four factors, of which the middle two are above 1."""
    divisors = [each for each in range(1, count + 1) if count % each == 0]
    for outer, inner in product(divisors, repeat=2):
        if count % (outer * inner):
            continue
        middle = count // (outer * inner)
        for first in divisors:
            if 1 < first < middle and middle % first == 0:
                yield outer, first, middle // first, inner


def _swapped(outer: int, first: int, second: int, inner: int) -> Iterator[int]:
    """Yield the flat indices of a tensor of this shape, with its two middle axes swapped."""
    for start in range(0, outer * first * second, first * second):
        for index in (start + i * second + j for j in range(second) for i in range(first)):
            yield from range(index * inner, (index + 1) * inner)
