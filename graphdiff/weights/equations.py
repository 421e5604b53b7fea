"""Say what each layer of a new pool has to hold, given its old pool and the choices that were made for the two."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from msgspec.structs import replace

from graphdiff.weights import steps
from graphdiff.weights.folding import adapted, scaled_rows
from graphdiff.weights.rows import Row, RowLayout, pair_rows
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Layer, LayerKind, Pool, Role, RowOp, RowOpKind

Equation = tuple[Step, Step]  # what the new code makes of its own tensors, and its value from the old ones

# The value of each of an op's vectors with which it changes nothing.
_NEUTRAL = {RowOpKind.SHIFT: (0,), RowOpKind.SCALE: (1,), RowOpKind.NORMALISE: (0, 1)}


class Choices(NamedTuple):
    """What the wirings leave open for a pair of pools, and trial runs decide."""

    rows: RowLayout = RowLayout()
    columns: tuple[int, ...] | None = None  # the old column for each new one
    factor: tuple[int, float] | None = None  # an old layer's place, and a number of the code that is folded into it


def equations(old: Pool, new: Pool, choices: Choices) -> Iterator[Equation]:
    """Yield an equation for the weight of each layer of the new pool, and for each vector of its row ops."""
    if choices.factor:
        place, factor = choices.factor
        old = [_times(layer, factor) if index == place else layer for index, layer in enumerate(old)]
    first = new[0]
    if first.kind is LayerKind.TABLE:
        offset = (first.lowest_id or 0) - (old[0].lowest_id or 0)
        yield first.weight, _fitted(old[0].weight, first.weight.shape, offset)
    elif first.kind is LayerKind.SCALE:
        rows = choices.columns or range(first.rows)
        yield from _row_op_equations(old, first, [(0, row) for row in rows])
    else:
        pairs = pair_rows(old, new, choices.rows)
        for place, layer in enumerate(new):
            sources = [pairs.get((place, row)) for row in range(layer.rows)]
            if any(sources) and _covers_used_rows(sources, layer):
                yield from _product_equations(old, layer, sources, choices.columns)


def _covers_used_rows(sources: Sequence[Row | None], layer: Layer) -> bool:
    return all(source or at.role is Role.UNUSED for source, at in zip(sources, layer.arrivals, strict=True))


def _layers_among(sources: Sequence[Row | None]) -> list[int]:
    """Return the places of the layers that these rows belong to, each once."""
    return list(dict.fromkeys(place for place, _ in filter(None, sources)))


def unpaired_layers(old: Pool, new: Pool, choices: Choices) -> list[Layer]:
    """Return the old layers with a row that is used and has no place in the new pool."""
    paired = set(pair_rows(old, new, choices.rows).values())
    return [
        layer
        for place, layer in enumerate(old)
        if any(at.role is not Role.UNUSED and (place, row) not in paired for row, at in enumerate(layer.arrivals))
    ]


def _product_equations(
    old: Pool, layer: Layer, sources: Sequence[Row | None], columns: tuple[int, ...] | None
) -> Iterator[Equation]:
    """Yield the equations of one new product. `sources` holds the old row for each of its rows."""
    matrices = {}
    for place in _layers_among(sources):
        scale, _ = adapted(old[place], layer.row_ops)
        matrices[place] = scaled_rows(old[place].weight, scale) if scale else old[place].weight
    matrix = gathered(matrices, sources)
    yield layer.weight, steps.take(matrix, 1, columns) if columns else matrix
    yield from _row_op_equations(old, layer, sources)


def _row_op_equations(old: Pool, layer: Layer, sources: Sequence[Row | None]) -> Iterator[Equation]:
    """Yield the equations for the vectors of a new layer's row ops, such as its bias."""
    old_ops = {place: adapted(old[place], layer.row_ops)[1] for place in _layers_among(sources)}
    for number, op in enumerate(layer.row_ops):
        given = {place: ops[number] for place, ops in old_ops.items()}
        first = next(filter(None, given.values()), None)
        if not first:
            if op.kind is RowOpKind.SHIFT and _is_second_bias(old, layer):
                yield op.vectors[0], steps.fill(0, op.vectors[0].shape)
            continue  # any other op that is new stays as it is built
        for slot, pattern in enumerate(op.vectors):
            if steps.size(pattern) == 1 and steps.size(first.vectors[slot]) == 1:
                yield pattern, first.vectors[slot]
            elif steps.size(pattern) == layer.rows:
                parts = {}
                for place, old_op in given.items():
                    vector = old_op.vectors[slot] if old_op else steps.fill(_NEUTRAL[op.kind][slot])
                    parts[place] = steps.broadcast(vector, (old[place].rows,))
                yield pattern, gathered(parts, sources)


def _is_second_bias(old: Pool, layer: Layer) -> bool:
    """Return True for a term of a sum in a recurrent step, where the other term's bias can do for both."""
    return layer.is_blank and all(layer.summands) and not any(each.row_ops for each in old)


def gathered(parts: Mapping[int, Step], sources: Sequence[Row | None]) -> Step:
    """Return these rows of the parts, with zeros for a row that has no source."""
    starts, count = {}, 0
    for place, part in parts.items():
        starts[place] = count
        count += part.shape[0]
    joined = steps.padded(steps.join(list(parts.values()), 0), 0, 0, sources.count(None))
    zero_rows = iter(range(count, joined.shape[0]))
    return steps.take(joined, 0, [starts[row[0]] + row[1] if row else next(zero_rows) for row in sources])


def _fitted(table: Step, shape: steps.Shape, offset: int) -> Step:
    """Return a table in another shape: with more rows or an offset, with its axes in another order, or reshaped."""
    if shape and len(shape) == len(table.shape) and shape[1:] == table.shape[1:]:
        if offset != shape[0] - table.shape[0]:  # only an offset that explains the new length is believed
            offset = 0
        dropped, added = max(-offset, 0), max(offset, 0)  # rows at the start
        table = steps.take(table, 0, range(dropped, table.shape[0]))
        return steps.padded(table, 0, added, shape[0] - table.shape[0] - added)
    own = [size for size in table.shape if size > 1]
    wanted = [size for size in shape if size > 1]
    order = tuple(range(len(own)))
    if sorted(own) == sorted(wanted):
        order = next(each for each in permutations(order) if [own[axis] for axis in each] == wanted)
    return steps.reshape(steps.permute(steps.reshape(table, own), order), shape)


def _times(layer: Layer, factor: float) -> Layer:
    """Return the layer with its result multiplied by a number."""

    def times(step: Step) -> Step:
        return steps.multiply(step, steps.fill(factor))

    row_ops = list(layer.row_ops)
    for place, op in reversed(list(enumerate(row_ops))):
        if op.kind is RowOpKind.NORMALISE:
            return layer
        row_ops[place] = RowOp(op.kind, (times(op.vectors[0]),))
        if op.kind is RowOpKind.SCALE:
            return replace(layer, row_ops=row_ops)
    return replace(layer, row_ops=row_ops, weight=times(layer.weight))
