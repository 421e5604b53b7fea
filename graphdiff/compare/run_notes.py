"""Find the caveats that come from how the two snapshots were taken."""

from collections.abc import Iterator

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Comparison
from graphdiff.compare.run_caveats import RunCaveat


def recording_notes(comparison: Comparison) -> Iterator[Note]:
    """Yield a note for each recording option that differs, and for the parts that could not be recorded."""
    old, new = comparison.old.graph.facts, comparison.new.graph.facts
    if old.mode and new.mode:
        for option, before, after in (("mode", old.mode, new.mode), ("seed", old.seed, new.seed)):
            if before != after:
                yield Note(RunCaveat.OTHER_RECIPE, (option, str(before), str(after)))
    for unseen in dict.fromkeys(filter(None, (old.unseen, new.unseen))):
        yield Note(RunCaveat.UNSEEN, (unseen,))


def example_notes(comparison: Comparison) -> Iterator[Note]:
    """Yield a note for each behaviour that the new model's example or mode kept from being probed."""
    new = comparison.new
    if comparison.changes and new.probe:
        for name, axis in new.probe.single_axes:
            yield Note(RunCaveat.ONE_POSITION if axis else RunCaveat.ONE_SAMPLE, (name,))
    if new.graph.facts.training:
        yield Note(RunCaveat.TRAINING_UNSEEN, new.graph.facts.training)
