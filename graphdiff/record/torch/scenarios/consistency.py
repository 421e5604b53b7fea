"""Hold two calls of one model against each other, and find the module in which they part."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial

import torch

from graphdiff.compare.runs.divergence import LazyCallPair, first_divergence
from graphdiff.graph.distance import Distance, Incomparable
from graphdiff.graph.scenarios import NOT_FINITE, Consistency
from graphdiff.record.torch.running.observation import GIVEN, TAKEN, KeptCall, Observation

# Cuts a reference tensor and another down to the parts that correspond, and gives their distance.
Measure = Callable[[torch.Tensor, torch.Tensor], Distance]


def consistency(
    trial: str, reference: Observation, other: Observation, measure: Measure, floor: float, placed_at: float = 0.01
) -> Consistency:
    """Return how far the other call's first output is from the reference's. An error below `floor` is rounding.

    The module to blame is the first that gives the share `placed_at` of that error.
    """
    check = of_distance(trial, measure(first_output(reference), first_output(other)), floor)
    if not check.error:
        return check
    module = first_divergence(list(_paired_calls(reference, other, measure)), min(check.error, 1) * placed_at)
    return Consistency(trial, check.error, module or "")


def before_sizes_part(
    trial: str, reference: Observation, other: Observation, measure: Measure, floor: float
) -> Consistency:
    """Return the largest error among the modules that ran before the sizes of the two calls parted.

    That is all that can be measured where values decide how many results there are, as in a detector.
    """
    checks = []
    for was, now in zip(reference.kept, other.kept, strict=False):
        if GIVEN in was.tensors and GIVEN in now.tensors:
            check = of_distance(trial, measure(was.tensors[GIVEN], now.tensors[GIVEN]), floor)
            if was.module != now.module or not check.is_measured:
                break
            checks.append(Consistency(trial, check.error, was.module))
    return max(checks, key=lambda check: check.error or 0, default=Consistency(trial, 0.0, is_measured=False))


def of_distance(trial: str, measured: Distance, floor: float) -> Consistency:
    """Return a distance as a trial's result, with no module to blame."""
    error = _error(measured)
    if error is None:
        return Consistency(trial, 0.0, is_measured=False)
    return Consistency(trial, 0.0 if error < floor else float(f"{error:.2g}"))


def first_output(observed: Observation) -> torch.Tensor:
    """Return the first output that is neither a loss nor whole numbers, or else the very first."""
    outputs = list(observed.outputs.values())
    return next((each for each in outputs if each.is_floating_point() and each.dim()), outputs[0])


def _error(measured: Distance) -> float | None:
    """Return a distance as a snapshot stores it, or None if the two tensors do not correspond."""
    if measured is Incomparable.NOT_FINITE:
        return NOT_FINITE
    return None if isinstance(measured, Incomparable) else min(measured, NOT_FINITE)


def _paired_calls(reference: Observation, other: Observation, measure: Measure) -> Iterator[LazyCallPair]:
    """Pair the nth call of each module with its nth call in the reference."""
    measured = cache(measure)  # tensors go by identity, and a module's input is mostly another's output

    def error(was: KeptCall, now: KeptCall, key: str) -> float | None:
        is_known = key in was.tensors and key in now.tensors and was.tensors[key].numel()
        return _error(measured(was.tensors[key], now.tensors[key])) if is_known else None

    earlier: dict[str, list[KeptCall]] = {}
    for call in reference.kept:
        earlier.setdefault(call.module, []).append(call)
    counts: Counter[str] = Counter()
    for call in other.kept:
        counts[call.module] += 1
        if counts[call.module] > len(earlier.get(call.module, ())):
            continue
        was = earlier[call.module][counts[call.module] - 1]
        yield LazyCallPair(call.module, partial(error, was, call, TAKEN), partial(error, was, call, GIVEN))
