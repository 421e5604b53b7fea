"""Find the module in which two runs first part. A pairing, by name or by value, supplies the calls to search."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from graphdiff.graph.names import is_within

_AMPLIFIED = 4  # a layer enlarges an error that it inherits up to about so many times


class CallPair(NamedTuple):
    """One call of a module in two runs, with the gaps between what went in and what came out."""

    module: str  # as the second run names it
    input_gap: float
    output_gap: float


class LazyCallPair:
    """A call whose gaps are measured only when the search asks. A gap is None if the tensors do not correspond."""

    def __init__(self, module: str, taken: Callable[[], float | None], given: Callable[[], float | None]) -> None:
        self.module, self._taken, self._given = module, taken, given

    @cached_property
    def input_gap(self) -> float:
        return self._taken() or 0.0

    @cached_property
    def output_gap(self) -> float | None:
        return self._given()


def first_divergence(
    calls: Sequence[CallPair | LazyCallPair], tolerance: float, excused: Collection[str] = ()
) -> str | None:
    """Return the first innermost module whose inputs agree and whose outputs do not, or None if there is none.

    The calls are in the order in which they finished. The `excused` modules are never blamed.
    """
    by_module: dict[str, list[CallPair | LazyCallPair]] = {}
    for call in calls:
        by_module.setdefault(call.module, []).append(call)

    def is_sound(module: str) -> bool:
        gaps = [call.output_gap for call in by_module[module] if call.output_gap is not None]
        return bool(gaps) and not any(gap > tolerance / _AMPLIFIED for gap in gaps)

    for call in calls:
        if call.module in excused or call.output_gap is None or not call.output_gap > tolerance:
            continue
        if call.input_gap <= tolerance and call.output_gap > _AMPLIFIED * call.input_gap:
            # An op that only moved across a module's border makes that module differ, but not the one around it.
            around = (outer for outer in by_module if outer and is_within(call.module, outer))
            if not any(map(is_sound, around)):
                return call.module
    return None
