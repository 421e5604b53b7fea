"""The algebra of conversions, held against NumPy on seeded random cases."""

import random

import numpy as np
import pytest

from graphdiff.weights import steps
from graphdiff.weights.columns import column_order
from graphdiff.weights.equations import Choices, equations
from graphdiff.weights.folding import folded
from graphdiff.weights.inverse import solve
from graphdiff.weights.pairing import pair_pools
from graphdiff.weights.wiring import Arrival, Layer, LayerKind, Link, Role, RowOp, RowOpKind

SEEDS = range(200)
INVERTIBLE = ["permute", "reshape", "shuffle", "cut and join", "add", "multiply"]


class Checkpoint(dict):
    """Random tensors, with the value of any step that is made from them."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def draw(self, name, *shape):
        self[name] = self.generator.uniform(0.5, 2, shape)
        return steps.key(name, shape)

    def value(self, step):
        operands = [self.value(operand) for operand in step.operands]
        compute = {
            steps.Key: lambda: self[step.name],
            steps.Fill: lambda: np.full(step.shape, step.value),
            steps.Permute: lambda x: x.transpose(step.axes),
            steps.Reshape: lambda x: x.reshape(step.shape),
            steps.Broadcast: lambda x: np.broadcast_to(x, step.shape),
            steps.Take: lambda x: x.take(step.indices, step.axis),
            steps.Join: lambda *parts: np.concatenate(parts, step.axis),
            steps.Power: lambda x: x**step.exponent,
            steps.Add: np.add,
            steps.Multiply: np.multiply,
            steps.MatMul: np.matmul,
            steps.Diagonal: np.diag,
        }[type(step)]
        result = compute(*operands)
        assert result.shape == step.shape
        return result

    def result(self, layer, x):
        """Return what a layer gives for one sample."""
        y = self.value(layer.weight) @ x if layer.kind is LayerKind.PRODUCT else x
        for op in layer.row_ops:
            first, *rest = map(self.value, op.vectors)
            if op.kind is RowOpKind.NORMALISE:
                y = (y - first) / np.sqrt(rest[0] + op.epsilon)
            else:
                y = y + first if op.kind is RowOpKind.SHIFT else y * first
        return y


def rearranged(rng, step, array, ops):
    """Return the step and the array after the same few random ops, none of which loses a value."""
    for _ in range(rng.randint(1, 6)):
        axis = rng.randrange(array.ndim)
        rows = rng.sample(range(array.shape[axis]), array.shape[axis])
        number = rng.choice([-2, -1, 0.5, 1, 2])
        match rng.choice(ops):
            case "permute":
                axes = rng.sample(range(array.ndim), array.ndim)
                step, array = steps.permute(step, axes), array.transpose(axes)
            case "reshape":
                array = array.reshape(rng.choice([(-1,), (2, -1), (-1, 1, 3), (2, 3, -1)]))
                step = steps.reshape(step, array.shape)
            case "shuffle":
                step, array = steps.take(step, axis, rows), array.take(rows, axis)
            case "cut and join":
                parts = [steps.take(step, axis, part) for part in (rows[:1], rows[1:]) if part]
                step, array = steps.join(parts, axis), array.take(rows, axis)
            case "pad":
                widths = [(1, 5) if each == axis else (0, 0) for each in range(array.ndim)]
                step, array = steps.padded(step, axis, 1, 5), np.pad(array, widths)
            case "add":
                step, array = steps.add(steps.fill(number), step), array + number
            case "multiply":
                step, array = steps.multiply(step, steps.fill(number)), array * number
    return step, array


def random_row_ops(rng, held, name, rows):
    """Return a random selection of a bias, a batch norm, a scale and a shift."""
    ops = [
        RowOp(RowOpKind.SHIFT, (held.draw(f"{name}.bias", rows),)),
        RowOp(RowOpKind.NORMALISE, (held.draw(f"{name}.mean", rows), held.draw(f"{name}.variance", rows)), 0.1),
        RowOp(RowOpKind.SCALE, (held.draw(f"{name}.gamma", rows),)),
        RowOp(RowOpKind.SHIFT, (held.draw(f"{name}.beta", rows),)),
    ]
    return [op for op in ops if rng.random() < 0.5]


def product(held, name, rows, reads, **fields):
    return Layer(LayerKind.PRODUCT, held.draw(name, rows, len(reads)), column_means=list(reads), **fields)


def test_cancelling_steps_keeps_their_values():
    for seed in SEEDS:
        held = Checkpoint(seed)
        step, expected = rearranged(random.Random(seed), held.draw("w", 2, 3, 4), held["w"], [*INVERTIBLE, "pad"])
        assert np.allclose(held.value(step), expected), seed


def test_solving_undoes_any_rearrangement():
    for seed in SEEDS:
        held = Checkpoint(seed)
        pattern, held["old"] = rearranged(random.Random(seed), held.draw("new", 2, 3, 4), held["new"], INVERTIBLE)
        expected = held.pop("new")
        solution = solve([(pattern, steps.key("old", pattern.shape))])
        assert np.allclose(held.value(solution["new"]), expected), seed


def test_a_tensor_with_a_row_that_nothing_read_stays_unsolved():
    assert solve([(steps.take(steps.key("new", (3, 2)), 0, [0, 2]), steps.key("old", (2, 2)))]) == {}


def test_the_order_of_columns_is_found_unless_a_value_is_another():
    for seed in SEEDS:
        rng = random.Random(seed)
        old = rng.sample(range(100), rng.randint(1, 24))
        order = rng.sample(range(len(old)), len(old))
        new = [old[column] for column in order]
        assert column_order(old, new) == tuple(order), seed
        new[rng.randrange(len(new))] += 0.5
        assert column_order(old, new) is None, seed


def test_pools_find_their_partners_in_any_order():
    for seed in SEEDS:
        rng, held = random.Random(seed), Checkpoint(seed)
        old = [[product(held, f"old{columns}", 2, [1.0] * columns)] for columns in range(1, 8)]
        kept = rng.sample(range(len(old)), rng.randint(0, len(old)))
        new = [[product(held, f"new{index}", 2, old[index][0].column_means)] for index in kept]
        assert pair_pools(old, new) == dict(enumerate(kept)), seed


@pytest.mark.parametrize("is_series", [True, False])
def test_two_folded_layers_give_what_they_gave_apart(is_series):
    for seed in SEEDS:
        rng, held = random.Random(seed), Checkpoint(seed)
        x, gain = held.value(held.draw("x", 4)), rng.choice([0.5, 1, 3])
        first = product(held, "first", 3, x, row_ops=random_row_ops(rng, held, "first", 3))
        ops = random_row_ops(rng, held, "second", 3)
        if is_series:
            second = product(held, "second", 3, held.result(first, x), row_ops=ops, follows=Link(0, gain))
            expected = held.result(second, gain * held.result(first, x))
        else:
            first.adds_to = Link(0, 1)
            second = product(held, "second", 3, x, row_ops=ops, adds_to=Link(0, gain))
            expected = held.result(first, x) + gain * held.result(second, x)
        (layer,) = folded([first, second], [[product(held, "new", 3, x)]])
        assert np.allclose(held.result(layer, x), expected), seed


def test_a_fused_layer_gives_each_row_where_its_old_layer_did():
    for seed in SEEDS:
        rng, held = random.Random(seed), Checkpoint(seed)
        x = held.value(held.draw("x", 4))
        old, expected = [], {}
        for role in (Role.QUERY, Role.KEY, Role.VALUE):
            arrivals = [Arrival(0, position, role) for position in range(2)]
            layer = product(held, role.name, 2, x, arrivals=arrivals, row_ops=random_row_ops(rng, held, role.name, 2))
            old.append(layer)
            expected.update(zip(arrivals, held.result(layer, x), strict=True))
        arrivals = rng.sample(list(expected), 6)
        new = product(held, "qkv", 6, x, arrivals=arrivals, row_ops=[RowOp(RowOpKind.SHIFT, (steps.key("b", [6]),))])
        held["b"] = np.zeros(6)  # a bias that no old layer has stays as it is built
        held.update({name: held.value(step) for name, step in solve(equations(old, [new], Choices())).items()})
        assert np.allclose(held.result(new, x), [expected[arrival] for arrival in arrivals]), seed
