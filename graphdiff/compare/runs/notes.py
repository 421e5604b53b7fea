"""Find the caveats that come from how the two snapshots were taken."""

from collections.abc import Iterator

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import Comparison
from graphdiff.compare.outcomes import Answer
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.structure.details import have_other_values
from graphdiff.graph.details import NOISE
from graphdiff.graph.scenarios import Scenario


def recording_notes(comparison: Comparison) -> Iterator[Note]:
    """Yield a note for each recording option that differs, and for what could not be recorded or was guessed."""
    old, new = comparison.old.graph.facts, comparison.new.graph.facts
    if old.mode and new.mode:
        for option, before, after in (("mode", old.mode, new.mode), ("seed", old.seed, new.seed)):
            if before != after:
                yield Note(RunCaveat.OTHER_RECIPE, (option, str(before), str(after)))
    for unseen in dict.fromkeys(filter(None, (old.unseen, new.unseen))):
        yield Note(RunCaveat.UNSEEN, (unseen,))
    if stand_ins := sorted({*old.stand_ins, *new.stand_ins}):
        yield Note(RunCaveat.STAND_INS, tuple(stand_ins))
    if absent := sorted({*old.absent_packages, *new.absent_packages}):
        yield Note(RunCaveat.ABSENT_PACKAGES, tuple(absent))
    pairs = enumerate(comparison.old.partner if old.mode else ())
    paired = ((comparison.old.nodes[a], comparison.new.nodes[b]) for a, b in pairs if b >= 0)
    noisy = ((x, y) for x, y in paired if x.details.judged == y.details.judged == NOISE)
    if guessed := [y.name or y.details.attribute for x, y in noisy if have_other_values(x.details, y.details)]:
        yield Note(RunCaveat.GUESSED, tuple(guessed))


def example_notes(comparison: Comparison) -> Iterator[Note]:
    """Yield a note for each behaviour that the new model's example or mode kept from being probed."""
    new = comparison.new
    if comparison.changes and new.probe:
        for name, axis in new.probe.single_axes:
            yield Note(RunCaveat.ONE_POSITION if axis else RunCaveat.ONE_SAMPLE, (name,))
    training = comparison.scenarios.get(Scenario.TRAINING)
    if new.graph.facts.training and (not training or training.answer is Answer.UNKNOWN):
        yield Note(RunCaveat.TRAINING_UNSEEN, new.graph.facts.training)
