"""What running a model on drawn weights and inputs showed. docs/probe.md gives the method."""

import zlib
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from graphdiff.graph.scenarios import Consistency, InitialValues, NoiseSource, Omission, Unmade

DEFAULT_LIMIT = 20 * 10**9  # the values that one run computes, and the weights that have no factors
PROBE_VERSION = 3  # `graph.versions.upgraded` brings an earlier one up to it

_Index = Annotated[int, Meta(ge=0)]


class Sketch(Struct, frozen=True, array_like=True):
    """A few numbers that stand for a tensor. They are compared within a tolerance, and never hashed."""

    count: int
    size: float  # the root mean square
    marks: tuple[float, ...]  # random projections, in units of the size


class ModuleCall(Struct, frozen=True, array_like=True):
    """One call of a module. Its tensors are places in the trace's list of sketches."""

    module: str
    inputs: tuple[_Index, ...]
    outputs: tuple[_Index, ...]


class Trace(Struct, frozen=True, omit_defaults=True):
    """What one run showed."""

    sketches: tuple[Sketch, ...]
    calls: tuple[ModuleCall, ...]  # in the order in which they finished, so inner ones come first
    outputs: tuple[tuple[str, Sketch], ...]  # by name, or by place if they have none
    is_coarse: bool = False  # the outputs take few values, as after argmax, and so can hide a difference
    inputs: str = ""  # a digest; two runs can be compared only if it is the same
    plain_outputs: tuple[Sketch, ...] = ()  # the numbers, texts and arrays that are returned beside the tensors
    whole_numbers: str = ""  # a digest of the outputs that hold whole numbers or truth values
    is_finite: bool = True
    failed_in: str | None = None  # the module that raised an error; the trace is then empty
    digits: int = 8  # of the modules' sketches
    shapes: tuple[tuple[int, ...], ...] = ()  # of the outputs
    left_out: str = ""  # the repeats that a long run skipped; two runs can be compared only if it is the same

    def __post_init__(self) -> None:
        if any(place >= len(self.sketches) for call in self.calls for place in call.inputs + call.outputs):
            raise ValueError("a call names a sketch that is not there")

    def shortened(self, first: "Trace") -> "Trace":
        """Return this trace with coarser sketches of the modules, and without calls that repeat those of `first`."""
        short = tuple(
            Sketch(each.count, float(f"{each.size:.5g}"), tuple(round(mark, 4) + 0.0 for mark in each.marks[:1]))
            for each in self.sketches
        )
        return replace(self, sketches=short, calls=() if self.calls == first.calls else self.calls, digits=4)

    def restored(self, first: "Trace") -> "Trace":
        """Return a shortened trace with its calls."""
        is_shared = not self.calls and len(self.sketches) == len(first.sketches)
        return replace(self, calls=first.calls) if is_shared else self


class Variation(StrEnum):
    """A further run, for what the first one may leave untouched."""

    VARIED = "varied"  # with padding in masks, and other whole numbers where the example's are all equal
    LARGE = "large"  # with far larger values, exact zeros, and scales of either sign
    GIVEN = "given"  # with the example's own values
    RANGE = "range"  # likewise, but with surrogates for its small inputs
    INDICES = "indices"  # with indices that repeat, leave out a row and are paired otherwise
    AGAIN = "again"  # the third call of a model that keeps state


class GuardKind(StrEnum):
    LOWER = "lower"  # a clamp's bound
    UPPER = "upper"
    THRESHOLD = "threshold"  # a comparison with a number
    NOT_FINITE = "not finite"  # a test or a remedy for NaN and infinity
    LENGTH = "length"  # the end of a slice, or the diagonal of a mask
    BRANCH = "branch"  # one of the two operands that `where` chooses from
    ZERO = "zero"  # an op whose result is all zeros, so that nothing gets through it
    ROUNDING = "rounding"  # a cast to a narrow float, which a run leaves out


class IdleGuard(Struct, frozen=True, array_like=True):
    """An op that acts only on some values, and that the first run gave none of them."""

    module: str
    op: str
    kind: GuardKind
    limit: str  # for a branch, the operand's place
    size: float  # the root mean square of what it guards, which tells one guard from another
    acted_in: tuple[str, ...] = ()  # the further runs that did reach it
    is_argument_check: bool = False  # torch makes this test to refuse bad values, and computes nothing with it
    tensor: Sketch | None = None  # the limit, if it is a tensor; an upgraded probe lacks such guards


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
    QUANTISED = "quantised"
    UNSTEADY = "unsteady"
    OWN_FAULT = "own fault"  # graphdiff's code failed, and not the model's


class LeftValue(Struct, frozen=True, array_like=True):
    """What a call leaves in an attribute of a module."""

    name: str
    values: Sketch
    shape: tuple[int, ...]  # of its first tensor
    is_loss: bool  # one number that autograd follows
    gradient: float | None  # the length of a loss's gradient, if that was measured


class ScenarioRecord(Struct, frozen=True, omit_defaults=True):
    """What one scenario showed. Each fills only the fields that it needs."""

    omission: Omission | None = None
    about: str = ""  # the omission: a cost, an argument, or an error's type and its module
    failed_in: str | None = None
    unmade: tuple[Unmade, ...] = ()
    guessed: str = ""  # the argument whose use was guessed; if no call runs, the guess may be at fault
    mask_form: int = 0  # which of the usual forms a mask was found to take, if its name does not tell
    fits_another_mask: bool = False  # the form that its name suggests leaks, and another does not
    checks: tuple[Consistency, ...] = ()
    traces: Mapping[str, Trace] = {}  # by trial
    starts: tuple[InitialValues, ...] = ()
    asks_for_meta: bool = False  # the recipe itself builds on that device
    noise: tuple[NoiseSource, ...] = ()
    sampled: str = ""  # a digest of the draws that could not be replaced by their mean
    state: tuple[tuple[str, Sketch], ...] = ()  # the saved floats that the run wrote, by module
    redrawn_in: str | None = None  # the module in which the backward pass got other random numbers than the forward
    idle_guards: tuple[IdleGuard, ...] = ()  # one for each limit that never acted, and for each rounding
    backward_state: tuple[tuple[str, Sketch], ...] = ()  # the saved values that the backward pass wrote, by module
    left: tuple[LeftValue, ...] = ()
    repeats_noise: tuple[str, ...] = ()  # the modules whose noise is the same in every step
    no_gradient: tuple[str, ...] = ()  # the trainable parameters that the backward pass gave none, or only zeros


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
    version: int = 1  # the fields below came with 2, as did the details that `graph.versions` lists
    dtype: str = "float64"  # float32 for a model that does not run in that
    further: Mapping[str, Trace] = {}  # by `Variation`, with weights seeded by name
    further_by_order: Mapping[str, Trace] = {}  # only for a small model
    idle_guards: tuple[IdleGuard, ...] = ()
    constants: str = ""  # a digest of the bits of the computed floats, which other CPU kernels round otherwise
    kept: str = ""  # a digest of the whole numbers that may be learned, and that were used as they are
    peak: float = 0.0  # a power of two, at least 8, above the example's floats
    is_lazy: bool = False  # some input of the example holds only one value
    fixed_inputs: tuple[int, ...] = ()  # the places of those that no run varied, such as positions
    scenarios: Mapping[str, ScenarioRecord] = {}  # by `Scenario`; one that does not apply is left out
    # The fields below came with 3.
    is_upgraded: bool = False  # it was stored in an earlier version, so it may lack runs or have made them otherwise
    has_only_first_run: bool = False  # it was stored in version 1, and has none of the fields that came with 2
    turned_off: tuple[str, ...] = ()  # the scenarios that the user did not choose
    has_surrogates: bool = False  # its runs saw other values in the place of the example's small inputs
    has_factors: bool = False  # its scenarios ran on factored weights
    kept_inputs: Mapping[str, str] = {}  # by place, a digest of each input that was not drawn; no snapshot stores it
    shareable: "Probe | None" = None  # if these runs saw a small input's own values, the probe for a snapshot to store

    def has_method_of(self, other: "Probe") -> bool:
        """Return True if both probes made their runs in the same way."""
        return (self.is_upgraded, self.has_only_first_run) == (other.is_upgraded, other.has_only_first_run)

    def of_graph(self, graph: str) -> "Probe":
        """Return this probe as one that was taken with the graph of this digest."""
        shareable = self.shareable and self.shareable.of_graph(graph)
        return replace(self, graph=graph if self.by_name else "", shareable=shareable)


def digest(data: str | bytes) -> str:
    return f"{zlib.crc32(data.encode(errors='replace') if isinstance(data, str) else data):08x}"
