"""Compare two runs of a model: whether their outputs agree, and in which module they first part."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from graphdiff.compare.runs.divergence import CallPair, first_divergence
from graphdiff.compare.runs.pairing import paired_outputs
from graphdiff.compare.runs.profile import Profile
from graphdiff.compare.structure.module_pairs import ModulePairs
from graphdiff.graph import tolerances
from graphdiff.graph.distance import gap
from graphdiff.graph.names import is_within
from graphdiff.graph.probe import ModuleCall, Sketch, Trace


class Agreement(NamedTuple):
    """Modules go by their new names."""

    is_same: bool
    distance: float  # of the outputs
    diverges_at: str | None  # the first innermost module that gives other outputs for the same inputs
    agreeing: frozenset[str]  # these modules give the same outputs
    differing: frozenset[str]  # these give others, for the same inputs
    calls: list[CallPair]
    profile: Profile


def compare_runs(
    old: Trace, new: Trace, pairs: ModulePairs, tolerance: float, unshared: Collection[str] = ()
) -> Agreement:
    """Return how far two runs agree. A module that holds one of the `unshared` weights is never blamed."""
    calls, distance = list(_paired_calls(old, new, pairs)), _output_gap(old, new)
    limit = module_tolerance(old, new, tolerance)
    agreeing = frozenset(call.module for call in calls) - {call.module for call in calls if call.output_gap > limit}
    differing = frozenset(call.module for call in calls if call.input_gap <= limit < call.output_gap)
    # In a deep, plain stack a difference dies away under drawn weights, while trained ones would carry it.
    least, most = tolerances.FADING
    fading = sum(max(least, limit) < call.output_gap < most for call in calls)
    fades = fading >= tolerances.FEWEST_FADING and not unshared
    faded: set[str] = set()
    if fades:
        faded = {module for module in agreeing if any(is_within(inner, module) for inner in differing)}
    excused = pairs.moved_borders | {module for module in differing if pairs.holds_any(module, unshared)}
    diverges_at = first_divergence([call for call in calls if call.module not in faded], limit, excused)
    profile = Profile((*((call.module, call.output_gap) for call in calls if call.module), ("", distance)), limit)
    is_same = not fades and distance <= tolerance
    return Agreement(is_same, distance, diverges_at, agreeing - faded, differing, calls, profile)


def module_tolerance(old: Trace, new: Trace, tolerance: float) -> float:
    """Return the tolerance for the modules, whose sketches may be stored in fewer digits than the outputs'."""
    return max(tolerance, 10.0 ** (1 - min(old.digits, new.digits)))


def output_sizes(trace: Trace) -> dict[str, int]:
    return {name: sketch.count for name, sketch in trace.outputs}


def _output_gap(old: Trace, new: Trace) -> float:
    """Return the largest gap between two outputs, which are paired by name or else by place."""
    before, after = dict(old.outputs), dict(new.outputs)
    if len(before) != len(after):
        return 1.0
    names = list(after)
    places = [names.index(name) for name in paired_outputs(output_sizes(old), output_sizes(new)).values()]
    if old.shapes and new.shapes and list(old.shapes) != [new.shapes[place] for place in places]:
        return math.inf
    paired = list(zip(before.values(), (after[names[place]] for place in places), strict=True))
    if len(old.plain_outputs) == len(new.plain_outputs):
        paired += zip(old.plain_outputs, new.plain_outputs, strict=True)
    if old.whole_numbers and new.whole_numbers and old.whole_numbers != new.whole_numbers:
        return math.inf
    return max((gap(*pair) for pair in paired if not _are_zero(*pair)), default=0.0)


def _are_zero(old: Sketch, new: Sketch) -> bool:
    smaller, larger = sorted((old.size, new.size))
    return old.count == new.count and smaller < tolerances.AROUND_ZERO / 1000 and larger < tolerances.AROUND_ZERO


def _paired_calls(old: Trace, new: Trace, pairs: ModulePairs) -> Iterator[CallPair]:
    """Pair the nth call of each module with the nth call of that module in the old run."""
    earlier: dict[str, list[ModuleCall]] = {}
    for call in reversed(old.calls):
        earlier.setdefault(call.module, []).append(call)
    for call in new.calls:
        if calls := earlier.get(pairs.former_name(call.module)):
            was = calls.pop()
            had, gave = ([old.sketches[place] for place in places] for places in (was.inputs, was.outputs))
            has, gives = ([new.sketches[place] for place in places] for places in (call.inputs, call.outputs))
            input_gap = max(map(gap, had, has), default=0.0) if len(had) == len(has) else _largest_gap(had[:1], has[:1])
            yield CallPair(call.module, input_gap, _largest_gap(gave, gives))


def _largest_gap(old: list[Sketch], new: list[Sketch]) -> float:
    return max(map(gap, old, new), default=1.0)
