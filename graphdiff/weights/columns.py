"""Find the order in which a new layer gets the columns that the old one got, from the values that each read.

>>> column_order([0.1, 0.2, 0.3, 0.4], [0.3, 0.4, 0.1, 0.2])
(2, 3, 0, 1)
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from graphdiff.weights.wiring import CLOSE


def column_order(old: Sequence[float], new: Sequence[float]) -> tuple[int, ...] | None:
    """Return the old column for each new one, or None if the values are others or leave that open."""
    if len(old) != len(new):
        return None
    ranked = list(zip(*(sorted(range(len(side)), key=side.__getitem__) for side in (old, new)), strict=True))
    if any(abs(old[a] - new[b]) > CLOSE for a, b in ranked):
        return None
    for sizes in _factorings(len(old)):  # such as channels that were first and are last
        if all(abs(old[a] - mark) <= CLOSE for a, mark in zip(_swapped(*sizes), new, strict=True)):
            return tuple(_swapped(*sizes))
    # Columns with equal values, such as those of a ReLU that never fired, continue their neighbour's run.
    tied = {a for pair in pairwise(ranked) if old[pair[1][0]] - old[pair[0][0]] <= 2 * CLOSE for a, _ in pair}
    order = {b: a for a, b in ranked if a not in tied}
    for direction in (1, -1):
        for b in range(len(new))[::direction]:
            a = order.get(b - direction, -2) + direction
            if b not in order and a in tied and abs(old[a] - new[b]) <= CLOSE:
                order[b] = a
                tied.remove(a)
    return None if tied else tuple(order[b] for b in range(len(new)))


def _factorings(count: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield each way to write a count as four factors, of which the middle two are above 1."""
    divisors = [each for each in range(1, count + 1) if not count % each]
    for outer in divisors:
        for inner in (each for each in divisors if not count // outer % each):
            rest = count // outer // inner
            yield from ((outer, each, rest // each, inner) for each in divisors if 1 < each < rest and not rest % each)


def _swapped(outer: int, first: int, second: int, inner: int) -> Iterator[int]:
    """Yield the flat indices of a tensor of this shape, with its two middle axes swapped."""
    for start in range(0, outer * first * second, first * second):
        for index in (start + i * second + j for j in range(second) for i in range(first)):
            yield from range(index * inner, (index + 1) * inner)
