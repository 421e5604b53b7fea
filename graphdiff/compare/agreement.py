"""Compare two runs of a model: whether their outputs agree, and in which module they first part."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from graphdiff.compare.module_pairs import ModulePairs
from graphdiff.compare.profile import Profile
from graphdiff.graph.names import is_within
from graphdiff.graph.probe import ModuleCall, Sketch, Trace, gap

# An edit in the first of 100 plain layers leaves gaps in this range in about ten of them, and none at the output.
_FADING, _FEWEST_FADING = (1e-5, 1e-3), 3
_ROUNDING = 1e-7  # what float32 constants and the stored digits leave between right rewrites
_NOTHING = 1e-12  # outputs of this size are rounding errors around zero


class CallPair(NamedTuple):
    """One call of a module in both versions, with the gaps between what went in and what came out."""

    old: str
    new: str
    input_gap: float
    output_gap: float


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
    digits = min(old.digits, new.digits)
    limit = max(tolerance, 10.0 ** (1 - digits))  # for the modules
    agreeing = frozenset(call.new for call in calls) - {call.new for call in calls if call.output_gap > limit}
    parting = [call for call in calls if call.input_gap <= limit < call.output_gap]
    differing = frozenset(call.new for call in parting)
    # In a deep, plain stack a difference dies away under drawn weights, while trained ones would carry it.
    fading = sum(max(_FADING[0], limit) < call.output_gap < _FADING[1] for call in calls)
    fades = fading >= _FEWEST_FADING and not unshared
    if fades:
        agreeing -= {module for module in agreeing if any(is_within(inner, module) for inner in differing)}
    # An op that only moved across a module's border makes that module differ, but not the one around it.
    exact = agreeing - {call.new for call in calls if call.output_gap > max(_ROUNDING, limit / 20)}
    blamed = (
        call.new
        for call in parting
        if call.new not in pairs.moved_borders and not any(is_within(call.new, around) for around in exact)
        if not any(is_within(name, module) for name in unshared for module in (call.old, call.new))
    )
    profile = Profile((*((call.new, call.output_gap) for call in calls if call.new), ("", distance)), limit)
    is_same = not fades and distance <= tolerance
    return Agreement(is_same, distance, next(blamed, None), agreeing, differing, calls, profile)


def _output_gap(old: Trace, new: Trace) -> float:
    """Return the largest gap between two outputs, which are paired by name or else by place."""
    before, after = dict(old.outputs), dict(new.outputs)
    if len(before) != len(after):
        return 1.0
    partners = [after[name] for name in before] if before.keys() == after.keys() else list(after.values())
    paired = list(zip(before.values(), partners, strict=True))
    if len(old.plain_outputs) == len(new.plain_outputs):
        paired += zip(old.plain_outputs, new.plain_outputs, strict=True)
    if old.whole_numbers and new.whole_numbers and old.whole_numbers != new.whole_numbers:
        return math.inf
    return max((gap(*pair) for pair in paired if not _are_zero(*pair)), default=0.0)


def _are_zero(old: Sketch, new: Sketch) -> bool:
    return old.count == new.count and min(old.size, new.size) < 1e-15 and max(old.size, new.size) < _NOTHING


def _paired_calls(old: Trace, new: Trace, pairs: ModulePairs) -> Iterator[CallPair]:
    """Pair the nth call of each module with the nth call of that module in the old run."""
    earlier: dict[str, list[ModuleCall]] = {}
    for call in reversed(old.calls):
        earlier.setdefault(call.module, []).append(call)
    for call in new.calls:
        if calls := earlier.get(pairs.former_names.get(call.module, call.module)):
            was = calls.pop()
            had, gave = ([old.sketches[place] for place in places] for places in (was.inputs, was.outputs))
            has, gives = ([new.sketches[place] for place in places] for places in (call.inputs, call.outputs))
            input_gap = max(map(gap, had, has), default=0.0) if len(had) == len(has) else _largest_gap(had[:1], has[:1])
            yield CallPair(was.module, call.module, input_gap, _largest_gap(gave, gives))


def _largest_gap(old: list[Sketch], new: list[Sketch]) -> float:
    return max(map(gap, old, new), default=1.0)
