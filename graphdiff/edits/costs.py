"""Share out the change in a model's costs among the edits that brought it about."""

from collections.abc import Sequence

from graphdiff.compare.comparison import RESHAPED, Comparison, Version
from graphdiff.edits.edit import Group
from graphdiff.graph.costs import FREE, Cost, Costs, summed


def cost_changes(comparison: Comparison, groups: Sequence[Group], old: Costs, new: Costs) -> list[Cost]:
    """Return the cost that each group added. It is negative where the group saves."""
    owners: tuple[dict[int, int], dict[int, int]] = {}, {}
    numbered = [(comparison.changes[n], place) for place, group in enumerate(groups) for n in group.changes]
    for change, place in sorted(
        numbered, key=lambda entry: entry[0].kind == RESHAPED
    ):  # the edit that reshaped a node owns it
        owners[0][change.old], owners[1][change.new] = place, place
    resized = {change.new for change, _ in numbered if change.kind == RESHAPED}
    _extend_to_readers(comparison.new, owners[1], resized)
    shares: list[list[Cost]] = [[] for _ in groups]
    for a, b in comparison.aligned():
        before, after = old.by_node[a] if a >= 0 else FREE, new.by_node[b] if b >= 0 else FREE
        if before != after and (owner := owners[1].get(b) if b >= 0 else owners[0].get(a)) is not None:
            shares[owner].append(Cost(*(now - was for was, now in zip(before, after, strict=True))))
    return list(map(summed, shares))


def _extend_to_readers(version: Version, owners: dict[int, int], resized: set[int]) -> None:
    """Give unchanged ops the owner of their operands, since a larger operand or another dtype changes their cost."""
    changed = set(owners)
    for index in version.graph.inputs_first():
        if index not in owners and (sources := [s for s in version.nodes[index].inputs if s in owners]):
            owners[index] = owners[max(sources, key=lambda source: (source in resized, source in changed, source))]
