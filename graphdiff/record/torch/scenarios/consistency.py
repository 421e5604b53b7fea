"""Measure how far two calls of one model are apart, and find the module in which they part."""

from collections import Counter
from collections.abc import Callable, Iterator

import torch

from graphdiff.graph.names import is_within
from graphdiff.graph.scenarios import NOT_FINITE
from graphdiff.record.torch.observation import GIVEN, TAKEN, KeptCall, Observation

# Gives the error between a reference tensor and another, or None if the two do not correspond.
Measure = Callable[[torch.Tensor, torch.Tensor], float | None]


def relative_error(reference: torch.Tensor, other: torch.Tensor) -> float:
    """Return the distance as a share of the reference's norm, over the places where the reference is finite."""
    is_finite = reference.isfinite()
    reference, other = reference[is_finite].double(), other[is_finite].double()
    return (
        float((other - reference).norm() / reference.norm().clamp(min=1e-30)) if other.isfinite().all() else NOT_FINITE
    )


def rounded(error: float, floor: float) -> float:
    """Return an error as it is stored: in two digits, and 0 if it is only rounding."""
    return 0.0 if error < floor else float(f"{min(error, NOT_FINITE):.2g}")


def first_output(observed: Observation) -> torch.Tensor:
    """Return the first output that is neither a loss nor whole numbers, or else the very first."""
    outputs = list(observed.outputs.values())
    return next((each for each in outputs if each.is_floating_point() and each.dim()), outputs[0])


def first_parting(reference: Observation, other: Observation, measure: Measure, limit: float) -> str:
    """Return the first innermost module that gives an error above `limit`, from inputs with a far smaller one."""
    errors = [
        (call.module, _error(twin, call, TAKEN, measure), _error(twin, call, GIVEN, measure))
        for twin, call in _paired(reference, other)
    ]
    sound = [module for module, _, given in errors if module and given is not None and given <= limit / 4]
    parting = (module for module, taken, given in errors if given and given > max(limit, 4 * (taken or 0)))
    return next((module for module in parting if not any(is_within(module, around) for around in sound)), "")


def _error(twin: KeptCall, call: KeptCall, key: str, measure: Measure) -> float | None:
    is_known = key in twin.tensors and key in call.tensors and twin.tensors[key].numel()
    return measure(twin.tensors[key], call.tensors[key]) if is_known else None


def _paired(reference: Observation, other: Observation) -> Iterator[tuple[KeptCall, KeptCall]]:
    earlier: dict[str, list[KeptCall]] = {}
    for call in reference.kept:
        earlier.setdefault(call.module, []).append(call)
    counts: Counter[str] = Counter()
    for call in other.kept:
        if counts[call.module] < len(earlier.get(call.module, ())):
            yield earlier[call.module][counts[call.module]], call
        counts[call.module] += 1
