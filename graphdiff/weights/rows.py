"""Pair the rows of two pools. Rows that arrive at the same place on both sides are the same rows.

That covers fused, split, interleaved and stacked layers, and both layouts of a rotary embedding. What it leaves open,
such as which half of a fused layer is the gate, is a `RowLayout`, and a run decides.
"""

from collections.abc import Iterator
from itertools import groupby, permutations
from typing import NamedTuple

from graphdiff.weights.wiring import Pool, Role

Row = tuple[int, int]  # the layer's place in its pool, and the row's place in the layer
_MOST_PERMUTED = 4  # more things are only swapped with their neighbours


class RowLayout(NamedTuple):
    by_arrival: bool = True  # else rows go by the order of their layers
    members: tuple[int, ...] = ()  # another order of the old rows that arrive together
    segments: tuple[int, ...] = ()  # another order of the segments, on the side that has more
    by_use: bool = False  # rows that arrive together go in the order in which the code reads them


class Segment(NamedTuple):
    """The rows that arrive at one op, in order."""

    role: Role
    rows: list[Row]


def pair_rows(old: Pool, new: Pool, layout: RowLayout) -> dict[Row, Row]:
    """Return the old row for each new row that has one."""
    before, after = _segments(old, layout), _segments(new, layout._replace(members=()))
    finer = max(after, before, key=len)
    if len(layout.segments) == len(finer):
        finer[:] = [Segment(finer[place].role, finer[other].rows) for place, other in enumerate(layout.segments)]
    used = [[each for each in side if each.role] for side in (before, after)]
    if _count(used[0]) == _count(used[1]) and any(_count(before, role) != _count(after, role) for role in Role if role):
        before, after = ([Segment(Role.OTHER, each.rows) for each in side] for side in used)
    elif (head_size := max(layer.head_size for layer in new)) and _count(before, Role.QUERY) == _count(
        after, Role.QUERY
    ):
        repeats = {role: _count(after, role) // max(_count(before, role), 1) for role in (Role.KEY, Role.VALUE)}
        before = [_with_heads_repeated(each, repeats.get(each.role, 1), head_size) for each in before]
    pairs: dict[Row, Row] = {}
    for role in Role:
        pairs |= _paired(*([each.rows for each in side if each.role is role] for side in (before, after)))
    return pairs


def other_layouts(old: Pool, new: Pool) -> Iterator[RowLayout]:
    """Yield the layouts to try where the usual one does not restore the results."""
    yield RowLayout(by_use=True)
    sizes = {len(unit) for segment in _units(old) if segment[0] is Role.OTHER for unit in segment[1]}
    for size in sorted(sizes):
        yield from (RowLayout(members=order, by_use=True) for order in _other_orders(size))
    yield RowLayout(by_arrival=False)
    for layout in (RowLayout(), RowLayout(by_arrival=False)):
        count = max(len(_segments(pool, layout)) for pool in (old, new))
        yield from (layout._replace(segments=order) for order in _other_orders(count))


def _with_heads_repeated(old: Segment, times: int, head_size: int) -> Segment:
    """Return shared key or value heads once for each of the heads that take their place."""
    heads = (old.rows[start : start + head_size] for start in range(0, len(old.rows), head_size))
    return Segment(old.role, [row for head in heads for row in head * max(times, 1)])


def _paired(before: list[list[Row]], after: list[list[Row]]) -> Iterator[tuple[Row, Row]]:
    """Yield the pairs of rows of one role. Segments are paired by their sizes, unless they are cut otherwise."""
    old_rows, new_rows = ([row for rows in side for row in rows] for side in (before, after))
    if len(old_rows) == len(new_rows) and sorted(map(len, before)) != sorted(map(len, after)):
        yield from zip(new_rows, old_rows, strict=True)
        return
    for rows in before:
        if partner := next((each for each in after if len(each) == len(rows)), None):
            after.remove(partner)
            yield from zip(partner, rows, strict=True)


def _segments(pool: Pool, layout: RowLayout) -> list[Segment]:
    if not layout.by_arrival:
        return [Segment(Role.OTHER, [(place, row) for row in range(each.rows)]) for place, each in enumerate(pool)]

    def ordered(unit: list[Row], role: Role) -> list[Row]:
        if layout.by_use and role is Role.OTHER:
            unit = sorted(unit, key=lambda row: pool[row[0]].first_uses[row[1]])
        is_reordered = role is Role.OTHER and len(unit) == len(layout.members)
        return [unit[place] for place in layout.members] if is_reordered else unit

    return [Segment(role, [row for unit in units for row in ordered(unit, role)]) for role, units in _units(pool)]


def _units(pool: Pool) -> Iterator[tuple[Role, list[list[Row]]]]:
    """Yield for each op at which rows arrive their role, and the rows in groups that arrive together."""
    rows = sorted(
        (arrival, (place, row)) for place, each in enumerate(pool) for row, arrival in enumerate(each.arrivals)
    )
    for (_, role), arrived in groupby(rows, lambda each: (each[0].event, each[0].role)):
        yield role, [[row for _, row in unit] for _, unit in groupby(arrived, lambda each: each[0])]


def _count(segments: list[Segment], role: Role | None = None) -> int:
    return sum(len(each.rows) for each in segments if role in (None, each.role))


def _other_orders(count: int) -> list[tuple[int, ...]]:
    if count <= _MOST_PERMUTED:
        return list(permutations(range(count)))[1:]
    return [(*range(at), at + 1, at, *range(at + 2, count)) for at in range(min(count - 1, _MOST_PERMUTED))]
