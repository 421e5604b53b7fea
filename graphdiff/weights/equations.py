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

_NEUTRAL = {RowOpKind.SHIFT: 0, RowOpKind.SCALE: 1}


class Choices(NamedTuple):
    rows: RowLayout = RowLayout()
    columns: tuple[int, ...] | None = None  # the old column for each new one
    factor: tuple[int, float] | None = None  # an old layer's place, and a number of the code that is folded into it


def equations(old: Pool, new: Pool, choices: Choices) -> Iterator[Equation]:
    if choices.factor:
        old = [
            _times(each, choices.factor[1]) if place == choices.factor[0] else each for place, each in enumerate(old)
        ]
    if new[0].kind is LayerKind.TABLE:
        yield (
            new[0].weight,
            _fitted(old[0].weight, new[0].weight.shape, (new[0].lowest_id or 0) - (old[0].lowest_id or 0)),
        )
    elif new[0].kind is LayerKind.SCALE:
        yield from _chain_equations(old, new[0], [(0, row) for row in choices.columns or range(new[0].rows)])
    else:
        pairs = pair_rows(old, new, choices.rows)
        for place, layer in enumerate(new):
            sources = [pairs.get((place, row)) for row in range(layer.rows)]
            if any(sources) and all(row or not at.role for row, at in zip(sources, layer.arrivals, strict=True)):
                yield from _product_equations(old, layer, sources, choices.columns)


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
    matrices = {}
    for place in dict.fromkeys(row[0] for row in sources if row):
        scale, _ = adapted(old[place], layer.chain)
        matrices[place] = scaled_rows(old[place].weight, scale) if scale else old[place].weight
    matrix = gathered(matrices, sources)
    yield layer.weight, steps.take(matrix, 1, columns) if columns else matrix
    yield from _chain_equations(old, layer, sources)


def _chain_equations(old: Pool, layer: Layer, sources: Sequence[Row | None]) -> Iterator[Equation]:
    chains = {place: adapted(old[place], layer.chain)[1] for place in dict.fromkeys(row[0] for row in sources if row)}
    for number, op in enumerate(layer.chain):
        given = {place: chain[number] for place, chain in chains.items()}
        if not (first := next(filter(None, given.values()), None)):
            if op.kind is RowOpKind.SHIFT and _is_second_bias(old, layer):
                yield op.vectors[0], steps.fill(0, op.vectors[0].shape)
            continue  # any other op that is new stays as it is built
        for slot, pattern in enumerate(op.vectors):
            if steps.size(pattern) == 1 == steps.size(first.vectors[slot]):
                yield pattern, first.vectors[slot]
            elif steps.size(pattern) == layer.rows:
                neutral = steps.fill(_NEUTRAL.get(op.kind, slot))  # a mean of 0, and a variance of 1
                vectors = {place: own.vectors[slot] if own else neutral for place, own in given.items()}
                yield (
                    pattern,
                    gathered({at: steps.broadcast(v, (old[at].rows,)) for at, v in vectors.items()}, sources),
                )


def _is_second_bias(old: Pool, layer: Layer) -> bool:
    """Return True for a term of a sum in a recurrent step, where the other term's bias can do for both."""
    return layer.is_blank and all(layer.summands) and not any(each.chain for each in old)


def gathered(parts: Mapping[int, Step], sources: Sequence[Row | None]) -> Step:
    """Return these rows of the parts, with zeros for a row that has no source."""
    starts, count = {}, 0
    for place, part in parts.items():
        starts[place], count = count, count + part.shape[0]
    joined = steps.padded(steps.join(list(parts.values()), 0), 0, 0, sources.count(None))
    spare = iter(range(count, joined.shape[0]))
    return steps.take(joined, 0, [starts[row[0]] + row[1] if row else next(spare) for row in sources])


def _fitted(table: Step, shape: steps.Shape, offset: int) -> Step:
    """Return a table in another shape: with more rows or an offset, with its axes in another order, or reshaped."""
    if shape and len(shape) == len(table.shape) and shape[1:] == table.shape[1:]:
        offset = offset if offset == shape[0] - table.shape[0] else 0
        table = steps.take(table, 0, range(max(-offset, 0), table.shape[0]))
        return steps.padded(table, 0, max(offset, 0), shape[0] - table.shape[0] - max(offset, 0))
    own, wanted = ([size for size in each if size > 1] for each in (table.shape, shape))
    orders = permutations(range(len(own))) if sorted(own) == sorted(wanted) else ()
    order = next((each for each in orders if [own[axis] for axis in each] == wanted), range(len(own)))
    return steps.reshape(steps.permute(steps.reshape(table, own), order), shape)


def _times(layer: Layer, factor: float) -> Layer:
    """Return the layer with its result multiplied by a number."""

    def times(step: Step) -> Step:
        return steps.multiply(step, steps.fill(factor))

    chain = list(layer.chain)
    for place, op in reversed(list(enumerate(chain))):
        if op.kind is RowOpKind.NORMALISE:
            return layer
        chain[place] = RowOp(op.kind, (times(op.vectors[0]),))
        if op.kind is RowOpKind.SCALE:
            return replace(layer, chain=chain)
    return replace(layer, chain=chain, weight=times(layer.weight))
