"""Classify the steps of a conversion as the moves that its author made."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from graphdiff.weights import steps
from graphdiff.weights.conversion import Conversion, Heads
from graphdiff.weights.equations import Choices
from graphdiff.weights.move import Move, MoveKind, Order, layer_of
from graphdiff.weights.rows import Row, pair_rows
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import LayerKind, Pool, Role


class _Part(NamedTuple):
    """The rows of one role that a new layer takes from an old one."""

    new_layer: int
    old_layer: int
    role: Role


def moves_of(conversion: Conversion) -> list[Move]:
    """Return what the conversion does, without the tensors that it leaves as they are."""
    moves = (_move(conversion, names) for names in _components(conversion))
    return [move for move in moves if move.kind is not MoveKind.RENAMED or move.old != move.new]


def orders_of(old: Pool, new: Pool, choices: Choices) -> Iterator[Order]:
    """Yield how the rows and columns of a pair of pools are arranged."""
    is_product = new[0].kind is LayerKind.PRODUCT
    if choices.columns:
        yield Order.OTHER_COLUMNS if is_product else Order.OTHER_ROWS
    if not is_product:
        return
    pairs = pair_rows(old, new, choices.rows)
    if len(old) < len(new):  # a split is told as the fusion that would undo it
        old, new = new, old
        pairs = {source: row for row, source in pairs.items()}

    def part_of(row: Row) -> _Part:
        place, number = row
        return _Part(place, pairs[row][0], new[place].arrivals[number].role)

    # The stretches of new rows that belong to one part, each with the numbers of its old rows.
    runs = [(part, [pairs[row][1] for row in rows]) for part, rows in groupby(sorted(pairs), part_of)]
    is_interleaved = len(runs) > len({part for part, _ in runs})
    if is_interleaved:
        lengths = {len(rows) for _, rows in runs}
        if lengths == {1}:
            yield Order.BY_ROW
        elif lengths == {max(layer.head_size for layer in new)}:
            yield Order.BY_HEAD
        else:
            yield Order.BY_GROUP
    shuffled_roles = {part.role for part, rows in runs if rows != sorted(rows)}
    if shuffled_roles:
        yield Order.ROTARY if shuffled_roles <= {Role.QUERY, Role.KEY} else Order.OTHER_ROWS
    elif len(old) == len(new) and not is_interleaved and any(row[1] != source[1] for row, source in pairs.items()):
        yield Order.OTHER_ROWS


def heads_of(pool: Pool) -> Heads | None:
    """Return the heads of the attention at which a pool's rows arrive."""
    size = max(layer.head_size for layer in pool)
    if not size:
        return None
    rows = Counter(arrival.role for layer in pool for arrival in layer.arrivals)
    return Heads(rows[Role.QUERY] // size, max(rows[Role.KEY], rows[Role.VALUE]) // size, size)


def assumed_heads(conversion: Conversion, move: Move) -> Heads | None:
    """Return the heads for which a move is right, or None if it is right for any."""
    depends_on_heads = bool(move.orders) or bool(move.number) or move.kind is MoveKind.REPEATED
    found = (conversion.heads[name] for name in move.new if name in conversion.heads)
    return next(found, None) if depends_on_heads else None


def assumed_epsilons(conversion: Conversion, move: Move) -> list[float]:
    """Return what the norms that a move folds add to their variances."""
    every = (step for name in move.new for step in steps.walk(conversion.values[name]))
    variances = (step.operands[0] for step in every if isinstance(step, steps.Power))
    added = (step.operands[1] for step in variances if isinstance(step, steps.Add))
    return sorted({step.value for step in added if isinstance(step, steps.Fill)})


def _components(conversion: Conversion) -> list[list[str]]:
    """Return the new tensors in groups that share an old tensor or a layer."""
    groups: dict[tuple[str, str], list[str]] = {}  # by the side and the name of each layer in them
    for name, value in conversion.values.items():
        old_layers = [("old", layer_of(key.name)) for key in steps.keys_in(value)]
        if not old_layers:
            continue
        layers = [("new", layer_of(name)), *old_layers]
        touched = _distinct(groups[layer] for layer in layers if layer in groups)
        merged = touched[0] if touched else []
        for other in touched[1:]:
            merged += other
            groups |= {layer: merged for layer, group in groups.items() if group is other}
        merged.append(name)
        groups |= dict.fromkeys(layers, merged)
    return _distinct(groups.values())


def _distinct(groups: Iterable[list[str]]) -> list[list[str]]:
    return list({id(group): group for group in groups}.values())


def _move(conversion: Conversion, names: list[str]) -> Move:
    """Return the move that makes these new tensors."""
    values = [conversion.values[name] for name in names]
    keys = list(dict.fromkeys(key for value in values for key in steps.keys_in(value)))
    orders = tuple(dict.fromkeys(order for name in names for order in conversion.orders.get(name, ())))
    kind, number = _kind(values, keys)
    has_take = any(isinstance(step, steps.Take) for value in values for step in steps.walk(value))
    if not has_take or kind is MoveKind.REPEATED:
        orders = ()
    return Move(kind, tuple(key.name for key in keys), tuple(names), orders, number)


def _kind(values: list[Step], keys: list[steps.Key]) -> tuple[MoveKind, float]:
    """Return the kind and the `number` of the move that makes these values from these old tensors."""
    every = [step for value in values for step in steps.walk(value)]
    types = {type(step) for step in every}
    if steps.Length in types:
        return MoveKind.NORM_ADDED, 0
    if steps.WeightNorm in types:
        return MoveKind.NORM_FOLDED, 0
    arithmetic = (step for step in every if isinstance(step, steps.Add | steps.Multiply | steps.MatMul))
    if any(all(map(steps.keys_in, step.operands)) for step in arithmetic):
        return MoveKind.FOLDED, 0
    if kind := _regrouping(values, keys, has_take=steps.Take in types):
        factors = (step.operands[1] for step in every if isinstance(step, steps.Multiply))
        return kind, next((factor.value for factor in factors if isinstance(factor, steps.Fill)), 0)
    if any(isinstance(step, steps.Take) and len(set(step.indices)) < len(step.indices) for step in every):
        return MoveKind.REPEATED, 0
    for step in every:
        match step:
            case steps.Join(operands=(*_, steps.Fill() as padding)):
                return MoveKind.PADDED, padding.shape[step.axis]
            case steps.Add(operands=(_, steps.Fill(value=offset))):
                return MoveKind.OFFSET, offset
            case steps.Multiply(operands=(_, steps.Fill(value=number))):
                return MoveKind.SCALED, number
    plain = {steps.Take: MoveKind.REORDERED, steps.Permute: MoveKind.TRANSPOSED, steps.Reshape: MoveKind.RESHAPED}
    return next((kind for own, kind in plain.items() if own in types), MoveKind.RENAMED), 0


def _regrouping(values: list[Step], keys: list[steps.Key], has_take: bool) -> MoveKind | None:
    """Return how old tensors were joined or shared out, or None if each gives one new tensor."""
    source_counts = [len(steps.keys_in(value)) for value in values]
    is_joined = max(source_counts) > 1
    is_shared = sum(source_counts) > len(keys)
    old_rank = max(len(key.shape) for key in keys)
    new_rank = max(len(value.shape) for value in values)
    if is_joined and is_shared:
        return MoveKind.REGROUPED
    if is_joined:
        return MoveKind.STACKED if new_rank > old_rank else MoveKind.FUSED
    if not is_shared:
        return None
    if not has_take:
        return MoveKind.COPIED
    return MoveKind.UNSTACKED if new_rank < old_rank else MoveKind.SPLIT
