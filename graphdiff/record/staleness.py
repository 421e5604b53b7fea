"""Decide whether a stored snapshot still shows what the code gives."""

from enum import Enum, auto

from graphdiff.compare.comparison import Comparison
from graphdiff.compare.scenarios import is_improved


class Staleness(Enum):
    OTHER_MODEL = auto()
    OTHER_OPTIONS = auto()  # it is a torchviz dump, or was taken in another mode or with another seed
    OTHER_EXAMPLE = auto()  # the recipe now gives other masks or indices, or far larger values


def staleness_of(comparison: Comparison) -> Staleness | None:
    """Return why the stored snapshot (the old side) is stale against a fresh one, or None if it is current."""
    stored, fresh = comparison.old.graph, comparison.new.graph
    if comparison.changes:
        return Staleness.OTHER_MODEL
    if not stored.shows.modules or (stored.facts.mode, stored.facts.seed) != (fresh.facts.mode, fresh.facts.seed):
        return Staleness.OTHER_OPTIONS
    was, now = stored.probe, fresh.probe
    if was and now and was.by_name and now.by_name and was.version == now.version:
        if was.by_name.inputs != now.by_name.inputs or now.peak > 2 * was.peak:
            return Staleness.OTHER_EXAMPLE
        if is_improved(was, now):
            return Staleness.OTHER_MODEL
    return None
