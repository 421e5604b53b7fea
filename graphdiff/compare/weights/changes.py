"""How the weights of two models differ. `compare.weights.values` works it out."""

import math
from typing import NamedTuple


class WeightChange(NamedTuple):
    name: str  # in the new model
    moved: float  # the length of the difference; NaN if it has none, since a value is not finite
    length: float  # of the old tensor, or of the new one if the old one is all zeros; 0 if it was not measured
    is_counter: bool = False  # one whole number, such as the batches that a norm has seen

    @property
    def distance(self) -> float:
        return self.moved / self.length if self.length else math.nan


class WeightChanges(NamedTuple):
    changed: tuple[WeightChange, ...] = ()  # the largest first
    unchanged: tuple[str, ...] = ()  # also those that were only rounded to another type
    uncompared: tuple[str, ...] = ()  # both models have these, but not in forms whose values can be compared
    not_finite: tuple[str, ...] = ()  # these hold NaN or infinity, and did not before
    missing: tuple[str, ...] = ()  # the new model's external data or shards that are not there
    missing_before: tuple[str, ...] = ()

    @property
    def has_faults(self) -> bool:
        return bool(self.not_finite or self.missing)

    @property
    def has_news(self) -> bool:
        """True unless the two models are as alike in their weights as can be told."""
        return bool(self.changed or self.has_faults or self.missing_before)
