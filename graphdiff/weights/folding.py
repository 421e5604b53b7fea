"""Fold a norm, a scale, LoRA or a parallel branch that the new model lacks into the adjacent linear layer.

B(A(x))        becomes one layer with the weight B @ A
W(x) + V(x)    becomes one layer with the weight W + V
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

from msgspec.structs import replace

from graphdiff.weights import steps
from graphdiff.weights.pairing import pair_pools
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Layer, LayerKind, Pool, RowOp, RowOpKind, pools_of, rows_in


def folded(old: Sequence[Layer], new: Sequence[Pool]) -> list[Layer]:
    """Return the old layers, with those for which the new model has no place folded into others where possible."""
    layers = _with_series_folded(old, new)
    return list(_with_branches_folded(layers, new).values())


def _with_series_folded(old: Sequence[Layer], new: Sequence[Pool]) -> dict[int, Layer]:
    """Return the old layers by index, with two in a row as one where the new model has only one."""
    layers = dict(enumerate(old))
    unpaired, _ = _surplus_layers(layers, new)
    absorbed = set()
    for index, second in enumerate(old):
        if not second.follows or second.kind is not LayerKind.PRODUCT:
            continue
        first_index, gain = second.follows
        first = layers[first_index]
        expected_to_go = first_index if first.kind is LayerKind.SCALE else index
        if expected_to_go not in unpaired and not _is_lost_adapter(second, first, old, new):
            continue
        if composed := _composed(first, second, gain):
            layers[index] = composed
            absorbed.add(first_index)
    return {index: layer for index, layer in layers.items() if index not in absorbed}


def _with_branches_folded(old: Mapping[int, Layer], new: Sequence[Pool]) -> dict[int, Layer]:
    """Return the old layers by index, with each surplus term of a sum added to a term that reads the same input."""
    layers = dict(old)
    unpaired, overfull = _surplus_layers(layers, new)
    surplus = unpaired | overfull
    sums: dict[int, list[int]] = {}
    for index, layer in layers.items():
        sums.setdefault(layer.adds_to.layer if layer.adds_to else index, []).append(index)
    for terms in sums.values():
        terms.sort(key=lambda index: index in unpaired)
        for main, branch in combinations(terms, 2):  # a residual sum also has terms that read other inputs
            if branch not in surplus or main not in layers or branch not in layers:
                continue
            if summed := _summed(layers[main], layers[branch]):
                layers[main] = summed
                del layers[branch]
    return layers


def with_sums_joined(layers: Sequence[Layer], others: Sequence[Layer]) -> list[Layer]:
    """Return the layers, with `W(x) + V(y)` as one layer that reads `cat(x, y)` if the other model has such a one."""
    own_count, other_count = _count_shapes(layers), _count_shapes(others)
    joined = list(layers)
    for index, second in enumerate(layers):
        if not second.adds_to or second.adds_to.layer == index:
            continue
        first = joined[second.adds_to.layer]
        are_products = first.kind is second.kind is LayerKind.PRODUCT
        if not are_products or (first.rows, first.kernel) != (second.rows, second.kernel):
            continue
        narrow = first.weight.shape
        wide = first.rows, narrow[1] + second.weight.shape[1]
        if own_count[wide] < other_count[wide] and own_count[narrow] > other_count[narrow]:
            joined[second.adds_to.layer] = replace(first, kind=LayerKind.ABSORBED)
            joined[index] = _side_by_side(first, second)
    return joined


def _count_shapes(layers: Sequence[Layer]) -> Counter[steps.Shape]:
    return Counter(layer.weight.shape for layer in layers if layer.kind is LayerKind.PRODUCT)


def _side_by_side(first: Layer, second: Layer) -> Layer:
    """Return the one layer that reads the inputs of both, and gives the sum of their results."""
    left, left_bias = _weight_and_bias(first, first.gain_in_sum)
    right, right_bias = _weight_and_bias(second, second.gain_in_sum)
    return replace(
        second,
        weight=steps.join([left, right], 1),
        column_means=first.column_means + second.column_means,
        sample_means=[],
        row_ops=_ops_for_bias(steps.add(left_bias, right_bias)),
        follows=None,
        adds_to=None,
    )


def adapted(layer: Layer, wanted: Sequence[RowOp]) -> tuple[Step | None, list[RowOp | None]]:
    """Return an old layer's row ops in the form of a new layer's, which are `wanted`.

    The first result is a factor for each row of the weight, or None if the weight stays. The second has the old
    values for each wanted op, or None where there are none.
    """
    kinds = [op.kind for op in wanted]
    unplaced = list(layer.row_ops)
    has_bias_before_norm = [op.kind for op in unplaced[:2]] == [RowOpKind.SHIFT, RowOpKind.NORMALISE]
    if has_bias_before_norm and kinds[:1] == [RowOpKind.NORMALISE]:  # the norm's mean takes the bias in
        (bias,) = unplaced.pop(0).vectors
        mean, variance = unplaced[0].vectors
        unplaced[0] = replace(unplaced[0], vectors=(steps.add(mean, _negated(bias)), variance))
    placed: list[RowOp | None] = []
    for kind in kinds:
        fits = bool(unplaced) and unplaced[0].kind is kind
        placed.append(unplaced.pop(0) if fits else None)
    if not unplaced:
        return None, placed
    scale, shift = _scale_and_shift(layer)
    placed = [None] * len(kinds)
    if RowOpKind.SHIFT in kinds:
        placed[kinds.index(RowOpKind.SHIFT)] = RowOp(RowOpKind.SHIFT, (shift,))
    if layer.kind is LayerKind.SCALE and kinds[0] is RowOpKind.SCALE:
        placed[0] = RowOp(RowOpKind.SCALE, (scale,))
    return scale, placed


def scaled_rows(matrix: Step, scale: Step) -> Step:
    return steps.multiply(matrix, steps.reshape(scale, (steps.size(scale), 1)))


def _is_lost_adapter(up: Layer, down: Layer, old: Sequence[Layer], new: Sequence[Pool]) -> bool:
    """Return True for two layers in a row that are added to a layer beside them, if the new model has no such pair.

    Pairing by size cannot tell, since the second may have the shape of the layer beside it.
    """
    if not up.adds_to or down.kind is not LayerKind.PRODUCT:
        return False
    terms = (layer for layer in old if layer.adds_to and layer.adds_to.layer == up.adds_to.layer)
    if not any(layer.source == down.source and layer.rows == up.rows for layer in terms):
        return False
    return not any(each.follows and each.weight.shape == up.weight.shape for pool in new for each in pool)


def _surplus_layers(layers: Mapping[int, Layer], new: Sequence[Pool]) -> tuple[set[int], set[int]]:
    """Return the indices of two kinds of old layer.

    The first are in a pool that the new model lacks. The second are in one that has fewer rows in the new model.
    """
    pools = pools_of(list(layers.values()))
    new_pools = {a: new[b] for b, a in pair_pools(pools, new).items()}
    index_of = {id(layer): index for index, layer in layers.items()}
    unpaired, overfull = set[int](), set[int]()
    for a, pool in enumerate(pools):
        indices = {index_of[id(layer)] for layer in pool}
        if a not in new_pools:
            unpaired |= indices
        elif rows_in(pool) > rows_in(new_pools[a]):
            overfull |= indices
    return unpaired, overfull


def _scale_and_shift(layer: Layer) -> tuple[Step, Step]:
    """Return the one scale and the one shift for each row that do what all the layer's row ops do."""
    scale: Step = steps.fill(1, (layer.rows,))
    shift: Step = steps.fill(0, (layer.rows,))
    for op in layer.row_ops:
        if op.kind is RowOpKind.SHIFT:
            shift = steps.add(shift, op.vectors[0])
            continue
        if op.kind is RowOpKind.NORMALISE:
            mean, variance = op.vectors
            shift = steps.add(shift, _negated(mean))
            factor = steps.power(steps.add(variance, steps.fill(op.epsilon)), -0.5)
        else:
            factor = op.vectors[0]
        scale = steps.multiply(scale, factor)
        shift = steps.multiply(shift, factor)
    return scale, shift


def _weight_and_bias(layer: Layer, gain: float) -> tuple[Step, Step]:
    """Return the weight and the bias that give `gain` times the layer's result. A scale's weight is a vector."""
    scale, shift = _scale_and_shift(layer)
    weight = steps.multiply(scale, steps.fill(gain))
    if layer.kind is LayerKind.PRODUCT:
        weight = scaled_rows(layer.weight, weight)
    return weight, steps.multiply(shift, steps.fill(gain))


def _composed(first: Layer, second: Layer, gain: float) -> Layer | None:
    """Return the one layer that computes `second(gain * first(x))`, or None if no layer can."""
    weight, bias = _weight_and_bias(first, gain)
    rows, columns = second.weight.shape
    taps = math.prod(second.kernel)  # a convolution has so many columns for each channel
    if columns != first.rows * taps or (taps > 1 and first.kind is LayerKind.PRODUCT):
        return None

    def by_column(vector: Step) -> Step:
        repeated = steps.broadcast(steps.reshape(vector, (first.rows, 1)), (first.rows, taps))
        return steps.reshape(repeated, (1, columns))

    row_ops = list(second.row_ops)
    if any(op.kind is not RowOpKind.SCALE for op in first.row_ops):  # the first has a bias
        carried = steps.flat(steps.matmul(second.weight, steps.reshape(by_column(bias), (columns, 1))))
        own: Step = steps.fill(0, (rows,))
        if row_ops and row_ops[0].kind is RowOpKind.SHIFT:
            own = row_ops.pop(0).vectors[0]
        row_ops.insert(0, RowOp(RowOpKind.SHIFT, (steps.add(own, carried),)))
    layer = replace(
        second, row_ops=row_ops, source=first.source, sample_means=first.sample_means, follows=first.follows
    )
    if first.kind is LayerKind.SCALE:
        matrix = steps.multiply(second.weight, by_column(weight))
        return replace(layer, weight=matrix, column_means=first.column_means * taps)
    matrix = steps.matmul(second.weight, weight)
    return replace(layer, weight=matrix, column_means=first.column_means, kernel=first.kernel)


def _summed(main: Layer, branch: Layer) -> Layer | None:
    """Return the one layer that gives the sum of two which read one input, or None if no layer can."""
    if main.kind is not LayerKind.PRODUCT or main.source != branch.source or main.rows != branch.rows:
        return None
    matrix, bias = _weight_and_bias(main, main.gain_in_sum)
    other, other_bias = _weight_and_bias(branch, branch.gain_in_sum)
    channels = matrix.shape[1] // math.prod(main.kernel)
    if branch.kind is LayerKind.SCALE and channels == 1:  # beside a depthwise convolution
        other = steps.reshape(other, (main.rows, 1))
    elif branch.kind is LayerKind.SCALE:
        other = steps.Diagonal(other.shape * 2, (other,))
    kernel = branch.kernel or (1,) * len(main.kernel)
    if len(kernel) != len(main.kernel) or other.shape[1] != channels * math.prod(kernel):
        return None
    other = steps.reshape(other, (main.rows, channels, *kernel))
    for axis, (own, wanted) in enumerate(zip(kernel, main.kernel, strict=True), 2):
        if own > wanted or (wanted - own) % 2:
            return None
        margin = (wanted - own) // 2
        other = steps.padded(other, axis, margin, margin)
    weight = steps.add(matrix, steps.reshape(other, matrix.shape))
    return replace(main, weight=weight, row_ops=_ops_for_bias(steps.add(bias, other_bias)), adds_to=None)


def _ops_for_bias(bias: Step) -> list[RowOp]:
    """Return the op that adds a bias, or no op if no stored tensor goes into that."""
    return [RowOp(RowOpKind.SHIFT, (bias,))] if steps.keys_in(bias) else []


def _negated(step: Step) -> Step:
    return steps.multiply(step, steps.fill(-1))
