"""Facts about transforms: what a tool did to a whole model, such as exporting, quantising or optimising it."""

from typing import NamedTuple

from graphdiff.edits.facts.base import Fact


class Transform(Fact, frozen=True):
    left_out: tuple[str, ...]  # the layers that it could have reached, and did not
    reached: tuple[str, ...]  # only if those are the fewer


class Precision(Transform, frozen=True):
    KIND = "precision"
    old: str
    new: str
    has_activations: bool  # results are quantised too


class NormsFolded(Transform, frozen=True):
    KIND = "norms-folded"
    is_folded: bool


class OpenSizes(Fact, frozen=True):
    KIND = "open-sizes"
    old: tuple[str, ...]
    new: tuple[str, ...]


class Exported(Transform, frozen=True):
    """One side is a model and the other an export, which spells the same steps otherwise."""

    KIND = "exported"
    is_new_the_export: bool


class Optimised(Transform, frozen=True):
    KIND = "optimised"
    was_optimised: bool
    is_optimised: bool
    fused_ops: tuple[str, ...]


class Forest(NamedTuple):
    trees: int
    depth: int  # of the deepest tree
    classes: int  # 0 for a regressor


class TreeEnsemble(Fact, frozen=True):
    KIND = "tree-ensemble"
    old: Forest
    new: Forest
