"""Compare two runs of a model: whether their outputs agree, and in which module they first part."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from graphdiff.graph.names import is_within
from graphdiff.graph.probe import ModuleCall, Sketch, Trace, gap

_FADING = (1e-5, 1e-3)
_FEWEST_FADING = 3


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


def compare_runs(
    old: Trace, new: Trace, former_names: Mapping[str, str], tolerance: float, unshared: Collection[str] = ()
) -> Agreement:
    """Return how far two runs agree. A module that holds one of the `unshared` weights is never blamed."""
    calls, distance = list(_paired_calls(old, new, former_names)), _output_gap(old, new)
    agreeing = frozenset(call.new for call in calls) - {call.new for call in calls if call.output_gap > tolerance}
    parting = [call for call in calls if call.input_gap <= tolerance < call.output_gap]
    differing = frozenset(call.new for call in parting)
    # In a deep, plain stack a difference dies away under drawn weights, while trained ones would carry it.
    fading = sum(max(_FADING[0], tolerance) < call.output_gap < _FADING[1] for call in calls)
    if fades := fading >= _FEWEST_FADING and not unshared:
        agreeing -= {module for module in agreeing if any(is_within(inner, module) for inner in differing)}
    blamed = (call.new for call in parting if not any(is_within(name, m) for name in unshared for m in call[:2]))
    # An op that only moved across a module's border makes that module differ, but not the one around it.
    first = next((module for module in blamed if not any(is_within(module, around) for around in agreeing)), None)
    return Agreement(not fades and distance <= tolerance, distance, first, agreeing, differing, calls)


def _output_gap(old: Trace, new: Trace) -> float:
    """Return the largest gap between two outputs, which are paired by name or else by place."""
    before, after = dict(old.outputs), dict(new.outputs)
    if len(before) != len(after):
        return 1.0
    partners = [after[name] for name in before] if before.keys() == after.keys() else list(after.values())
    return max(map(gap, before.values(), partners), default=0.0)


def _paired_calls(old: Trace, new: Trace, former_names: Mapping[str, str]) -> Iterator[CallPair]:
    """Pair the nth call of each module with the nth call of that module in the old run."""
    earlier: dict[str, list[ModuleCall]] = {}
    for call in reversed(old.calls):
        earlier.setdefault(call.module, []).append(call)
    for call in new.calls:
        if calls := earlier.get(former_names.get(call.module, call.module)):
            was = calls.pop()
            had, gave = ([old.sketches[place] for place in places] for places in (was.inputs, was.outputs))
            has, gives = ([new.sketches[place] for place in places] for places in (call.inputs, call.outputs))
            input_gap = max(map(gap, had, has), default=0.0) if len(had) == len(has) else _largest_gap(had[:1], has[:1])
            yield CallPair(was.module, call.module, input_gap, _largest_gap(gave, gives))


def _largest_gap(old: list[Sketch], new: list[Sketch]) -> float:
    return max(map(gap, old, new), default=1.0)
