"""Rotary position embeddings, in their three spellings:

x * cos + join(-second, first) * sin
join(first * cos - second * sin, second * cos + first * sin)
view_as_real(view_as_complex(x) * turns)
"""

from collections.abc import Iterator

from graphdiff.graph import ops
from graphdiff.graph.idioms.idiom import SHAPING, Idiom, Kind, Walker

_PICKING = SHAPING | ops.ROTARY_PICKS
_STEPS = SHAPING | ops.ROTARY_STEPS


def find(walker: Walker) -> Iterator[Idiom]:
    for join in walker.calls(ops.CONCATENATIONS):
        parts = walker.nodes[join].inputs
        if len(parts) == 2 and (anchor := _rotated_halves(walker, join) or _two_sums(walker, join)):
            yield _idiom(walker, anchor, join, "halves" if walker.op(join) == ops.CAT else "neighbours")
    for end in walker.calls({ops.AS_REAL}):
        products = [source for source in walker.nodes[end].inputs[:1] if walker.op(source) == ops.MUL]
        if products and [walker.op(source) for source in walker.data(products[0])] == [ops.AS_COMPLEX]:
            yield _idiom(walker, end, end, "neighbours")


def _rotated_halves(walker: Walker, join: int) -> int | None:
    """Return the last op of the first spelling, if `join` is its join."""
    if [walker.op(part) for part in walker.nodes[join].inputs].count(ops.NEG) != 1:
        return None
    product = walker.down(join)[-1:]
    total = walker.down(product[0])[-1:] if product and walker.op(product[0]) == ops.MUL else []
    return total[0] if total and walker.op(total[0]) == ops.ADD else None


def _two_sums(walker: Walker, join: int) -> int | None:
    """Return `join` if it ends the second spelling."""
    sums = walker.nodes[join].inputs
    if not {walker.op(part) for part in sums} <= {ops.ADD, ops.SUB}:
        return None
    products = [source for part in sums for source in walker.nodes[part].inputs]
    if len(products) != 4 or any(walker.op(index) != ops.MUL or len(walker.data(index)) != 1 for index in products):
        return None
    return join if len({walker.source(walker.data(index)[0], _PICKING) for index in products}) == 1 else None


def _idiom(walker: Walker, anchor: int, join: int, pairs: str) -> Idiom:
    """Return the idiom that ends at `anchor`. It starts at the nearest node that all its paths pass through."""
    members: set[int] = set()
    front = {anchor}
    while walker.op(index := max(front)) in _STEPS and (len(front) > 1 or index >= join or len(members) < 3):
        if not (sources := walker.data(index)) or len(members) > 32:
            break
        members.add(index)
        front = front - {index} | set(sources)
    members.add(anchor)
    split = _split_of(walker, members)
    # The first spelling puts each feature beside its partner, so its split and its join must agree.
    settings = {"pairs": split or pairs} if anchor == join or split in (None, pairs) else {}
    return Idiom(Kind.ROTARY, anchor, frozenset(members), settings, around=frozenset(walker.tables_of(list(members))))


def _split_of(walker: Walker, members: set[int]) -> str | None:
    """Return which features the slices among these ops pair, or None if they do not show it."""
    slices = {index: at for index in members if (at := walker.nodes[index].attr("at")) and "None" not in at}
    if any("::2" in at for at in slices.values()):
        return "neighbours"
    is_regrouped = any(walker.op(index) == ops.RESHAPE and index < max(slices, default=0) for index in members)
    return "halves" if slices and not is_regrouped else None


def source_of(walker: Walker, idiom: Idiom) -> int:
    """Return the tensor that the idiom rotates."""
    return max((s for index in idiom.members for s in walker.data(index) if s not in idiom.members), default=0)
