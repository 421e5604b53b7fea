"""Facts about idioms that are spelled or set differently, and about modules' attributes."""

from __future__ import annotations

from graphdiff.compare.comparison import Setting
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.steps import IdiomSummary, SizedOp
from graphdiff.graph.idioms.idiom import Kind
from graphdiff.graph.idioms.norm import Placement
from graphdiff.weights.move import Move, MoveKind


class IdiomChanged(Fact, frozen=True):
    """An idiom changed. Each side holds the settings that differ, and those that its name needs."""

    old: IdiomSummary
    new: IdiomSummary
    differing_module: str = ""  # a module that gives other results, although no setting differs
    traded_ops: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # the kinds of op that experts lost and gained

    @property
    def differing(self) -> list[str]:
        before = dict(self.old.settings)
        return [key for key, value in self.new.settings if key in before and before[key] != value]

    @property
    def kind(self) -> str:
        if self.new.kind is Kind.ATTENTION and "heads" in self.differing and self.old.is_fused == self.new.is_fused:
            return "heads"
        return f"{self.new.kind}-changed"


class NormMoved(Fact, frozen=True):
    KIND = "reordered"
    old: Placement
    new: Placement


class Fused(Fact, frozen=True):
    """Layers that read one input became one layer, or the other way round."""

    KIND = "fused"
    is_fused: bool
    parts: tuple[str, ...]
    whole: str
    layer: SizedOp | None

    def group_key(self) -> Fact:
        return Fused(self.is_fused, self.parts, self.whole, None)


class ModuleSettings(Fact, frozen=True):
    """A module's attributes changed. `effects` says what that did to the graph, if it did more than change a number."""

    KIND = "setting"
    owner: str  # the class
    settings: tuple[Setting, ...]
    effects: tuple[Fact, ...] = ()

    def group_key(self) -> Fact:
        return ModuleSettings(self.owner, self.settings, self.effects if len(self.effects) == 1 else ())


class WeightsMoved(Fact, frozen=True):
    """Weights are laid out anew. The move's names are those of layers, inside the module that holds them all."""

    move: Move

    @property
    def kind(self) -> str:
        return "fused" if self.move.kind in (MoveKind.FUSED, MoveKind.SPLIT) else "weights-moved"
