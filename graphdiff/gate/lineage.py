"""Pair each removed dump with the added dump that it was moved to. docs/tricky-cases.md ranks the evidence.

git cannot tell, since a dump that is made again has other addresses on every line.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import product

from graphdiff.compare import compare
from graphdiff.gate.versions import FileVersion
from graphdiff.graph.fingerprint import fingerprint
from graphdiff.graph.model import PARAMETER
from graphdiff.match.runs import shared_length

_MOST_TRIALS = 3  # full comparisons in vain for one dump; its likeliest successors come first

Pair = tuple[FileVersion, FileVersion]


def find_moves(removed: Sequence[FileVersion], added: Sequence[FileVersion]) -> dict[FileVersion, FileVersion]:
    """Return the added dump that each removed one became, for those that were moved."""
    pairing = _Pairing(removed, added)
    same_named = list(_same_named_pairs(removed, added))
    for old, new in same_named:
        if old.content_or_none == new.content_or_none:
            pairing.join(old, new)
    copies = Counter(new.content_or_none for new in pairing.added)
    for old, new in same_named:
        if pairing.are_unpaired(old, new) and not copies[old.content_or_none] and pairing.is_best_match(old, new):
            pairing.join(old, new)
            copies[new.content_or_none] -= 1
    pairing.join_equals(lambda version: version.content_or_none)
    pairing.join_equals(lambda version: version.graph_or_none and fingerprint(version.graph))
    pairing.join_similar()
    return pairing.found


class _Pairing:
    def __init__(self, removed: Sequence[FileVersion], added: Sequence[FileVersion]) -> None:
        self.removed, self.added = dict.fromkeys(removed), dict.fromkeys(added)
        self.found: dict[FileVersion, FileVersion] = {}
        self._features = cache(_features)

    def are_unpaired(self, old: FileVersion, new: FileVersion) -> bool:
        return old in self.removed and new in self.added

    def join(self, old: FileVersion, new: FileVersion) -> None:
        if self.are_unpaired(old, new):
            self.found[old] = new
            del self.removed[old], self.added[new]

    def join_equals(self, key: Callable[[FileVersion], Hashable]) -> None:
        """Pair the dumps that have the same key, those with the most similar paths first."""
        if self.removed and self.added:
            for olds, news in _group_by(list(self.removed), list(self.added), key):
                for pair in sorted(product(olds, news), key=_path_distance):
                    self.join(*pair)

    def is_best_match(self, old: FileVersion, new: FileVersion) -> bool:
        """Return True if two dumps of the same name resemble each other, unless both have a closer candidate."""
        distance = self._distance(old, new)
        old_has_closer = distance and any(self._distance(old, other) < distance for other in self.added)
        both_have_closer = old_has_closer and any(self._distance(other, new) < distance for other in self.removed)
        return not both_have_closer and _resemble(old, new)

    def _distance(self, old: FileVersion, new: FileVersion) -> float:
        """Return the share of their features that only one of the two has."""
        before, after = self._features(old), self._features(new)
        return len(before ^ after) / len(before | after) if before and after else 1

    def join_similar(self) -> None:
        """Pair the remaining dumps that resemble each other, the closest first."""
        pairs = (pair for pair in product(self.removed, self.added) if all(map(self._features, pair)))
        trials = Counter[FileVersion]()
        for old, new in sorted(pairs, key=lambda pair: (self._distance(*pair), _path_distance(pair))):
            if self.are_unpaired(old, new) and trials[old] < _MOST_TRIALS:
                trials[old] += 1
                if _resemble(old, new):
                    self.join(old, new)


def _same_named_pairs(removed: Sequence[FileVersion], added: Sequence[FileVersion]) -> Iterator[Pair]:
    """Yield the pairs whose paths end alike, as no other path does, the longest common endings first."""
    for depth in range(max((old.path.count("/") + 1 for old in removed), default=0), 0, -1):
        for olds, news in _group_by(removed, added, _path_ending_key(depth)):
            if len(olds) == len(news) == 1:
                yield olds[0], news[0]


def _path_ending_key(depth: int) -> Callable[[FileVersion], Hashable]:
    return lambda version: tuple(version.path.split("/")[-depth:])


def _group_by(
    removed: Sequence[FileVersion], added: Sequence[FileVersion], key: Callable[[FileVersion], Hashable]
) -> list[tuple[list[FileVersion], list[FileVersion]]]:
    """Return the removed and the added dumps for each value of the key that is not empty."""
    groups: defaultdict[Hashable, tuple[list[FileVersion], list[FileVersion]]] = defaultdict(lambda: ([], []))
    for side, versions in enumerate((removed, added)):
        for version in versions:
            groups[key(version)][side].append(version)
    return [group for value, group in groups.items() if value]


def _path_distance(pair: Pair) -> tuple[int, int]:
    """Return a sort key that puts the paths with the longest common end, and then start, first."""
    old, new = (list(map(ord, version.path)) for version in pair)
    return -shared_length(old[::-1], new[::-1], 0, 0), -shared_length(old, new, 0, 0)


def _features(version: FileVersion) -> frozenset[Hashable]:
    """Return a graph's names, ops and weight sizes. Each axis counts alone, so a widened layer keeps some."""
    nodes = version.graph.nodes if version.graph_or_none else []
    weights = [node for node in nodes if node.role == PARAMETER]
    counts = Counter[Hashable](node.name or node.op or node.role for node in nodes)
    counts.update((node.name, *axis) for node in weights for axis in enumerate(node.shape or ()))
    return frozenset((trait, copy) for trait, count in counts.items() for copy in range(count))


def _resemble(old: FileVersion, new: FileVersion) -> bool:
    """Return True if two dumps share most of their parameter names, or much of their graph."""
    if not old.graph_or_none or not new.graph_or_none or old.graph.shows.ops != new.graph.shows.ops:
        return False
    before, after = ({n.name for n in side.graph.nodes if n.role == PARAMETER and n.name} for side in (old, new))
    return 2 * len(before & after) > len(before | after) or not compare(old.graph, new.graph).shares_little
