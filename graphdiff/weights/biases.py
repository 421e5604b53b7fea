"""Where two layers' results are added, only the sum of their biases counts. An LSTM may store two, or one."""

from collections.abc import Sequence

from msgspec.structs import replace

from graphdiff.weights import steps
from graphdiff.weights.equations import Choices, gathered
from graphdiff.weights.rows import Row, pair_rows
from graphdiff.weights.steps import Step
from graphdiff.weights.wiring import Layer, Pool, RowOp, RowOpKind

Pair = tuple[Pool, Pool, Choices]


def with_biases_moved(pairs: Sequence[Pair]) -> list[Pair]:
    """Return the pairs, with each old bias that has no place added to that of the other term of its sum."""
    biases: dict[int, Step] = {}  # by their layer's first row
    unplaced: dict[int, Row] = {}  # by the row that takes it in
    for old, new, choices in pairs:
        if any(_bias(layer) and any(layer.summands) for layer in old) and not all(layer.chain for layer in new):
            for (target, _), (place, row) in pair_rows(old, new, choices.rows).items():
                layer = old[place]
                if (bias := _bias(layer)) and not new[target].chain and layer.summands and layer.summands[row]:
                    biases[layer.first_row], unplaced[layer.summands[row]] = bias, (layer.first_row, row)

    def taking_in(layer: Layer) -> Layer:
        sources = [unplaced.get(layer.first_row + row) for row in range(len(layer.summands))]
        if not any(sources) or (layer.chain and not _bias(layer)):
            return layer
        moved = gathered({source[0]: biases[source[0]] for source in sources if source}, sources)
        return replace(layer, chain=[RowOp(RowOpKind.SHIFT, (steps.add(_bias(layer) or steps.fill(0), moved),))])

    return [(list(map(taking_in, old)) if unplaced else old, new, choices) for old, new, choices in pairs]


def _bias(layer: Layer) -> Step | None:
    """Return the layer's bias, if its chain holds nothing else."""
    is_plain = [op.kind for op in layer.chain] == [RowOpKind.SHIFT]
    return layer.chain[0].vectors[0] if is_plain and layer.chain[0].vectors[0].shape == (layer.rows,) else None
