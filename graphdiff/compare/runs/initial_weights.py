"""Tell whether a parameter starts from another distribution, from exact moments or from a sample's."""

import math
from collections.abc import Iterable, Iterator

from graphdiff.compare.comparison import Comparison
from graphdiff.compare.outcomes import Difference, Fault
from graphdiff.compare.runs.portability import checkpoint_names
from graphdiff.graph import tolerances
from graphdiff.graph.model import STATE_ROLES
from graphdiff.graph.names import parent
from graphdiff.graph.probe import Probe, ScenarioRecord
from graphdiff.graph.scenarios import InitialValues, Scenario


def other_starts(comparison: Comparison, was: ScenarioRecord, now: ScenarioRecord) -> Iterator[Difference]:
    """Yield a difference for each parameter that starts from another distribution than its partner did."""
    old, new = comparison.old, comparison.new
    before, after = ({each.name: each for each in record.starts} for record in (was, now))
    paired = [
        (old.nodes[a], y) for y, a in zip(new.nodes, new.partner, strict=True) if a >= 0 and y.role in STATE_ROLES
    ]
    resized = {parent(y.name or "") for x, y in paired if x.shape != y.shape}  # a bias follows its layer's fan-in
    names = [(x.name, y.name) for x, y in paired if parent(y.name or "") not in resized]
    # A weight that was tied or untied has a node on one side only, and is still held under its name.
    one_sided = {node.name for node in old.nodes} ^ {node.name for node in new.nodes}
    names += [(name, name) for name in after if name in one_sided]
    attributes = {node.details.attribute for node in new.nodes if node.role not in STATE_ROLES}
    names += [(name, name) for name in after if name in attributes and name not in one_sided]
    if port := comparison.port:  # a converted weight rightly starts from other values
        names = [(x, y) for x, y in names if port.conversion.is_copied(x or "", y or "")]
    knows_copies = bool(old.probe and new.probe and old.probe.has_method_of(new.probe))
    pairs = [(before[x], after[y]) for x, y in names if x in before and y in after]
    if now.asks_for_meta and old.probe and old.probe.is_upgraded:
        # On meta, an older snapshot missed `trunc_normal_` and its like, and holds the law of the draw before it.
        pairs = [(x, y) for x, y in pairs if x.samples or not y.samples]
    has_other_copies = knows_copies and _copies(x for x, _ in pairs) != _copies(y for _, y in pairs)
    for x, y in pairs:
        if starts_otherwise(x, y) or (has_other_copies and bool(x.copy_of) != bool(y.copy_of)):
            yield Difference(Fault.STARTS_OTHERWISE, parent(y.name), starts=(x, y))


def _copies(starts: Iterable[InitialValues]) -> int:
    """Return how many of these repeat the numbers of another. Which of them comes first does not matter."""
    sources = [each.copy_of or each.name for each in starts]
    return len(sources) - len(set(sources))


def other_unsaved_draw(comparison: Comparison, old: Probe, new: Probe) -> str | None:
    """Return a tensor in use that is drawn otherwise, and that no checkpoint restores. The runs cannot show that."""
    was, now = (probe.scenarios.get(Scenario.INITIAL_WEIGHTS, ScenarioRecord()) for probe in (old, new))
    saved = {name for node in comparison.new.nodes for name in checkpoint_names(node)}
    unsaved = {drawn.name for drawn in new.weights} - saved
    names = (each.starts[1].name for each in other_starts(comparison, was, now) if each.starts)
    return next((name for name in names if name in unsaved), None)


def starts_otherwise(old: InitialValues, new: InitialValues) -> bool:
    if old.is_unwritten or new.is_unwritten:
        return old.is_unwritten != new.is_unwritten
    if abs(old.zeros - new.zeros) > 4 + tolerances.STANDARD_ERRORS * math.sqrt(2 * min(old.zeros, new.zeros)):
        return True
    counts = [each.samples for each in (old, new) if each.samples]
    scale = max(old.deviation, new.deviation)
    slack = tolerances.FOUR_DIGITS * max(scale, abs(old.mean), abs(new.mean))
    if not counts:
        moments = ((old.mean, new.mean), (old.deviation, new.deviation))
        is_other_shape = old.kurtosis != new.kurtosis or abs(old.pattern - new.pattern) > 0.01
        return is_other_shape or any(abs(before - after) > slack for before, after in moments)
    if min(counts) < 2:
        return False
    spread, few = math.sqrt(sum(1 / count for count in counts)), 1 / (min(counts) - 1)
    if abs(old.mean - new.mean) > slack + tolerances.STANDARD_ERRORS * scale * spread * math.exp(8 * few):
        return True
    if not old.deviation or not new.deviation:
        return bool(scale) and bool(old.kurtosis) != bool(new.kurtosis)  # a constant against random values
    # A heavy tail makes the deviation of a sample less sure.
    sureness = math.sqrt(max(old.kurtosis, new.kurtosis, 3) - 1) / 2
    most = tolerances.FOUR_DIGITS + tolerances.STANDARD_ERRORS * sureness * spread + 14 * few
    if abs(math.log(old.deviation / new.deviation)) > most:
        return True
    is_light_tailed = 0 < min(old.kurtosis, new.kurtosis) <= max(old.kurtosis, new.kurtosis) < 4
    return is_light_tailed and min(counts) >= 4096 and abs(old.kurtosis - new.kurtosis) > 1  # uniform against normal
