"""Disjoint sets. networkx has them too, but importing it takes about 0.2 s, which would double a small diff's time."""

from collections.abc import Hashable, Iterable


class UnionFind:
    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def find(self, item: Hashable) -> Hashable:
        parents = self._parents
        while (above := parents.get(item, item)) != item:
            parents[item] = parents.get(above, above)
            item = above
        return item

    def join(self, first: Hashable, others: Iterable[Hashable]) -> None:
        for other in others:
            if (root := self.find(other)) != (kept := self.find(first)):
                self._parents[root] = kept
