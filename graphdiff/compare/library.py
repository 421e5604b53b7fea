"""What the models of one check ran between them. A changed line is unreached only if none of them ran it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from graphdiff.compare.comparison import Comparison
from graphdiff.compare.unreached import CodeChange, Unreached, compare_code
from graphdiff.graph.code import Gap, ModelCode
from graphdiff.graph.model import Graph


@dataclass
class _Pair:
    old: ModelCode
    new: ModelCode

    @cached_property
    def unreached(self) -> Sequence[Unreached]:
        return compare_code(self.old, self.new, runs_agree=True).unreached


class Library:
    def __init__(self, pairs: Iterable[tuple[Graph | None, Graph | None]] = ()) -> None:
        self._users: dict[tuple[str, str], list[_Pair]] = defaultdict(list)  # by a definition's file and name
        for old, new in pairs:
            self.add(old, new)

    def add(self, old: Graph | None, new: Graph | None) -> None:
        """Count the runs of a model, or of a variant. Runs of only one version verify nothing."""
        if not (old and new and old.code and new.code):
            return
        pair, had = _Pair(old.code, new.code), {each.name for each in old.code.definitions}
        for each in new.code.definitions:
            if each.name in had:
                self._users[each.file, each.name].append(pair)

    def has_reached(self, found: Unreached) -> bool:
        # Each model holds values of its own, and a default stays a finding for the callers that rely on it.
        if found.change in (CodeChange.ATTRIBUTE, CodeChange.OTHER_DEFAULT):
            return False
        return any(is_settled_by(found, pair.unreached) for pair in self._users.get((found.file, found.where), ()))

    def without_reached(self, comparison: Comparison) -> Comparison:
        reached = list(filter(self.has_reached, comparison.unreached))
        if not reached:
            return comparison
        return replace(comparison, outcomes=[each for each in comparison.outcomes if each.check not in reached])


def is_settled_by(found: Unreached, others: Sequence[Unreached]) -> bool:
    """Return True if other runs of the same definition, which left `others` unreached, make up for this gap."""
    same = [each for each in others if each.identity == found.identity]
    if found.gap is Gap.ONE_WAY:  # it may have gone only the other way there
        return not any(each.gap is not Gap.ONE_WAY or each.needs == found.needs for each in same)
    return not same
