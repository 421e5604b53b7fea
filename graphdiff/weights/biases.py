"""Where two layers' results are added, only the sum of their biases counts. An LSTM may store two, or one."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from graphdiff.weights import steps
from graphdiff.weights.equations import Choices, gathered
from graphdiff.weights.rows import Row, pair_rows
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Layer, Pool, RowOp, RowOpKind

Pair = tuple[Pool, Pool, Choices]


def with_biases_moved(pairs: Sequence[Pair]) -> list[Pair]:
    """Return the pairs, with each old bias that the new layer lacks added to that of the other term of its sum."""
    biases: dict[int, Step] = {}  # by the number of their layer's first row
    moved: dict[int, Row] = {}  # by the number of the row that takes it in: a key of `biases`, and a row of that bias
    for old, new, choices in pairs:
        has_biased_term = any(_bias(layer) and any(layer.summands) for layer in old)
        if not has_biased_term or all(layer.row_ops for layer in new):
            continue
        for (new_place, _), (old_place, row) in pair_rows(old, new, choices.rows).items():
            layer = old[old_place]
            bias = _bias(layer)
            if bias and not new[new_place].row_ops and layer.summands and layer.summands[row]:
                biases[layer.first_row] = bias
                moved[layer.summands[row]] = layer.first_row, row
    if not moved:
        return list(pairs)
    return [([_with_biases(layer, biases, moved) for layer in old], new, choices) for old, new, choices in pairs]


def _with_biases(layer: Layer, biases: Mapping[int, Step], moved: Mapping[int, Row]) -> Layer:
    """Return the layer, with the biases that were moved to its rows added to its own."""
    sources = [moved.get(layer.first_row + row) for row in range(len(layer.summands))]
    own = _bias(layer)
    if not any(sources) or (layer.row_ops and not own):
        return layer
    parts = {key: biases[key] for key, _ in filter(None, sources)}
    total = steps.add(own or steps.fill(0), gathered(parts, sources))
    return replace(layer, row_ops=[RowOp(RowOpKind.SHIFT, (total,))])


def _bias(layer: Layer) -> Step | None:
    """Return the layer's bias, or None unless adding a value to each row is its only row op."""
    if [op.kind for op in layer.row_ops] != [RowOpKind.SHIFT]:
        return None
    bias = layer.row_ops[0].vectors[0]
    return bias if bias.shape == (layer.rows,) else None
