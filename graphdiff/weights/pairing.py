"""Pair the pools of two models by their order and their sizes. Names only break ties."""

from collections.abc import Sequence
from typing import NamedTuple

from graphdiff.weights import steps
from graphdiff.weights.wiring import LayerKind, Pool, rows_in


class _Outline(NamedTuple):
    """What pairing looks at in a pool."""

    kind: LayerKind
    columns: int
    rows: int
    is_blank: bool
    table_width: int  # of a table that is looked up
    lowest_id: int
    names: frozenset[str]

    @property
    def sizes(self) -> tuple[LayerKind, int, int]:
        return self.kind, self.columns, self.rows


def pair_pools(old: Sequence[Pool], new: Sequence[Pool]) -> dict[int, int]:
    """Return the index of the old pool for that of each new one that has any, in the new model's order."""
    before = [_outline(pool) for pool in old]
    after = [_outline(pool) for pool in new]
    pairs = _aligned(before, after)
    free = sorted(set(range(len(before))) - set(pairs.values()))
    for b, outline in enumerate(after):
        if b in pairs:
            continue
        alike = [a for a in free if before[a].sizes == outline.sizes]  # called in another order, or reading only zeros
        if alike:
            pairs[b] = min(alike, key=lambda a: before[a].is_blank != outline.is_blank)
            free.remove(pairs[b])
    return dict(sorted(pairs.items()))


def _aligned(before: Sequence[_Outline], after: Sequence[_Outline]) -> dict[int, int]:
    """Return the old index for each new one, in the pairs that keep both orders and have the most likeness in all."""
    best = [[0] * (len(after) + 1) for _ in range(len(before) + 1)]  # for the pools from here on
    for a in reversed(range(len(before))):
        for b in reversed(range(len(after))):
            likeness = _likeness(before[a], after[b])
            best[a][b] = max(best[a + 1][b], best[a][b + 1], likeness + best[a + 1][b + 1])
    pairs, a, b = {}, 0, 0
    while a < len(before) and b < len(after):
        likeness = _likeness(before[a], after[b])
        if likeness and best[a][b] == likeness + best[a + 1][b + 1]:
            pairs[b] = a
            a, b = a + 1, b + 1
        elif best[a][b] == best[a + 1][b]:
            a += 1
        else:
            b += 1
    return pairs


def can_pair(old: Pool, new: Pool) -> bool:
    return bool(_likeness(_outline(old), _outline(new)))


def _outline(pool: Pool) -> _Outline:
    first = pool[0]
    columns = first.weight.shape[1] if first.kind is LayerKind.PRODUCT else steps.size(first.weight)
    width = first.weight.shape[-1] if first.lowest_id is not None else 0
    is_blank = first.is_blank and first.kind is not LayerKind.TABLE
    names = frozenset(name for layer in pool for name in layer.names)
    return _Outline(first.kind, columns, rows_in(pool), is_blank, width, first.lowest_id or 0, names)


def _likeness(old: _Outline, new: _Outline) -> int:
    """Return how well two pools fit, or 0 if they do not or their place says nothing."""
    unused = max(old.lowest_id - new.lowest_id, 0) * old.table_width  # positions may have started at 2
    is_padded = old.table_width == new.table_width > 0 and old.columns - unused <= new.columns
    if old.kind is not new.kind or old.is_blank or new.is_blank or (old.columns != new.columns and not is_padded):
        return 0
    likeness = 2
    if old.rows == new.rows:
        likeness += 4
    if not old.names.isdisjoint(new.names):
        likeness += 1
    return likeness
