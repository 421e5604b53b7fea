"""An edit at one place, and a group of equal edits."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.remarks import BaseFrozen, GradientCut, NextLayerResized, SameResults
from graphdiff.edits.facts.values import Heads
from graphdiff.edits.place import Place

_SIDE_EFFECTS = BaseFrozen | GradientCut | Heads | NextLayerResized | SameResults


class Edit(Struct, frozen=True, eq=False):
    fact: Fact
    where: tuple[Place, ...]
    changes: tuple[int, ...]  # indices into the comparison's changes
    effects: tuple[int, ...] = ()  # changes that only follow from it, such as later shapes
    remarks: tuple[Fact, ...] = ()

    @property
    def all_changes(self) -> tuple[int, ...]:
        return self.changes + self.effects

    @property
    def keeps_results(self) -> bool:
        return any(isinstance(remark, SameResults) for remark in self.remarks)

    def group_key(self) -> tuple[Fact, tuple[Fact, ...]]:
        """Return the fact and the remarks, without the details that may differ from place to place."""
        has_second_edit = not all(isinstance(remark, _SIDE_EFFECTS) for remark in self.remarks)
        fact = self.fact if has_second_edit else self.fact.group_key()
        remarks = (r for r in self.remarks if fact == self.fact or not isinstance(r, Heads))
        return fact, tuple(r.group_key() if isinstance(r, GradientCut) else r for r in remarks)


@dataclass(eq=False)
class EditDraft:
    """An edit whose effects are still being gathered."""

    fact: Fact
    where: list[Place]
    changes: list[int] = field(default_factory=list)
    effects: list[int] = field(default_factory=list)
    remarks: list[Fact] = field(default_factory=list)

    def remark(self, fact: Fact) -> None:
        """Add a remark, unless the draft has one of that type."""
        if not any(type(made) is type(fact) for made in self.remarks):
            self.remarks.append(fact)

    def frozen(self) -> Edit:
        return Edit(self.fact, tuple(self.where), tuple(self.changes), tuple(self.effects), tuple(self.remarks))


@dataclass(frozen=True)
class Group:
    """The same edit in one or more places. It is reported as one finding."""

    edits: tuple[Edit, ...]

    @cached_property
    def changes(self) -> tuple[int, ...]:
        return tuple(sorted(number for edit in self.edits for number in edit.all_changes))

    @property
    def keeps_results(self) -> bool:
        return self.edits[0].keeps_results

    @property
    def where(self) -> list[Place]:
        return [place for edit in self.edits for place in edit.where]


def grouped(edits: Iterable[Edit]) -> list[Group]:
    """Return the edits in groups with equal keys, in forward order."""
    groups: dict[Hashable, list[Edit]] = {}
    for edit in sorted(edits, key=lambda edit: min(edit.all_changes)):
        fact, remarks = edit.group_key()
        groups.setdefault((fact, *(r for r in remarks if not isinstance(r, GradientCut))), []).append(edit)
    return [Group(tuple(same)) for same in groups.values()]


def merged(fact: Fact, edits: Sequence[Edit], where: Sequence[Place] = ()) -> Edit:
    """Return one edit with the changes and effects of all the given ones. By default it is at all their places."""
    changes = tuple(number for edit in edits for number in edit.changes)
    effects = tuple(number for edit in edits for number in edit.effects)
    return Edit(fact, tuple(where or (place for edit in edits for place in edit.where)), changes, effects)
