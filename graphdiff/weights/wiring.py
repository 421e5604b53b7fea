"""How a model uses its weights, however its code spells that: what each layer reads, and where its rows arrive."""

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
    """Where a row of a layer's result arrives."""

    UNUSED = 0
    QUERY = auto()
    KEY = auto()
    VALUE = auto()
    OTHER = auto()


class Arrival(NamedTuple):
    """Rows that are combined on the way, as a gate's and its value's or a rotary pair, have one arrival."""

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


class Layer(Struct):
    kind: LayerKind
    weight: Step  # a product's rows by its columns, a scale's first vector, or a table's key
    source: int = -1  # is equal for layers that read one tensor
    marks: list[float] = []  # a mean of what each column read
    samples: list[float] = []  # a mean of each sample that was read, sorted; empty if there were many
    kernel: Shape = ()
    chain: list[RowOp] = []
    arrivals: list[Arrival] = []  # of each row of a product
    first_uses: list[int] = []  # rise with the time at which an elementwise op first read each row
    first_row: int = 0  # the rows of all products are numbered from 1
    summands: list[int] = []  # the number of the row that each row is added to, or 0
    head_size: int = 0  # of the attention at which its rows arrive
    follows: tuple[int, float] | None = None  # the layer whose result it reads, and the number that multiplied that
    adds_to: tuple[int, float] | None = None  # likewise, the first layer of the sum that its result is a term of
    factors: list[float] = []  # the numbers that anything was multiplied by, from here to the next layer
    lowest_id: int | None = None  # that was looked up in it

    @property
    def rows(self) -> int:
        return self.weight.shape[0] if self.kind is LayerKind.PRODUCT else steps.size(self.weight)

    @property
    def is_blank(self) -> bool:
        """True if it read only zeros, as a recurrent layer does in its first step."""
        return not any(self.marks)

    @property
    def names(self) -> list[str]:
        vectors = (vector for op in self.chain for vector in op.vectors)
        return [key.name for step in (self.weight, *vectors) for key in steps.keys_in(step)]


class Wiring(Struct):
    layers: list[Layer]  # in the order of first use
    outputs: list[Sketch] = []


def has_idle_experts(wiring: Wiring, weights: Iterable[str]) -> bool:
    """Return True if a run used only some of the weights with like names, or only a part of a stack."""
    used, read = {name for layer in wiring.layers for name in layer.names}, Counter[steps.Key]()
    for layer in wiring.layers:
        read.update({key: steps.size(layer.weight) for key in steps.keys_in(layer.weight) if len(key.shape) == 3})
    stems = set(map(stem, used))
    is_idle = any(name not in used and stem(name) in stems for name in weights)
    return is_idle or any(count < steps.size(key) for key, count in read.items())


Pool = list[Layer]  # products that read one input, and so could be one layer; any other layer is alone


def pools_of(layers: Sequence[Layer]) -> list[Pool]:
    pools: list[Pool] = []
    for layer in (layer for layer in layers if layer.kind is not LayerKind.ABSORBED):
        earlier = reversed(pools) if layer.kind is LayerKind.PRODUCT else ()
        if pool := next((each for each in earlier if _is_one_pool(each[0], layer)), None):
            pool.append(layer)
        else:
            pools.append([layer])
    return pools


def _is_one_pool(first: Layer, second: Layer) -> bool:
    if second.is_blank:  # zeros tell nothing, but the gates of one recurrent step arrive together
        return first.marks == second.marks and bool(first.arrivals) and first.arrivals[:1] == second.arrivals[:1]
    return first.kind is second.kind and read_alike(first, second, tolerance=tolerances.SAME_OPERAND)


def read_alike(first: Layer, second: Layer, columns: Sequence[int] | None = None, tolerance: float = CLOSE) -> bool:
    """Return True if two layers read the same values, or one of them only some of the samples, as an expert does.

    `columns` holds the first layer's column for each of the second's.
    """
    if len(first.marks) != len(second.marks):
        return False
    marks = map(first.marks.__getitem__, columns) if columns else first.marks
    if all(abs(x - y) <= tolerance for x, y in zip(marks, second.marks, strict=True)):
        return True
    few, many = sorted((first.samples, second.samples), key=len)
    return 0 < len(few) < len(many) and all(_distance(each, many) <= tolerance for each in few[:_SAMPLES_TRIED])


def _distance(value: float, ordered: Sequence[float]) -> float:
    place = bisect.bisect(ordered, value)
    return min((abs(value - each) for each in ordered[max(place - 1, 0) : place + 1]), default=math.inf)
