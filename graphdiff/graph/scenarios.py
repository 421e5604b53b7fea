"""The further ways in which people run a model, and what a snapshot stores about each. See docs/scenarios.md."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct


class Scenario(StrEnum):
    INITIAL_WEIGHTS = "initial-weights"
    TRAINING = "training"
    GRADIENTS = "gradients"
    DECODING = "decoding"
    PADDING = "padding"
    SIZES = "sizes"
    PRECISION = "precision"
    HISTORY = "history"


DEFAULT_SCENARIO_LIMIT = 5 * 10**12  # estimated operations for one scenario; about four minutes

# The stored names of the trials that also tell something about one version by itself.
RIGHT_PADDING = ("on the right", "on the right at batch size 1", "on the right that holds large values")
REFILLED_PADDING = "on the left that holds other values"
OTHER_WEIGHTS = "a change of the weights"
NARROW_FORMATS = ("float16", "bfloat16", "autocast")


class Omission(StrEnum):
    """Why a scenario that could apply did not run."""

    TOO_COSTLY = "too costly"
    FAILED = "failed"  # the model raised an error
    OWN_FAULT = "own fault"  # graphdiff's code did
    TOO_SHORT = "too short"  # the example, which the model takes in no other length
    NO_RECIPE = "no recipe"
    NOT_FOUND = "not found"  # the model seems to have a cache or a mask, but how to use it is not clear
    NO_SEQUENCE = "no sequence"  # the recipe tells how to decode or to pad, and no input has one axis of positions
    NOT_AS_PROBED = "not as probed"  # the model raised an error that it does not raise on its own weights and inputs
    NO_KERNEL = "no kernel"  # torch has none for a narrow format on a CPU
    NOT_CARRIED = "not carried"  # the gradients of a port, back through its conversion


class Unmade(NamedTuple):
    """A trial that applies and has no result."""

    trial: str
    omission: Omission
    about: str  # a cost or a module


class Consistency(Struct, frozen=True, array_like=True, omit_defaults=True):
    """How far the model is from itself in one trial, such as decoding in single steps."""

    trial: str
    error: float | None  # None if it raised an error; NOT_FINITE for NaN or infinity
    module: str | None = None  # where the error starts
    is_measured: bool = True  # False if it ran, and it is not clear which outputs correspond


NOT_FINITE = 1e30


class NoiseSource(Struct, frozen=True, array_like=True):
    """One draw of random numbers in training, such as a dropout's."""

    module: str
    amount: float  # the deviation that it gives the outputs along one drawn direction, to first order


class InitialValues(Struct, frozen=True, array_like=True, omit_defaults=True):
    """The distribution that a parameter starts from."""

    name: str
    mean: float
    deviation: float
    kurtosis: float = 0.0  # 0 unless the values are random
    samples: int = 0  # how many values the moments were measured on; 0 if they are exact
    zeros: int = 0  # among random values, such as a padding row
    pattern: float = 0.0  # a projection of values that are not random, which tells their order
    is_unwritten: bool = False
    copy_of: str = ""  # an earlier parameter that starts from the very same random numbers
