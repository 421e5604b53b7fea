"""Say how each weight is drawn. Real weights hide edits behind zero-initialised branches, and change in training."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from graphdiff.graph.model import show_shape
from graphdiff.graph.names import last

# Only a vector's name can tell a scale from a shift in the same way on both sides of a rewrite.
_SCALE = re.compile(r"weight|gamma|scale|gain|^g$|_g$|original0")
_SHIFT = re.compile(r"mean|bias|beta|shift|avg|mu")
_SPREAD_OF_A_VECTOR = 0.3
_RANK = 16
_SHORTEST_FACTORED, _FEWEST_FACTORED = 4 * _RANK, 1 << 15  # a smaller matrix is as quick to draw in full


class WeightDraw(NamedTuple):
    """Values that are uniform within `spread` of `centre`. The same seed gives the same values everywhere."""

    seed: str
    shape: tuple[int, ...]
    centre: float
    spread: float
    is_complex: bool
    has_either_sign: bool = False  # about a quarter of the values are negated
    rank: int = 0  # if given, the values are a product of two thin factors, and as large on average

    @property
    def form(self) -> str:
        """The shape and the kind of values. Two weights of one form can get the same values."""
        kind = ("+" if self.centre else "") + ("j" if self.is_complex else "")
        return show_shape(self.shape) + kind + (f" of rank {self.rank}" if self.rank else "")


class GivenWeight(NamedTuple):
    """Values that the caller makes, anew each time that they are needed."""

    shape: tuple[int, ...]
    values: Callable[[], Any]


Draws = Mapping[str, WeightDraw]  # by name, in the order of first use
Weights = Mapping[str, WeightDraw | GivenWeight]  # a tensor that is left out keeps its own values


def draw_for(name: str, shape: tuple[int, ...], is_parameter: bool, is_complex: bool, all_positive: bool) -> WeightDraw:
    """Return a draw that is seeded by the name. `all_positive` is for vectors of which the model takes a root."""
    own_name = last(name).lower()
    if sum(size > 1 for size in shape) > 1 or (len(shape) > 1 and own_name == "weight"):
        return WeightDraw(name, shape, 0, math.sqrt(3 / (math.prod(shape[1:]) or 1)), is_complex)
    is_scale = bool(_SCALE.search(own_name)) if is_parameter else not _SHIFT.search(own_name)
    return WeightDraw(name, shape, float(is_scale or all_positive or not shape), _SPREAD_OF_A_VECTOR, is_complex)


def with_factors(draws: Draws, is_forced: bool = False) -> Draws:
    """Return the draws with a rank for each large matrix, kernel or stack, and if forced for each small one too."""
    found = dict(draws)
    for name, draw in draws.items():
        if draw.centre or draw.is_complex or len(draw.shape) < 2:
            continue
        *stack, rows, columns = matrix_shape(draw.shape)
        is_large = min(rows, columns) >= _SHORTEST_FACTORED and math.prod(draw.shape) >= _FEWEST_FACTORED
        if is_large or (is_forced and min(rows, columns) > 1):
            # Only one axis of an expert is summed over. Scaled for both, a large one would give next to nothing.
            spread = math.sqrt(3 / math.sqrt(rows * columns)) if stack else draw.spread
            found[name] = draw._replace(rank=_RANK, spread=spread)
    return found


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of a stack of matrices as it is, and that of any other weight as one matrix.

    The shape alone decides, since both sides of a rewrite must get the same values whatever they do with them.
    """
    is_stack = len(shape) == 3 and min(shape[1:]) >= _SHORTEST_FACTORED and shape[0] <= max(shape[1:])
    return shape if is_stack else (shape[0], math.prod(shape[1:]))


def seeded_by_order(weights: Draws) -> Draws:
    """Return the draws seeded by their order among the weights of one form, which a rename leaves as it is."""
    counts: Counter[str] = Counter()
    reseeded = {}
    for name, draw in weights.items():
        counts[draw.form] += 1
        reseeded[name] = draw._replace(seed=f"{draw.form} {counts[draw.form]}")
    return reseeded
