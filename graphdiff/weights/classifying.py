"""Classify the steps of a conversion as the moves that its author made."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise

from graphdiff.weights import steps
from graphdiff.weights.conversion import Conversion, Heads
from graphdiff.weights.equations import Choices
from graphdiff.weights.move import Move, MoveKind, Order, layer_of
from graphdiff.weights.rows import Row, pair_rows
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import LayerKind, Pool, Role


def moves_of(conversion: Conversion) -> list[Move]:
    """Return what the conversion does, without the tensors that it leaves as they are."""
    moves = (_move(conversion, names) for names in _components(conversion))
    return [move for move in moves if move.kind is not MoveKind.RENAMED or move.old != move.new]


def orders_of(old: Pool, new: Pool, choices: Choices) -> Iterator[Order]:
    """Yield how the rows and columns of a pair of pools are arranged."""
    if choices.columns:
        yield Order.OTHER_COLUMNS if new[0].kind is LayerKind.PRODUCT else Order.OTHER_ROWS
    pairs = pair_rows(old, new, choices.rows) if new[0].kind is LayerKind.PRODUCT else {}
    if len(old) < len(new):
        old, new, pairs = new, old, {source: row for row, source in pairs.items()}

    def part(row: Row) -> tuple[int, int, Role]:
        return row[0], pairs[row][0], new[row[0]].arrivals[row[1]].role

    runs = [(own, [pairs[row][1] for row in rows]) for own, rows in groupby(sorted(pairs), part)]
    head_size, lengths = max(layer.head_size for layer in new), {len(rows) for _, rows in runs}
    if len(runs) > len({own for own, _ in runs}):
        yield Order.BY_ROW if lengths == {1} else Order.BY_HEAD if lengths == {head_size} else Order.BY_GROUP
    if roles := {own[2] for own, rows in runs if any(first > second for first, second in pairwise(rows))}:
        yield Order.ROTARY if roles <= {Role.QUERY, Role.KEY} else Order.OTHER_ROWS
    elif len(old) == len(new) and len(runs) == len({own for own, _ in runs}):
        if any(row[1] != source[1] for row, source in pairs.items()):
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
    groups: dict[tuple[bool, str], list[str]] = {}
    for name, value in conversion.values.items():
        if keys := steps.keys_in(value):
            links = [(True, layer_of(name)), *((False, layer_of(key.name)) for key in keys)]
            found = list({id(groups[link]): groups[link] for link in links if link in groups}.values()) or [[]]
            for other in found[1:]:
                found[0] += other
                groups |= {link: found[0] for link, group in groups.items() if group is other}
            found[0].append(name)
            groups |= dict.fromkeys(links, found[0])
    return list({id(group): group for group in groups.values()}.values())


def _move(conversion: Conversion, names: list[str]) -> Move:
    values = [conversion.values[name] for name in names]
    keys = list(dict.fromkeys(key for value in values for key in steps.keys_in(value)))
    orders = tuple(dict.fromkeys(order for name in names for order in conversion.orders.get(name, ())))
    kind, number = _kind(values, keys)
    is_moved = any(isinstance(step, steps.Take) for value in values for step in steps.walk(value))
    return Move(
        kind,
        tuple(key.name for key in keys),
        tuple(names),
        orders if is_moved and kind is not MoveKind.REPEATED else (),
        number,
    )


def _kind(values: list[Step], keys: list[steps.Key]) -> tuple[MoveKind, float]:
    every = [step for value in values for step in steps.walk(value)]
    if any(isinstance(step, steps.WeightNorm | steps.Length) for step in every):
        return MoveKind.NORM_ADDED if steps.Length in map(type, every) else MoveKind.NORM_FOLDED, 0
    computed = (s for s in every if isinstance(s, steps.Add | steps.Multiply | steps.MatMul))
    if any(all(map(steps.keys_in, step.operands)) for step in computed):
        return MoveKind.FOLDED, 0
    uses = [len(steps.keys_in(value)) for value in values]
    is_joined, is_shared = max(uses) > 1, sum(uses) > len(keys)
    old_rank, new_rank = (max(len(step.shape) for step in side) for side in (keys, values))
    numbers = (step.operands[1] for step in every if isinstance(step, steps.Multiply))
    factor = next((number.value for number in numbers if isinstance(number, steps.Fill)), 0)
    if is_joined:
        return MoveKind.REGROUPED if is_shared else MoveKind.STACKED if new_rank > old_rank else MoveKind.FUSED, factor
    if is_shared and not any(isinstance(step, steps.Take) for step in every):
        return MoveKind.COPIED, factor
    if is_shared:
        return MoveKind.UNSTACKED if new_rank < old_rank else MoveKind.SPLIT, factor
    if any(isinstance(step, steps.Take) and len(set(step.indices)) < len(step.indices) for step in every):
        return MoveKind.REPEATED, 0
    for step in every:
        if isinstance(step, steps.Add | steps.Multiply | steps.Join) and isinstance(
            end := step.operands[-1], steps.Fill
        ):
            if isinstance(step, steps.Join):
                return MoveKind.PADDED, end.shape[step.axis]
            return MoveKind.OFFSET if isinstance(step, steps.Add) else MoveKind.SCALED, end.value
    plain = {steps.Take: MoveKind.REORDERED, steps.Permute: MoveKind.TRANSPOSED, steps.Reshape: MoveKind.RESHAPED}
    return next((kind for own, kind in plain.items() if own in map(type, every)), MoveKind.RENAMED), 0
