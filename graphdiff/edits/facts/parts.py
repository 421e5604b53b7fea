"""Facts about a part of the model that was added, removed or replaced."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

from msgspec.structs import replace

from graphdiff.compare.comparison import Setting
from graphdiff.edits.facts.base import Fact, Presence
from graphdiff.edits.steps import Op, SizedOp, Steps
from graphdiff.graph.ops import Family


class Tensors(Presence, frozen=True):
    """Parameters, buffers, inputs or outputs, with no op of their own."""

    role: str
    names: tuple[str, ...] = ()
    count: int = 0  # 0 for an input or an output
    is_unused: bool = False
    layer: Op | None = None
    settings: tuple[Setting, ...] = ()  # the layer's settings that brought them, such as `num_layers`

    @property
    def noun(self) -> str:
        return self.role


class Why(Enum):
    """Why a tensor is in only one of two graphs."""

    EXISTS = auto()
    TRAINS = auto()
    EITHER = auto()


class Bias(Presence, frozen=True):
    KIND = "bias"
    why: Why


class Trained(Presence, frozen=True):
    """Layers are in only one backward pass, which cannot show whether they were removed, frozen or detached."""

    count: int
    layer: SizedOp | None  # if there is only one
    ops_stay: bool

    @property
    def kind(self) -> str:
        return "appeared" if self.added else "vanished"


class Adapter(Presence, frozen=True):
    KIND = "adapter"
    is_lora: bool
    width: int


class Branch(Presence, frozen=True):
    KIND = "branch"
    steps: Steps
    join: Op
    is_parallel: bool = False  # it runs beside an equal kept layer, or beside ops without weights


class Skip(Presence, frozen=True):
    KIND = "skip"
    around: Op | tuple[str, ...] = ()  # an op, or the first and last module
    steps: Steps = Steps()
    is_across_scales: bool = False  # from the way down to the way up, as in a U-Net

    def group_key(self) -> Fact:
        return Skip(self.added, is_across_scales=self.is_across_scales)


class Head(Presence, frozen=True):
    KIND = "head"
    steps: Steps


class SharedPass(Presence, frozen=True):
    """The model makes more or fewer passes through layers that it already had."""

    KIND = "step"
    times: int
    steps: Steps


class Blocks(Presence, frozen=True):
    is_block: bool  # False for single layers
    form: tuple[str, ...]  # the ops of one of them, sorted
    count: int = 0
    like: str | None = None  # a kept module of the same form
    steps: Steps | None = None
    is_like_neighbour: bool = False  # it equals the block beside it, in a graph without names
    is_place_a_tie: bool = False

    @property
    def noun(self) -> str:
        return "block" if self.is_block else "layer"

    def group_key(self) -> Blocks:
        return Blocks(self.added, self.is_block, self.form)

    def total(self, facts: Sequence[Fact]) -> Fact:
        return replace(self.group_key(), count=sum(fact.count for fact in facts if isinstance(fact, Blocks)))


class Layers(Presence, frozen=True):
    KIND = "layer"
    steps: Steps
    is_residual: bool = False

    def group_key(self) -> Fact:
        return replace(self, steps=self.steps.without_sizes())


class NamedModule(Presence, frozen=True):
    KIND = "layer"
    owner: str  # its class
    steps: Steps

    def group_key(self) -> Fact:
        return replace(self, steps=self.steps.without_sizes())


class LayerCall(Presence, frozen=True):
    """Ops were added or removed, while their parameters or buffers are in both versions."""

    KIND = "call"
    steps: Steps | None = None
    is_residual: bool = False
    is_path: bool = False
    buffers: tuple[str, ...] = ()


class OpsOnTensor(Presence, frozen=True):
    """Ops were added or removed between a kept tensor and its layer, as in `1 + weight`."""

    KIND = "op"
    names: tuple[str, ...]
    steps: Steps


class Ops(Presence, frozen=True):
    KIND = "op"
    steps: Steps
    end: str | None = None  # the role of the input or output that was added or removed with them
    constant: str | None = None  # the operand of a single addition or multiplication
    has_unseen_operand: bool = False

    def group_key(self) -> Fact:
        return replace(self, constant=None, steps=self.steps.without_sizes())


class Swapped(Fact, frozen=True):
    old: Steps
    new: Steps
    family: Family | None = None

    @property
    def kind(self) -> str:
        return f"{self.family}-swapped" if self.family else "replaced"

    def group_key(self) -> Fact:
        return Swapped(self.old.without_sizes(), self.new.without_sizes(), self.family)


class Registration(Fact, frozen=True):
    """One version registers tensors with the model that the other holds as plain attributes."""

    KIND = "replaced"
    is_registered: bool
    names: tuple[str, ...] = ()

    def group_key(self) -> Fact:
        return Registration(self.is_registered)


class ComputedTensor(Fact, frozen=True):
    """One version stores a tensor that the other computes."""

    KIND = "replaced"
    is_computed: bool
    names: tuple[str, ...]
    steps: Steps


class OtherTensors(Fact, frozen=True):
    KIND = "replaced"
    old: tuple[str, ...]
    new: tuple[str, ...]


class Rewritten(Fact, frozen=True):
    """Several edits that together leave the results as they were."""

    KIND = "rewritten"
    parts: tuple[Fact, ...]
    owner: str | None  # the class of the module around them
    gone: tuple[str, ...]
    come: tuple[str, ...]


class ModuleRewritten(Fact, frozen=True):
    """Too many ops changed to list them, and they spell no idiom."""

    KIND = "replaced"
    owner: str | None
    gone: tuple[str, ...]
    come: tuple[str, ...]


class Rejoined(Fact, frozen=True):
    """Another op joins two paths, such as an add in place of a cat."""

    KIND = "replaced"
    old: Op
    new: Op
