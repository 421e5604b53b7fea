"""What all facts offer, and the facts that fit any change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct

from graphdiff.edits.steps import Op


class Fact(Struct, frozen=True):
    """The base of all facts. It is a struct, since defining sixty dataclasses would take a quarter of a small diff."""

    KIND: ClassVar[str]

    @property
    def kind(self) -> str:
        """The finding's `kind` in JSON."""
        return self.KIND

    def group_key(self) -> Fact:
        """Return the fact without its local details. Edits with equal keys are reported as one finding."""
        return self

    def total(self, facts: Sequence[Fact]) -> Fact | None:
        """Return a fact that sums the counts of a group's facts, or None if this type of fact counts nothing."""
        return None


class Presence(Fact, frozen=True):
    """Something was added or removed."""

    added: bool

    @property
    def noun(self) -> str:
        return self.KIND

    @property
    def kind(self) -> str:
        return f"{self.noun}-{'added' if self.added else 'removed'}"


class WholeModel(Presence, frozen=True):
    KIND = "model"


class End(Struct, frozen=True):
    """An input or an output of a model."""

    name: str
    dtype: str
    sizes: tuple[str, ...] | None  # a dynamic size is its name


class Signature(Struct, frozen=True):
    inputs: tuple[End, ...]
    outputs: tuple[End, ...]


class OtherModel(Fact, frozen=True):
    KIND = "other-model"
    old: Signature | None = None
    new: Signature | None = None


class PlainChanges(Fact, frozen=True):
    """Changes that no recogniser could read, listed as they are."""

    KIND = "changed"
    changes: tuple[tuple[str, Op], ...]  # the kind of change, and the op
