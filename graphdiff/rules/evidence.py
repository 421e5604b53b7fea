"""What the rules look at: the edits of one comparison, less those in ignored modules."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from graphdiff.compare.comparison import ADDED, REMOVED, REPLACED, Change, Comparison, Version
from graphdiff.compare.outcomes import Answer, Different
from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit, Group
from graphdiff.edits.facts.idioms import WeightsMoved
from graphdiff.edits.facts.parts import Skip
from graphdiff.edits.facts.transforms import Transform
from graphdiff.edits.facts.wiring import SkipRewired
from graphdiff.edits.place import After, Place
from graphdiff.graph.model import OP, STATE_ROLES
from graphdiff.graph.names import matches
from graphdiff.graph.scenarios import Scenario
from graphdiff.rules.policy import Policy
from graphdiff.wording.places import place_text


class Evidence(Context):
    def __init__(self, comparison: Comparison, groups: Sequence[Group], policy: Policy) -> None:
        super().__init__(comparison)
        self.groups, self.policy, self.shows = groups, policy, comparison.shows

    @cached_property
    def edits(self) -> list[tuple[Edit, list[Change]]]:
        """Each edit with those of its changes that count."""
        edits = (
            (
                edit,
                [change for number in edit.all_changes if not self._is_ignored(edit, change := self.changes[number])],
            )
            for group in self.groups
            for edit in group.edits
        )
        return [(edit, changes) for edit, changes in edits if changes]

    @property
    def ignores_all_edits(self) -> bool:
        return bool(self.changes) and not self.edits

    @property
    def effective_edits(self) -> list[tuple[Edit, list[Change]]]:
        """The edits, less those that were seen to keep the results, or are meant to."""
        trains_otherwise = isinstance(self.comparison.scenarios.get(Scenario.TRAINING), Different)
        is_same = self.comparison.results.answer is Answer.SAME and not trains_otherwise
        edits = [] if is_same else self.edits
        return [
            (e, own) for e, own in edits if not e.keeps_results and not isinstance(e.fact, Transform | WeightsMoved)
        ]

    def of_kind(self, *kinds: str) -> Iterator[tuple[Edit, Change]]:
        return ((edit, change) for edit, changes in self.edits for change in changes if change.kind in kinds)

    def ignores(self, name: str | None) -> bool:
        return bool(name and matches(name, self.policy.ignore_modules))

    def lies_in(self, version: Version, index: int, patterns: Sequence[str]) -> bool:
        """Return True if a node is in these modules. An op without a module is inside if the layers around it are."""
        node, places = version.nodes[index], self.places(version)
        if node.role in STATE_ROLES:
            return matches(node.name or "", patterns)
        if module := places.module(index):
            return matches(module, patterns)
        if version.graph.shows.modules:
            return node.role != OP and any(matches(places.module(s) or "", patterns) for s in node.inputs)
        around = places.layers_around(index)
        return bool(around) and all(matches(places.module(layer) or "", patterns) for layer in around)

    def line(self, changes: Iterable[Change]) -> int | None:
        """Return the first of these changes' lines in the new dump."""
        nodes = self.new.nodes
        return next((nodes[c.new].lines[0] for c in changes if c.new >= 0 and nodes[c.new].lines), None)

    def line_in(self, module: str) -> int | None:
        """Return the line of the first change in a module, or else of any change."""
        changes = [change for _, changes in self.edits for change in changes if change.new >= 0]
        return self.line(c for c in changes if self.new.nodes[c.new].module == module) or self.line(changes)

    def touches(self, edit: Edit, change: Change, patterns: Sequence[str]) -> list[bool]:
        """Return for each side whether the node is in these modules. A skip is in the block that it goes around."""
        is_around = isinstance(edit.fact, Skip | SkipRewired) and all(
            matches(place_text(place), patterns) for place in skipped_places(edit)
        )
        sides = ((self.old, change.old), (self.new, change.new))
        return [
            (is_around and version.nodes[index].role == OP) or self.lies_in(version, index, patterns)
            for version, index in sides
            if index >= 0
        ]

    def _is_ignored(self, edit: Edit, change: Change) -> bool:
        return bool(patterns := self.policy.ignore_modules) and all(self.touches(edit, change, patterns))


def skipped_places(edit: Edit) -> list[Place]:
    """Return what a skip connection goes around. One in the model's own forward is placed after that."""
    is_named = isinstance(edit.fact, Skip) and isinstance(edit.fact.around, tuple)
    return [place.landmark if is_named and isinstance(place, After) else place for place in edit.where]


def traded_ops(changes: list[Change]) -> tuple[list[int], list[int]]:
    """Return the old nodes that an edit took away, and the new ones that it brought."""
    gone = [change.old for change in changes if change.kind in (REMOVED, REPLACED)]
    return gone, [change.new for change in changes if change.kind in (ADDED, REPLACED)]


def count_ops(version: Version, indices: list[int], ops: frozenset[str]) -> int:
    return sum(version.nodes[index].op in ops for index in indices)
