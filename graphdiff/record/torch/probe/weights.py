"""Draw a model's weights. Real ones hide edits behind a zero-initialised branch, and change in training."""

import math
import re
from collections import Counter
from typing import NamedTuple

import torch

from graphdiff.graph.model import show_shape
from graphdiff.graph.names import last
from graphdiff.graph.probe import Drawn
from graphdiff.record.torch import noise
from graphdiff.record.torch.held import Held
from graphdiff.record.torch.provenance import Provenance

# Only a vector's name can tell a scale from a shift in the same way on both sides of a rewrite.
_SCALE = re.compile(r"weight|gamma|scale|gain|^g$|_g$|original0")
_SHIFT = re.compile(r"mean|bias|beta|shift|avg|mu")
_SPREAD_OF_A_VECTOR = 0.3


class Drawing(NamedTuple):
    seed: str
    shape: tuple[int, ...]
    centre: float
    spread: float
    is_complex: bool

    def values(self) -> torch.Tensor:
        if self.is_complex:
            return torch.view_as_complex(noise.uniform(self.seed, (*self.shape, 2), self.spread))
        drawn = noise.uniform(self.seed, self.shape, self.spread)
        return drawn.add_(self.centre) if self.centre else drawn


class Weights:
    def __init__(self, held: list[Held], all_positive: bool) -> None:
        """`all_positive` is for vectors of which the model takes a root or a logarithm."""
        learned = [each for each in held if each.provenance is Provenance.LEARNED]
        self._drawings = {id(each.tensor): _drawing(each, all_positive) for each in learned}
        self.listed = tuple(
            Drawn(drawing.seed, show_shape(drawing.shape) + "+" * bool(drawing.centre) + "j" * drawing.is_complex)
            for drawing in self._drawings.values()
        )

    def by_name(self) -> dict[int, Drawing]:
        return self._drawings

    def by_order(self) -> dict[int, Drawing]:
        """Seeded by the order of first use among tensors of one form, which a rename leaves as it is."""
        seen: Counter[str] = Counter()
        drawings = {}
        for (key, drawing), drawn in zip(self._drawings.items(), self.listed, strict=True):
            seen[drawn.form] += 1
            drawings[key] = drawing._replace(seed=f"{drawn.form} {seen[drawn.form]}")
        return drawings


def _drawing(held: Held, all_positive: bool) -> Drawing:
    shape, name = tuple(held.tensor.shape), last(held.name).lower()
    if sum(size > 1 for size in shape) > 1 or (len(shape) > 1 and name == "weight"):
        return Drawing(held.name, shape, 0, math.sqrt(3 / (math.prod(shape[1:]) or 1)), held.tensor.is_complex())
    is_scale = bool(_SCALE.search(name)) if held.is_parameter else not _SHIFT.search(name)
    is_positive = is_scale or all_positive or not shape
    return Drawing(held.name, shape, float(is_positive), _SPREAD_OF_A_VECTOR, held.tensor.is_complex())
