"""How far apart two runs may be and still count as the same. docs/probe.md gives the measurements."""

from graphdiff.compare.comparison import Comparison
from graphdiff.graph import tolerances
from graphdiff.graph.distance import gap
from graphdiff.graph.model import INPUT
from graphdiff.graph.probe import Probe, Variation

_FACTORS: dict[str, int] = {
    Variation.LARGE: tolerances.LARGE_INPUTS_FACTOR,
    Variation.VARIED: tolerances.OTHER_INPUTS_FACTOR,
    Variation.INDICES: tolerances.OTHER_INPUTS_FACTOR,
    Variation.GIVEN: tolerances.OTHER_INPUTS_FACTOR,
    Variation.RANGE: tolerances.OTHER_INPUTS_FACTOR,
}


def tolerance_of(comparison: Comparison, old: Probe, new: Probe) -> float:
    """Return the tolerance for the first run. It is wider only where the constants differ in their last bits."""
    if "float32" in (old.dtype, new.dtype):
        return tolerances.FIRST_RUN_IN_FLOAT32
    before, after = comparison.old, comparison.new
    paired = ((before.nodes[a].details, after.nodes[b].details) for a, b in enumerate(before.partner) if b >= 0)
    gaps = [gap(x.values, y.values) for x, y in paired if x.values and y.values and not x.judged and not y.judged]
    rounding = max((each for each in gaps if each < 100 * tolerances.FIRST_RUN), default=0.0)
    has_same_bits = not (old.has_only_first_run or new.has_only_first_run) and old.constants == new.constants
    if has_same_bits or not gaps:
        return tolerances.FIRST_RUN
    if comparison.changes:
        return max(tolerances.FIRST_RUN, 20 * min(rounding, 5 * tolerances.FIRST_RUN))
    # A rotary frequency's error is multiplied by the position.
    longest = max((size for node in after.nodes if node.role == INPUT for size in node.shape or ()), default=1)
    return min(
        max(tolerances.FIRST_RUN, max(rounding, tolerances.ONE_BIT) * max(4 * longest, 100)), tolerances.OTHER_CONSTANTS
    )


def further_tolerance(tolerance: float, variation: str) -> float:
    return tolerance * _FACTORS.get(variation, 1)
