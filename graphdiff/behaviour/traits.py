"""What one snapshot can say about its model, with no other version to compare with."""

from enum import StrEnum
from typing import NamedTuple


class Trait(StrEnum):
    """Something that a sound model does. They are told in this order."""

    STEADY = "steady"
    FINITE = "finite"
    CAUSAL = "causal"
    SAMPLES_APART = "samples-apart"
    CACHE = "cache"
    MASK = "mask"
    TRAINED = "trained"
    USED = "used"
    REGISTERED = "registered"
    FINITE_GRADIENTS = "finite-gradients"
    INITIALISED = "initialised"
    NOISE_REPLAYED = "noise-replayed"
    NOISE_RENEWED = "noise-renewed"
    CURRENT = "current"  # it keeps nothing that goes stale when the weights change
    HALF_PRECISION = "half-precision"


class Status(StrEnum):
    HOLDS = "holds"
    LACKING = "lacking"  # which may well be meant, as an encoder is not causal
    CONTRADICTED = "contradicted"  # the model's own code says that it should hold
    UNKNOWN = "unknown"


class Fact(NamedTuple):
    trait: Trait
    status: Status
    module: str | None = None  # where it first fails
    names: tuple[str, ...] = ()  # the layers or tensors at fault, or the input that it is about
    axis: int | None = None  # of that input
    trial: str = ""
    error: float | None = None  # in that trial; None if the model raised one
