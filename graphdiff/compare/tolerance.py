"""How far apart two runs may be and still count as the same. docs/probe.md gives the measurements."""

from graphdiff.compare.comparison import Comparison
from graphdiff.graph.model import INPUT
from graphdiff.graph.probe import PROBE_VERSION, Probe, Variation, gap

# Right rewrites differ by 1e-12, or 1e-7 where a constant was made in float32. Real edits differ by 1e-5 or more.
TOLERANCE = 2e-6
_IN_FLOAT32 = 1e-4  # rounding alone gives up to 5e-6 in a ResNet-50
_ONE_BIT = 6e-8  # of a float32 constant, which is less than its sketch can show
_LOOSEST = 1e-3
# Larger inputs enlarge rounding errors.
_FACTORS: dict[str, int] = {Variation.LARGE: 50, Variation.VARIED: 10, Variation.GIVEN: 10, Variation.RANGE: 10}


def tolerance_of(comparison: Comparison, old: Probe, new: Probe) -> float:
    """Return the tolerance for the first run. It is wider only where the constants differ in their last bits."""
    if "float32" in (old.dtype, new.dtype):
        return _IN_FLOAT32
    before, after = comparison.old, comparison.new
    paired = ((before.nodes[a].details, after.nodes[b].details) for a, b in enumerate(before.partner) if b >= 0)
    gaps = [gap(x.values, y.values) for x, y in paired if x.values and y.values and not x.judged and not y.judged]
    rounding = max((each for each in gaps if each < 100 * TOLERANCE), default=0.0)
    has_same_bits = min(old.version, new.version) >= PROBE_VERSION and old.constants == new.constants
    if has_same_bits or not gaps:
        return TOLERANCE
    if comparison.changes:
        return max(TOLERANCE, 20 * min(rounding, 5 * TOLERANCE))
    # A rotary frequency's error is multiplied by the position.
    longest = max((size for node in after.nodes if node.role == INPUT for size in node.shape or ()), default=1)
    return min(max(TOLERANCE, max(rounding, _ONE_BIT) * max(4 * longest, 100)), _LOOSEST)


def further_tolerance(tolerance: float, variation: str) -> float:
    return tolerance * _FACTORS.get(variation, 1)
