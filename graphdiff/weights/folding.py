"""Work what the new model lacks into the old layer beside it: a norm, a scale, LoRA or a parallel branch."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from msgspec.structs import replace

from graphdiff.weights import steps
from graphdiff.weights.pairing import pair_pools
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Layer, LayerKind, Pool, RowOp, RowOpKind, pools_of


def folded(old: Sequence[Layer], new: Sequence[Pool]) -> list[Layer]:
    """Return the old layers, with those for which the new model has no place folded into others where possible."""
    layers = dict(enumerate(old))
    spare, _ = _spare_layers(layers, new)
    for index, layer in enumerate(old):
        first = layers.get(layer.follows[0]) if layer.follows else None
        if layer.follows and first and layer.kind is LayerKind.PRODUCT:
            is_spare = id(old[layer.follows[0]]) in spare if first.kind is LayerKind.SCALE else id(layer) in spare
            is_spare = is_spare or _is_lost_adapter(layer, first, old, new)
            if is_spare and (composed := _composed(first, layer, layer.follows[1])):
                layers[index] = composed
    absorbed = {layer.follows[0] for index, layer in enumerate(old) if layer.follows and layers[index] is not layer}
    layers = {index: layer for index, layer in layers.items() if index not in absorbed}

    spare, overfull = _spare_layers(layers, new)
    sums: dict[int, list[int]] = {}
    for index, layer in layers.items():
        sums.setdefault(layer.adds_to[0] if layer.adds_to else index, []).append(index)
    for terms in (terms for terms in sums.values() if len(terms) > 1):
        terms.sort(key=lambda index: id(layers[index]) in spare)
        branches = {index for index in terms if id(layers[index]) in spare | overfull}
        for main, index in combinations(terms, 2):  # a residual sum also has terms that read other inputs
            if (
                index in branches
                and {main, index} <= layers.keys()
                and (summed := _summed(layers[main], layers[index]))
            ):
                layers[main] = summed
                del layers[index]
    return list(layers.values())


def with_sums_joined(layers: Sequence[Layer], others: Sequence[Layer]) -> list[Layer]:
    """Return the layers, with a sum of two products as one product of their joined inputs if the others have that."""
    own, other = (
        Counter(each.weight.shape for each in side if each.kind is LayerKind.PRODUCT) for side in (layers, others)
    )
    joined = dict(enumerate(layers))
    for index, second in enumerate(layers):
        first = joined.get(place := second.adds_to[0]) if second.adds_to and second.adds_to[0] != index else None
        if (
            first
            and first.kind is second.kind is LayerKind.PRODUCT
            and (first.rows, first.kernel) == (second.rows, second.kernel)
        ):
            shape = first.rows, first.weight.shape[1] + second.weight.shape[1]
            if own[shape] < other[shape] and own[first.weight.shape] > other[first.weight.shape]:
                (left, bias), (right, shift) = (
                    _affine(each, each.adds_to[1] if each.adds_to else 1) for each in (first, second)
                )
                chain = [RowOp(RowOpKind.SHIFT, (bias,))] if steps.keys_in(bias := steps.add(bias, shift)) else []
                weight, marks = steps.join([left, right], 1), first.marks + second.marks
                joined[place] = replace(first, kind=LayerKind.ABSORBED)
                joined[index] = replace(
                    second, weight=weight, marks=marks, samples=[], chain=chain, follows=None, adds_to=None
                )
    return list(joined.values())


def adapted(layer: Layer, chain: Sequence[RowOp]) -> tuple[Step | None, list[RowOp | None]]:
    """Fit a layer to another chain. Return a factor for its rows or None, and the op for each place that gets one."""
    own, kinds = list(layer.chain), [op.kind for op in chain]
    if [op.kind for op in own[:2]] == [RowOpKind.SHIFT, RowOpKind.NORMALISE] and kinds[:1] == [RowOpKind.NORMALISE]:
        (bias,), (mean, variance) = own.pop(0).vectors, own[0].vectors
        own[0] = replace(own[0], vectors=(steps.add(mean, _negated(bias)), variance))
    rest = list(own)
    placed = [rest.pop(0) if rest and rest[0].kind is kind else None for kind in kinds]
    if not rest:
        return None, placed
    scale, shift = _collapsed(layer)
    ops: list[RowOp | None] = [None] * len(kinds)
    if RowOpKind.SHIFT in kinds:
        ops[kinds.index(RowOpKind.SHIFT)] = RowOp(RowOpKind.SHIFT, (shift,))
    if layer.kind is LayerKind.SCALE and kinds[0] is RowOpKind.SCALE:
        ops[0] = RowOp(RowOpKind.SCALE, (scale,))
    return scale, ops


def scaled_rows(matrix: Step, scale: Step) -> Step:
    return steps.multiply(matrix, steps.reshape(scale, (steps.size(scale), 1)))


def _is_lost_adapter(up: Layer, down: Layer, old: Sequence[Layer], new: Sequence[Pool]) -> bool:
    """Return True for two layers in a row that are added to a layer beside them, if the new model has no such pair.

    Pairing by size cannot tell, since the second may have the shape of the layer beside it.
    """
    if not up.adds_to or down.kind is not LayerKind.PRODUCT:
        return False
    terms = (layer for layer in old if layer.adds_to and layer.adds_to[0] == up.adds_to[0])
    if not any(layer.source == down.source and layer.rows == up.rows for layer in terms):
        return False
    return not any(each.follows and each.weight.shape == up.weight.shape for pool in new for each in pool)


def _spare_layers(layers: dict[int, Layer], new: Sequence[Pool]) -> tuple[set[int], set[int]]:
    """Return the ids of the layers whose pool has no partner, and of those whose pool has more rows than that."""
    pools = pools_of(list(layers.values()))
    room = {a: sum(layer.rows for layer in new[b]) for b, a in pair_pools(pools, new).items()}
    overfull = (pool for a, pool in enumerate(pools) if sum(layer.rows for layer in pool) > room.get(a, math.inf))
    spare = (pool for a, pool in enumerate(pools) if a not in room)
    return {id(layer) for pool in spare for layer in pool}, {id(layer) for pool in overfull for layer in pool}


def _collapsed(layer: Layer) -> tuple[Step, Step]:
    """Return the one scale and the one shift for each row that do what the layer's chain does."""
    scale: Step = steps.fill(1, (layer.rows,))
    shift: Step = steps.fill(0, (layer.rows,))
    for op in layer.chain:
        factor = op.vectors[0]
        if op.kind is RowOpKind.NORMALISE:
            shift = steps.add(shift, _negated(op.vectors[0]))
            factor = steps.power(steps.add(op.vectors[1], steps.fill(op.epsilon)), -0.5)
        if op.kind is RowOpKind.SHIFT:
            shift = steps.add(shift, op.vectors[0])
        else:
            scale, shift = steps.multiply(scale, factor), steps.multiply(shift, factor)
    return scale, shift


def _affine(layer: Layer, gain: float = 1.0) -> tuple[Step, Step]:
    """Return a product's matrix or a scale's vector, and the bias, with the chain and a number worked in."""
    scale, shift = (steps.multiply(each, steps.fill(gain)) for each in _collapsed(layer))
    return scaled_rows(layer.weight, scale) if layer.kind is LayerKind.PRODUCT else scale, shift


def _composed(first: Layer, second: Layer, gain: float) -> Layer | None:
    """Return the one layer that does what two do in turn, if there is one."""
    (weight, bias), (rows, columns), span = _affine(first, gain), second.weight.shape, math.prod(second.kernel)
    if columns != first.rows * span or (span > 1 and first.kind is LayerKind.PRODUCT):
        return None

    def by_column(vector: Step) -> Step:
        return steps.reshape(steps.broadcast(steps.reshape(vector, (first.rows, 1)), (first.rows, span)), (1, columns))

    shift = steps.flat(steps.matmul(second.weight, steps.reshape(by_column(bias), (columns, 1))))
    chain = list(second.chain)
    if any(op.kind is not RowOpKind.SCALE for op in first.chain):
        own = chain.pop(0).vectors[0] if chain and chain[0].kind is RowOpKind.SHIFT else steps.fill(0, (rows,))
        chain.insert(0, RowOp(RowOpKind.SHIFT, (steps.add(own, shift),)))
    if first.kind is LayerKind.SCALE:
        matrix, kernel, marks = steps.multiply(second.weight, by_column(weight)), second.kernel, first.marks * span
    else:
        matrix, kernel, marks = steps.matmul(second.weight, weight), first.kernel, first.marks
    reading = {"source": first.source, "marks": marks, "samples": first.samples, "follows": first.follows}
    return replace(second, weight=matrix, chain=chain, kernel=kernel, **reading)


def _summed(main: Layer, branch: Layer) -> Layer | None:
    """Return the one layer that gives the sum of two which read one input, if there is one."""
    if main.kind is not LayerKind.PRODUCT or main.source != branch.source or main.rows != branch.rows:
        return None
    (matrix, bias), (other, shift) = (_affine(each, each.adds_to[1] if each.adds_to else 1) for each in (main, branch))
    channels = matrix.shape[1] // math.prod(main.kernel)
    if branch.kind is LayerKind.SCALE:
        other = steps.reshape(other, (main.rows, 1)) if channels == 1 else steps.Diagonal(other.shape * 2, (other,))
    kernel = branch.kernel or (1,) * len(main.kernel)
    if len(kernel) != len(main.kernel) or other.shape[1] != channels * math.prod(kernel):
        return None
    other = steps.reshape(other, (main.rows, channels, *kernel))
    for axis, (own, wanted) in enumerate(zip(kernel, main.kernel, strict=True), 2):
        if own > wanted or (wanted - own) % 2:
            return None
        other = steps.padded(other, axis, (wanted - own) // 2, (wanted - own) // 2)
    bias = steps.add(bias, shift)
    chain = [RowOp(RowOpKind.SHIFT, (bias,))] if steps.keys_in(bias) else []
    return replace(main, weight=steps.add(matrix, steps.reshape(other, matrix.shape)), chain=chain, adds_to=None)


def _negated(step: Step) -> Step:
    return steps.multiply(step, steps.fill(-1))
