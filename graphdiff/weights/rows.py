"""Pair the rows of two pools. Rows that arrive at the same place on both sides are the same rows.

That covers fused, split, interleaved and stacked layers, and both layouts of a rotary embedding. What it leaves open,
such as which half of a fused layer is the gate, is a `RowLayout`, and a run decides.
"""

from collections.abc import Iterator
from itertools import groupby, permutations
from typing import NamedTuple

from graphdiff.weights.wiring import Arrival, Pool, Role

Row = tuple[int, int]  # the layer's place in its pool, and the row's place in the layer
_MOST_PERMUTED = 4  # more things are only swapped with their neighbours


class RowLayout(NamedTuple):
    """One way to line up the rows of two pools. The defaults are right for most."""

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
    used_before = [segment for segment in before if segment.role is not Role.UNUSED]
    used_after = [segment for segment in after if segment.role is not Role.UNUSED]
    roles_differ = any(_count_rows(used_before, role) != _count_rows(used_after, role) for role in Role)
    head_size = max(layer.head_size for layer in new)
    if roles_differ and _count_rows(used_before) == _count_rows(used_after):
        # The roles mislead, so only the order counts.
        before = [Segment(Role.OTHER, segment.rows) for segment in used_before]
        after = [Segment(Role.OTHER, segment.rows) for segment in used_after]
    elif head_size and _count_rows(before, Role.QUERY) == _count_rows(after, Role.QUERY):
        repeats = {
            role: _count_rows(after, role) // max(_count_rows(before, role), 1) for role in (Role.KEY, Role.VALUE)
        }
        before = [_with_heads_repeated(segment, repeats.get(segment.role, 1), head_size) for segment in before]
    pairs: dict[Row, Row] = {}
    for role in Role:
        old_rows = [segment.rows for segment in before if segment.role is role]
        new_rows = [segment.rows for segment in after if segment.role is role]
        pairs.update(_paired(old_rows, new_rows))
    return pairs


def other_layouts(old: Pool, new: Pool) -> Iterator[RowLayout]:
    """Yield the layouts to try where the usual one does not restore the results."""
    yield RowLayout(by_use=True)
    sizes = {len(unit) for role, units in _units(old) if role is Role.OTHER for unit in units}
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
    """Return the rows of a pool in segments, in the order that the layout gives them."""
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
    units: dict[Arrival, list[Row]] = {}
    for place, layer in enumerate(pool):
        for row, arrival in enumerate(layer.arrivals):
            units.setdefault(arrival, []).append((place, row))
    for (_, role), arrivals in groupby(sorted(units), lambda arrival: (arrival.event, arrival.role)):
        yield role, [units[arrival] for arrival in arrivals]


def _count_rows(segments: list[Segment], role: Role | None = None) -> int:
    return sum(len(each.rows) for each in segments if role in (None, each.role))


def _other_orders(count: int) -> list[tuple[int, ...]]:
    """Return the other orders of so many things that are worth a trial run."""
    if count <= _MOST_PERMUTED:
        return list(permutations(range(count)))[1:]
    return [(*range(at), at + 1, at, *range(at + 2, count)) for at in range(min(count - 1, _MOST_PERMUTED))]
