"""What running a model on drawn weights and inputs showed. docs/probe.md gives the method."""

import math
import zlib
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

DEFAULT_LIMIT = 10**9  # weights, and values that one run computes

_Index = Annotated[int, Meta(ge=0)]


class Sketch(Struct, frozen=True, array_like=True):
    """A few numbers that stand for a tensor. They are compared within a tolerance, and never hashed."""

    count: int
    size: float  # the root mean square
    marks: tuple[float, ...]  # random projections, in units of the size


def gap(old: Sketch, new: Sketch) -> float:
    """An estimate of the distance between two tensors, as a share of the larger."""
    if old.count != new.count or len(old.marks) != len(new.marks) or not old.marks:
        return math.inf
    if not (size := max(old.size, new.size)):
        return 0.0
    before, after = ([mark * (sketch.size / size) for mark in sketch.marks] for sketch in (old, new))
    return max(math.dist(before, after) / math.sqrt(len(before)), abs(old.size - new.size) / size)


class ModuleCall(Struct, frozen=True, array_like=True):
    """One call of a module. Its tensors are places in the run's list of sketches."""

    module: str
    inputs: tuple[_Index, ...]
    outputs: tuple[_Index, ...]


class Trace(Struct, frozen=True):
    sketches: tuple[Sketch, ...]
    calls: tuple[ModuleCall, ...]  # in the order in which they finished, so inner ones come first
    outputs: tuple[tuple[str, Sketch], ...]  # by name, or by place if they have none
    is_coarse: bool = False  # the outputs take few values, as after argmax, and so can hide a difference


class DrawnWeight(Struct, frozen=True, array_like=True):
    name: str
    form: str  # the shape and the kind of values; two tensors of one form can get the same values


class Reach(StrEnum):
    """Which positions of an input an output's position depends on, along one axis."""

    OWN = "own"
    EARLIER = "earlier"
    LATER = "later"  # and maybe earlier ones too


class Flow(Struct, frozen=True, array_like=True):
    input: str
    axis: int
    output: str
    reach: Reach
    module: str  # the first in which positions mix


class Obstacle(StrEnum):
    """Why a model has no results."""

    OFF = "off"
    TOO_LARGE = "too large"
    FAILED = "failed"
    NO_VALUES = "no values"
    COMPILED = "compiled"
    UNSTEADY = "unsteady"


class Probe(Struct, frozen=True, omit_defaults=True):
    obstacle: Obstacle | None = None
    about: str = ""  # the obstacle: a size, a tensor, or an error's type and its module
    graph: str = ""  # the `outline_digest` of the graph that it was taken with
    example: str = ""  # a digest of the inputs' shapes, and of all values that were not drawn
    weights: tuple[DrawnWeight, ...] = ()  # in the order of first use
    by_name: Trace | None = None
    by_order: Trace | None = None
    flows: tuple[Flow, ...] = ()
    single_axes: tuple[tuple[str, int], ...] = ()  # inputs and their axes that are too short to be probed
    random_in: str | None = None  # the first module in which two runs differ
    not_finite_in: str | None = None

    def __post_init__(self) -> None:
        for run in filter(None, (self.by_name, self.by_order)):
            if any(place >= len(run.sketches) for call in run.calls for place in call.inputs + call.outputs):
                raise ValueError("a call names a sketch that is not there")


def digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
