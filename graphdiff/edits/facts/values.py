"""Kept nodes have other names, settings or sizes."""

from __future__ import annotations

from enum import StrEnum
from fractions import Fraction

from graphdiff.compare.comparison import Setting
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.steps import Op, SizedOp
from graphdiff.graph.model import Shape
from graphdiff.graph.scenarios import Scenario
from graphdiff.graph.sizes import Resize


class Renaming(StrEnum):
    RENAMED = "renamed"
    RENUMBERED = "renumbered"
    WRAPPED = "wrapped"
    UNWRAPPED = "unwrapped"


class Renamed(Fact, frozen=True):
    KIND = "renamed"
    how: Renaming
    parts: tuple[tuple[str, str], ...]  # of the names, before and after


class SettingsChanged(Fact, frozen=True):
    KIND = "setting"
    op: Op | None  # None for a tensor
    settings: tuple[Setting, ...]


class Heads(Fact, frozen=True):
    KIND = "heads"
    old: str
    new: str


class DropoutRate(Fact, frozen=True):
    KIND = "setting"
    old: str
    new: str


class PickedResults(Fact, frozen=True):
    """Other results of a call are used, as in `q, v, k = x.chunk(3)`."""

    KIND = "setting"
    source: Op
    picks: tuple[tuple[str, str], ...]


class Constants(Fact, frozen=True):
    KIND = "setting"
    count: int
    values: tuple[tuple[str, str], ...]


class Flag(StrEnum):
    """The flags of a tensor. A change of an earlier flag causes changes of the later ones."""

    FROZEN = "frozen"
    UNUSED = "unused"
    NO_GRADIENT = "gradient"
    TIED = "tied"
    NOT_SAVED = "persistent"


class Flagged(Fact, frozen=True):
    flag: Flag
    is_set: bool

    @property
    def kind(self) -> str:
        return "setting" if self.flag is Flag.NOT_SAVED else self.flag.value


class Kernel(Fact, frozen=True):
    KIND = "kernel"
    old: Shape
    new: Shape


class Groups(Fact, frozen=True):
    KIND = "groups"
    counts: tuple[str, str] | None
    is_depthwise: bool | None = None  # None if it is in neither version
    resized: tuple[SizedOp, SizedOp] | None = None

    def group_key(self) -> Fact:
        return Groups(self.counts) if self.is_depthwise is None else Groups(None, self.is_depthwise)


class LayerResized(Fact, frozen=True):
    KIND = "resized"
    old: SizedOp
    new: SizedOp


class Reshaped(Fact, frozen=True):
    KIND = "resized"
    subject: Op | str | None  # an op, or a tensor's name unless its place says that
    old: Shape
    new: Shape


class Transposed(Fact, frozen=True):
    """A tensor's axes are stored in another order, while the op that reads it keeps its widths."""

    KIND = "resized"
    name: str
    shapes: tuple[Shape, Shape] | None = None

    def group_key(self) -> Fact:
        return Transposed(self.name)


class Scaled(Fact, frozen=True):
    """Widths that all changed by one ratio, or else by one step."""

    KIND = "width"
    by: Fraction | int
    is_ratio: bool
    example: tuple[Resize, ...]  # not compared

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scaled) and (self.by, self.is_ratio) == (other.by, other.is_ratio)

    def __hash__(self) -> int:
        return hash(self.by)


class Widths(Fact, frozen=True):
    KIND = "width"
    sizes: tuple[Resize, ...]
    layers: int  # 0 where there is one size
    scaled: Scaled | None

    def group_key(self) -> Fact:
        return self.scaled or self


class BatchSize(Fact, frozen=True):
    KIND = "batch"
    old: int
    new: int


class DataShapes(Fact, frozen=True):
    role: str
    shapes: tuple[tuple[Shape, Shape], ...]

    @property
    def kind(self) -> str:
        return f"{self.role}-size"


class Values(Fact, frozen=True):
    KIND = "values"
    subject: str | Op | None  # the name of a constant, or an op that takes a long list
    old: str  # the first few
    new: str


class ReturnForm(Fact, frozen=True):
    KIND = "return-form"
    old: str
    new: str


class OtherNumpyCode(Fact, frozen=True):
    KIND = "numpy-code"


class OtherResults(Fact, frozen=True):
    KIND = "results"
    scenario: Scenario | None = None  # None for the plain run
    is_mending: bool = False
