"""A comparison, with the look-ups that edits and rules share."""

from collections.abc import Iterable
from functools import cached_property

from graphdiff.compare.comparison import Change, Comparison, Version
from graphdiff.edits.locator import Locator
from graphdiff.edits.moves import OpMoves
from graphdiff.edits.whole_modules import Modules
from graphdiff.graph.model import Node


class Context:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.old, self.new = comparison, comparison.old, comparison.new
        self.changes = comparison.changes
        self.claimed: set[int] = set()  # the numbers of the changes that idioms and transforms took
        self.old_places, self.new_places = Locator(self.old.graph), Locator(self.new.graph)
        self.old_modules, self.new_modules = Modules(self.old), Modules(self.new)
        self.moves = OpMoves(self.old, self.new, self.new_places)

    def places(self, version: Version) -> Locator:
        return self.old_places if version is self.old else self.new_places

    def other(self, version: Version) -> Version:
        return self.new if version is self.old else self.old

    def changes_at(self, numbers: Iterable[int]) -> list[Change]:
        return [self.changes[number] for number in numbers]

    def nodes_at(self, numbers: Iterable[int]) -> list[Node]:
        """Return the node of each change: the new one, or the old one if it was removed."""
        return [self.comparison.node_of(self.changes[number]) for number in numbers]

    @cached_property
    def modules_with_ops(self) -> dict[Version, set[str | None]]:
        return {version: {node.module for node in version.nodes} for version in (self.old, self.new)}

    def open_changes(self) -> list[tuple[int, Change]]:
        """Return the changes that no idiom or transform has claimed, with their numbers."""
        return [(number, change) for number, change in enumerate(self.changes) if number not in self.claimed]

    @cached_property
    def by_old_node(self) -> dict[int, list[int]]:
        """The numbers of each old node's changes."""
        return _positions_by_value(change.old for change in self.changes)

    @cached_property
    def by_new_node(self) -> dict[int, list[int]]:
        return _positions_by_value(change.new for change in self.changes)


def _positions_by_value(values: Iterable[int]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for position, value in enumerate(values):
        found.setdefault(value, []).append(position)
    return found
