"""Find where two runs as shipped part, and how far apart each module is. Values pair their activations."""

import math
from collections.abc import Sequence
from functools import cached_property

from graphdiff.compare.runs.divergence import CallPair, first_divergence
from graphdiff.compare.runs.pairing import Nearest, ValueIndex
from graphdiff.graph import tolerances
from graphdiff.graph.distance import gap
from graphdiff.graph.names import common_module, is_within
from graphdiff.record.backend import Activation

RELATED = 0.5  # unrelated tensors of one size are about 1.4 apart
_TIE = 1.2  # sketches are right to a tenth


class PairedRuns:
    def __init__(self, old: Sequence[Activation], new: Sequence[Activation]) -> None:
        self.old, self.new = old, new
        self._in_new, self._in_old = _nearest(old, new), _nearest(new, old)

    @cached_property
    def counterparts(self) -> dict[int, Activation]:
        """The old activation that each new one stands for, by the new one's place, although the values have drifted.

        A name that both runs have decides. Else the two must be each other's nearest, and lie in one module if both
        runs know it: small tensors, such as a norm's variances, look alike in all layers.
        """
        by_name = {each.name: each for each in self.old if each.name}
        modules = {each.module for each in self.old} - {""}
        pairs = {}
        for place, (each, nearest) in enumerate(zip(self.new, self._in_old, strict=True)):
            namesake = by_name.get(each.name)
            if namesake and _apart(namesake, each) < RELATED:
                pairs[place] = namesake
            elif nearest.distance < RELATED:
                other, noise = self.old[nearest.place], tolerances.RUNTIME_NOISE
                is_mutual = nearest.distance <= _TIE * self._in_new[nearest.place].distance + noise
                may_be_there = each.module not in modules or other.module == each.module or nearest.distance < noise
                if is_mutual and may_be_there:
                    pairs[place] = other
        return pairs

    def module_distances(self) -> dict[str, float]:
        """Return how far apart each module's last results are, in the order in which the modules end."""
        # Values that have drifted far are not recognised, and their modules matter most. A module with results of
        # the same sizes in both runs pairs its last one by position, unless that only leads to a result that agrees.
        pairs, old_results = dict(self.counterparts), _results_by_module(self.old)
        is_right = _confirmed(self.new, self._in_old, tolerances.OWN_WEIGHTS)
        for module, sizes in _results_by_module(self.new).items():
            old_sizes = old_results.get(module, {})
            if list(old_sizes.values()) == list(sizes.values()) and not is_right[max(sizes)]:
                pairs.setdefault(max(sizes), self.old[max(old_sizes)])
        distances: dict[str, float] = {}
        for place in sorted(pairs):
            if module := self.new[place].module or pairs[place].module:
                distances.pop(module, None)
                distances[module] = _apart(pairs[place], self.new[place])
        return distances

    def diverges_at(self, tolerance: float) -> str | None:
        """Return the module in which the two runs first part, or None if neither names one."""
        before = first_divergence(_unconfirmed_ops(self.old, self._in_new, tolerance), tolerance)
        after = first_divergence(_unconfirmed_ops(self.new, self._in_old, tolerance), tolerance)
        if before is None:
            return after
        if after is None:
            return before
        if is_within(after, before):
            return after
        is_known = any(each.module == after for each in self.old)  # else an exporter has named the module otherwise
        if is_known and not is_within(before, after):
            return common_module((before, after)) or before
        return before


def _nearest(own: Sequence[Activation], other: Sequence[Activation]) -> list[Nearest]:
    index = ValueIndex([each.sketch for each in other])
    return [index.nearest(each.sketch) for each in own]


def _apart(old: Activation, new: Activation) -> float:
    return gap(old.sketch, new.sketch) if old.sketch and new.sketch else math.inf


def _results_by_module(activations: Sequence[Activation]) -> dict[str, dict[int, int]]:
    """Return the size of each module's results, by their places."""
    results: dict[str, dict[int, int]] = {}
    for place, each in enumerate(activations):
        if each.sketch:
            results.setdefault(each.module, {})[place] = each.sketch.count
    return results


def _confirmed(own: Sequence[Activation], nearest: list[Nearest], tolerance: float) -> list[bool]:
    """Return for each result whether the other run has it. One that leads to a shared one was fused, and counts."""
    is_right = [each.distance <= tolerance for each in nearest]
    for place in reversed(range(len(own))):
        if is_right[place]:
            for source in own[place].sources:
                is_right[source] = True
    return is_right


def _unconfirmed_ops(own: Sequence[Activation], nearest: list[Nearest], tolerance: float) -> list[CallPair]:
    """Return the ops whose results the other run lacks, or none if this run names no module."""
    if not any(each.module for each in own):
        return []
    is_right = _confirmed(own, nearest, tolerance)
    gaps = [math.inf if each.sketch and not right else 0.0 for each, right in zip(own, is_right, strict=True)]
    return [
        CallPair(each.module, max((gaps[source] for source in each.sources), default=0.0), output_gap)
        for each, output_gap in zip(own, gaps, strict=True)
        if output_gap
    ]
