"""Find the module in which two runs first part. A pairing, by name or by value, supplies the calls to search."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from graphdiff.graph.names import is_within

_AMPLIFIED = 4  # a layer enlarges an error that it inherits up to about so many times


class CallPair(NamedTuple):
    """One call of a module in two runs, with the gaps between what went in and what came out."""

    module: str  # as the second run names it
    input_gap: float
    output_gap: float


def first_divergence(calls: Sequence[CallPair], tolerance: float, excused: Collection[str] = ()) -> str | None:
    """Return the first innermost module whose inputs agree and whose outputs do not, or None if there is none.

    The calls are in the order in which they finished. The `excused` modules are never blamed.
    """
    # An op that only moved across a module's border makes that module differ, but not the one around it.
    unsound = {call.module for call in calls if call.output_gap > tolerance / _AMPLIFIED}
    sound = {call.module for call in calls if call.module} - unsound
    for call in calls:
        diverges = call.input_gap <= tolerance < call.output_gap and call.output_gap > _AMPLIFIED * call.input_gap
        if diverges and call.module not in excused and not any(is_within(call.module, outer) for outer in sound):
            return call.module
    return None
