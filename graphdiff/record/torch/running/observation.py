"""What one call of a model showed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, NamedTuple

import torch

from graphdiff.graph.probe import ModuleCall, Sketch, Trace, digest
from graphdiff.record.torch.running.sketching import compressed, exact_bytes, sketch


class AxisSummary(NamedTuple):
    """Enough of a tensor to tell which of its positions another run changed."""

    is_finite: bool
    lines: list[torch.Tensor]  # for each axis, a sum of a few values at each position


class ObservedCall(NamedTuple):
    """One call of a module, by its first argument and its first result."""

    module: str
    taken: Callable[[], AxisSummary]  # most are never asked for
    given: Callable[[], AxisSummary]


class KeptCall(NamedTuple):
    """One call of a module, with copies of its first argument and its first result."""

    module: str
    tensors: dict[str, torch.Tensor]  # by TAKEN and GIVEN; either may be missing


class GradientCall(NamedTuple):
    """One call of a module, with sketches of the gradients of its first argument and its first result."""

    module: str
    sketches: dict[str, Sketch]  # by TAKEN and GIVEN; either may be missing


TAKEN, GIVEN = "taken", "given"


class Detail(Flag):
    """What a call notes about each module."""

    NONE = 0
    AXES = auto()
    SKETCHES = auto()
    RANKS = auto()  # with sketches
    TENSORS = auto()
    GRADIENTS = auto()
    EFFECTS = auto()  # whether the call drew random numbers, and whether it changed an attribute
    OUTLINE = auto()  # with others: in a large model, only the modules that are not torch's own layers


@dataclass
class Observation:
    """One call of the model, with its outputs as tensors."""

    result: Any = None
    outputs: dict[str, torch.Tensor] = field(default_factory=dict)
    plain_outputs: list[torch.Tensor] = field(default_factory=list)
    seen: list[ObservedCall] = field(default_factory=list)
    calls: list[ModuleCall] = field(default_factory=list)
    sketches: dict[Sketch, int] = field(default_factory=dict)
    kept: list[KeptCall] = field(default_factory=list)
    gradients: list[GradientCall] = field(default_factory=list)  # in the order in which the calls started
    is_random: bool = False
    keeps_state: bool = False  # it wrote something that the next call may read

    @property
    def is_finite(self) -> bool:
        return all(bool(output.isfinite().all()) for output in self.outputs.values())

    def trace(self, inputs: str = "") -> Trace:
        """Return the summary that a snapshot stores. `inputs` is a digest of what the call was given."""
        whole = [exact_bytes(output.long()) for output in self.outputs.values() if not output.is_floating_point()]
        return Trace(
            tuple(self.sketches),
            tuple(self.calls),
            tuple((name, sketch(output)) for name, output in self.outputs.items()),
            all(map(_is_coarse, self.outputs.values())),
            inputs,
            tuple(map(sketch, self.plain_outputs)),
            digest(b"".join(sorted(whole))) if whole else "",
            self.is_finite,
            shapes=tuple(tuple(output.shape) for output in self.outputs.values()),
        )


def _is_coarse(output: torch.Tensor) -> bool:
    flat = compressed(output.flatten()[:4096])
    if not output.is_floating_point() or not flat.any():
        return True
    return 4 * len((flat / flat.abs().max()).round(decimals=5).unique()) <= len(flat)
