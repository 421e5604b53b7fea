"""Decide whether a stored snapshot still shows what the code gives."""

from enum import Enum, auto

from graphdiff.compare.comparison import Comparison
from graphdiff.errors import GraphdiffError, NewerFormatError
from graphdiff.files import LFS_POINTER
from graphdiff.formats import holds_model, read_data
from graphdiff.formats.dot import stable_writer
from graphdiff.graph.model import Graph
from graphdiff.graph.probe import Probe, Variation


class Staleness(Enum):
    OTHER_MODEL = auto()
    OTHER_OPTIONS = auto()  # it is a torchviz dump, or was taken in another mode or with another seed
    OTHER_EXAMPLE = auto()  # the recipe now gives other masks or indices, or far larger values


def staleness_of(comparison: Comparison) -> Staleness | None:
    """Return why the stored snapshot (the old side) is stale against a fresh one, or None if it is current."""
    stored, fresh = comparison.old.graph, comparison.new.graph
    if comparison.has_news:
        return Staleness.OTHER_MODEL
    if not stored.shows.modules or (stored.facts.mode, stored.facts.seed) != (fresh.facts.mode, fresh.facts.seed):
        return Staleness.OTHER_OPTIONS
    was, now = stored.probe, fresh.probe
    if was and now and was.by_name and now.by_name and was.has_only_first_run == now.has_only_first_run:
        if was.by_name.inputs != now.by_name.inputs or now.peak > 2 * was.peak:
            return Staleness.OTHER_EXAMPLE
    return None


def snapshot_text(fresh: Graph, replaced: Graph | None = None) -> str:
    """Return the text to store in the place of another snapshot.

    If that has runs on the same small inputs, so has this: the two could not be compared otherwise.
    """
    return stable_writer.render(fresh, is_private=bool(replaced and tells_inputs(replaced, fresh)))


def tells_inputs(stored: Graph, fresh: Graph) -> bool:
    """Return True if the stored snapshot has runs on the very values that the fresh one has surrogates for."""
    was, now = stored.probe, fresh.probe
    if not was or not now or was.has_surrogates or not now.shareable:
        return False
    return was.example == now.example and _given_inputs(was) == _given_inputs(now)


def _given_inputs(probe: Probe) -> str:
    return probe.further[Variation.GIVEN].inputs if Variation.GIVEN in probe.further else ""


def stored_graph(data: bytes, path: str) -> Graph | None:
    """Return the stored graph, or None if it is damaged, as after a conflict. Raise for a file that is no dump."""
    if data.strip() and not holds_model(data) and not data.startswith(LFS_POINTER):
        raise GraphdiffError("is not a snapshot or a dump, and will not be written over", path)
    try:
        return read_data(data, path)
    except GraphdiffError as error:
        if isinstance(error, NewerFormatError) or data.startswith(LFS_POINTER):
            raise
        return None
