"""Kept nodes read other inputs, or stand in another order."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.parts import Skip
from graphdiff.edits.place import Mention
from graphdiff.edits.steps import Op, SizedOp, Steps


class Tying(Fact, frozen=True):
    is_tied: bool
    owner: Mention
    resized: tuple[SizedOp, SizedOp] | None = None
    pattern: tuple[str, ...] = ()  # the module and the layer, with their numbers blanked
    sibling: Mention | None = None  # the owner as the layer's own block calls it

    @property
    def kind(self) -> str:
        return "tied" if self.is_tied else "untied"

    def group_key(self) -> Fact:
        """Return a key that is equal for all layers of a block, and for the same two layers in each block."""
        return Tying(self.is_tied, self.sibling, pattern=self.pattern) if self.sibling else self


class OpMove(Struct, frozen=True):
    mover: Mention
    is_earlier: bool
    passed: Mention


class Reordered(Fact, frozen=True):
    KIND = "reordered"
    moves: tuple[OpMove, ...]
    common: OpMove | None = None  # a description that fits each of the moves, in any block

    def group_key(self) -> Fact:
        return Reordered((), self.common) if self.common else self

    def total(self, facts: Sequence[Fact]) -> Fact | None:
        moves = tuple(move for fact in facts if isinstance(fact, Reordered) for move in fact.moves)
        return Reordered(moves, self.common) if self.common else None


class OutputsReordered(Fact, frozen=True):
    KIND = "rewired"


class Operands(Fact, frozen=True):
    """The same inputs, in another order or number."""

    KIND = "rewired"
    op: Op
    old_count: int
    new_count: int


class OtherInputs(Fact, frozen=True):
    KIND = "rewired"
    ops: tuple[Op, ...]


class OtherOperand(Fact, frozen=True):
    """An op reads one op's result in place of another's, and only one version still computes both."""

    KIND = "rewired"
    op: Op
    old: Steps
    new: Steps


class SkipRewired(Fact, frozen=True):
    join: Op | None = None
    lost: tuple[Mention, ...] = ()
    gained: tuple[Mention, ...] = ()

    @property
    def kind(self) -> str:
        if bool(self.lost) == bool(self.gained):
            return "skip-moved"
        return "skip-removed" if self.lost else "skip-added"

    def group_key(self) -> Fact:
        return SkipRewired() if bool(self.lost) == bool(self.gained) else Skip(added=not self.lost)


class ReadsAnother(Fact, frozen=True):
    """An op reads another source. Only the nearer source is named, since the farther one differs between blocks."""

    KIND = "rewired"
    op: Op
    is_earlier: bool
    nearer: Op
    pattern: object  # the place, with its numbers blanked


class Rewired(Fact, frozen=True):
    KIND = "rewired"
    op: Op
    lost: tuple[Mention, ...]
    gained: tuple[Mention, ...]
    in_any_block: ReadsAnother | None = None

    def group_key(self) -> Fact:
        return self.in_any_block or self


class InputsSwapped(Fact, frozen=True):
    KIND = "inputs-swapped"
    inputs: tuple[str | int, ...]  # by keyword, or by position from 1
