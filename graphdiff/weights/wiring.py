"""How a model uses its weights, however its code spells that.

    q, k = rotate(x @ Wq.T + bq), rotate(x @ Wk.T)
    attention(q, k, v)

`Wq` and `Wk` are two *layers*. A *row* of a layer is one feature of its result, and a *column* one of its input.
The two read the same `x`, so they could be fused into one layer: they are a *pool*.
`+ bq` treats each row by itself, straight after the layer: it is a *row op* of `Wq`.
Each row then passes elementwise ops until an op mixes it with others, here the attention. That is its *arrival*.
"""

import bisect
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from msgspec import Struct

from graphdiff.graph import tolerances
from graphdiff.graph.names import stem
from graphdiff.graph.probe import Sketch
from graphdiff.weights import steps
from graphdiff.weights.steps import Shape, Step

CLOSE = tolerances.CONVERTED
_SAMPLES_TRIED = 8


class LayerKind(IntEnum):
    PRODUCT = auto()  # a matrix product or a convolution
    SCALE = auto()  # a factor for each feature, as in a norm
    TABLE = auto()  # any other use, such as an embedding or a class token
    ABSORBED = auto()  # another layer now stands for it; it only keeps the places of the others


class Role(IntEnum):
    """What a row of a layer's result is to the op at which it arrives."""

    UNUSED = 0
    QUERY = auto()
    KEY = auto()
    VALUE = auto()
    OTHER = auto()


class Arrival(NamedTuple):
    """The first op that mixes a row with others, and the row's place in that op's operand.

    Rows that are combined on the way, as a gate's and its value's or a rotary pair, have one arrival.
    """

    event: int  # counts the ops at which rows arrive
    position: int
    role: Role


class RowOpKind(IntEnum):
    SHIFT = auto()
    SCALE = auto()
    NORMALISE = auto()  # by a stored mean and variance


class RowOp(Struct, frozen=True):
    """An op that treats each row of a layer's result by itself, straight after the layer."""

    kind: RowOpKind
    vectors: tuple[Step, ...]
    epsilon: float = 0.0


class Link(NamedTuple):
    """A reference from one layer to another."""

    layer: int  # its index in the wiring
    gain: float  # the number that the code multiplies by on the way


class Layer(Struct):
    """One use of a weight in a run, with what it read and where its result went."""

    kind: LayerKind
    weight: Step  # a product's rows by its columns, a scale's first vector, or a table's key
    source: int = -1  # is equal for layers that read one tensor
    column_means: list[float] = []  # of what each column read
    sample_means: list[float] = []  # of each sample that was read, sorted; empty if there were many
    kernel: Shape = ()
    row_ops: list[RowOp] = []
    arrivals: list[Arrival] = []  # of each row of a product
    first_uses: list[int] = []  # rise with the time at which an elementwise op first read each row
    first_row: int = 0  # the rows of all products are numbered from 1
    summands: list[int] = []  # the number of the row that each row is added to, or 0
    head_size: int = 0  # of the attention at which its rows arrive
    follows: Link | None = None  # to the layer whose result it reads
    adds_to: Link | None = None  # to the first layer of the sum that its result is a term of
    factors: list[float] = []  # the numbers that anything was multiplied by, from here to the next layer
    lowest_id: int | None = None  # that was looked up in it

    @property
    def rows(self) -> int:
        return self.weight.shape[0] if self.kind is LayerKind.PRODUCT else steps.size(self.weight)

    @property
    def gain_in_sum(self) -> float:
        return self.adds_to.gain if self.adds_to else 1

    @property
    def is_blank(self) -> bool:
        """True if it read only zeros, as a recurrent layer does in its first step."""
        return not any(self.column_means)

    @property
    def names(self) -> list[str]:
        """The names of the tensors that its weight and its row ops are made from."""
        vectors = (vector for op in self.row_ops for vector in op.vectors)
        return [key.name for step in (self.weight, *vectors) for key in steps.keys_in(step)]


class Wiring(Struct):
    layers: list[Layer]  # in the order of first use
    outputs: list[Sketch] = []


def has_idle_experts(wiring: Wiring, weights: Iterable[str]) -> bool:
    """Return True if a run used only some of the weights with like names, or only a part of a stack."""
    used = {name for layer in wiring.layers for name in layer.names}
    used_stems = {stem(name) for name in used}
    if any(name not in used and stem(name) in used_stems for name in weights):
        return True
    values_read = Counter[steps.Key]()  # of each stack of matrices
    for layer in wiring.layers:
        for key in steps.keys_in(layer.weight):
            if len(key.shape) == 3:
                values_read[key] += steps.size(layer.weight)
    return any(count < steps.size(key) for key, count in values_read.items())


Pool = list[Layer]  # products that read one input, and so could be one layer; any other layer is alone


def rows_in(pool: Pool) -> int:
    return sum(layer.rows for layer in pool)


def pools_of(layers: Sequence[Layer]) -> list[Pool]:
    """Return the layers in pools, in the order of first use."""
    pools: list[Pool] = []
    for layer in layers:
        if layer.kind is LayerKind.ABSORBED:
            continue
        pool = None
        if layer.kind is LayerKind.PRODUCT:
            pool = next((each for each in reversed(pools) if _is_one_pool(each[0], layer)), None)
        if pool:
            pool.append(layer)
        else:
            pools.append([layer])
    return pools


def _is_one_pool(first: Layer, second: Layer) -> bool:
    if second.is_blank:  # zeros tell nothing, but the gates of one recurrent step arrive together
        return (
            first.column_means == second.column_means
            and bool(first.arrivals)
            and first.arrivals[:1] == second.arrivals[:1]
        )
    return first.kind is second.kind and read_alike(first, second, tolerance=tolerances.SAME_OPERAND)


def read_alike(first: Layer, second: Layer, columns: Sequence[int] | None = None, tolerance: float = CLOSE) -> bool:
    """Return True if two layers read the same values, or one of them only some of the samples, as an expert does.

    `columns` holds the first layer's column for each of the second's.
    """
    if len(first.column_means) != len(second.column_means):
        return False
    means = [first.column_means[column] for column in columns] if columns else first.column_means
    if all(abs(x - y) <= tolerance for x, y in zip(means, second.column_means, strict=True)):
        return True
    few, many = sorted((first.sample_means, second.sample_means), key=len)
    return 0 < len(few) < len(many) and all(
        _distance_to_nearest(each, many) <= tolerance for each in few[:_SAMPLES_TRIED]
    )


def _distance_to_nearest(value: float, ordered: Sequence[float]) -> float:
    place = bisect.bisect(ordered, value)
    return min((abs(value - each) for each in ordered[max(place - 1, 0) : place + 1]), default=math.inf)
