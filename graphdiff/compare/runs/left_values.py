"""Compare what two versions leave behind besides their outputs: values on their modules, and saved state."""

import math
from collections.abc import Iterator, Sequence

from graphdiff.compare.outcomes import Difference, Fault
from graphdiff.graph.distance import gap
from graphdiff.graph.names import parent
from graphdiff.graph.probe import LeftValue, Sketch

State = Sequence[tuple[str, Sketch]]


def other_left_values(old: Sequence[LeftValue], new: Sequence[LeftValue], tolerance: float) -> Iterator[Difference]:
    """Yield each attribute that holds other values, and each loss that is gone.

    An attribute may be added or renamed, and one that is no loss may be dropped, as after debugging.
    """
    by_name = {each.name: each for each in new}
    for was in old:
        now = by_name.get(was.name)
        if now and gap(was.values, now.values) > tolerance and not _is_rearranged(was, now, tolerance):
            yield Difference(Fault.OTHER_LEFT_VALUES, parent(was.name), attribute=was.name)
        elif was.is_loss:
            counterparts = [now] if now else [each for each in new if gap(was.values, each.values) <= tolerance]
            if not counterparts:
                yield Difference(Fault.LOSS_GONE, parent(was.name), attribute=was.name)
            elif not any(_trains_alike(was, counterpart, tolerance) for counterpart in counterparts):
                yield Difference(Fault.OTHER_LOSS_GRADIENTS, parent(was.name), attribute=counterparts[0].name)


def _is_rearranged(old: LeftValue, new: LeftValue, tolerance: float) -> bool:
    """Return True for the same values with their axes in another order, as in a cache that the example only fills."""
    is_transposed = old.shape != new.shape and old.values.count == new.values.count
    return is_transposed and math.isclose(old.values.size, new.values.size, rel_tol=tolerance)


def _trains_alike(old: LeftValue, new: LeftValue, tolerance: float) -> bool:
    if old.gradient is None or new.gradient is None:
        return new.is_loss
    return math.isclose(old.gradient, new.gradient, rel_tol=tolerance, abs_tol=tolerance**2)


def other_state(old: State, new: State, fault: Fault, tolerance: float) -> Iterator[Difference]:
    """Yield each module whose saved state only one version writes, or that the two write otherwise."""
    before, after = dict(old), dict(new)
    for module in after | before:
        if module not in before or module not in after or gap(before[module], after[module]) > tolerance:
            yield Difference(fault, module)
