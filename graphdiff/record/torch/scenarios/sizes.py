"""Run the model on a batch of one, and on other lengths and image sizes: odd, uneven and long ones."""

from msgspec.structs import replace

from graphdiff.graph.probe import ScenarioRecord, Trace
from graphdiff.graph.scenarios import Scenario
from graphdiff.record.backend import Inputs
from graphdiff.record.torch.running.observation import Detail
from graphdiff.record.torch.running.sketching import with_rank
from graphdiff.record.torch.scenarios.stage import Stage

_LONG, _VERY_LONG = 67, 531  # past two chunks of 32, and past a window of 512
_WHOLE_CHUNKS = ((16,), (64,))  # no usual chunk or window leaves a remainder of these
_DETAIL = Detail.SKETCHES | Detail.RANKS | Detail.OUTLINE

Lengths = tuple[int, ...]


def record(stage: Stage) -> ScenarioRecord | None:
    if not (layout := stage.layout):
        return None
    batch, lengths = layout.sizes_in(stage.inputs)
    sizes = {f"batch size {other}": (other, lengths) for other in (1, 3 if batch == 2 else 2) if other != batch}
    usual, further = _other_lengths(lengths)
    sizes |= _named(batch, usual, lengths)
    needed = len(sizes)
    if len(lengths) == 1 and lengths[0] < _VERY_LONG:
        sizes[f"length {_VERY_LONG} at batch size 1"] = 1, (_VERY_LONG,)
    sizes |= _named(batch, further, lengths)
    inputs = {trial: stage.resized(stage.inputs, *size) for trial, size in sizes.items() if stage.wants(trial)}
    trials, unmade = stage.chosen({trial: [each] for trial, each in inputs.items()}, needed)
    stage.guards.run = Scenario.SIZES.value
    return ScenarioRecord(traces={trial: _trace(stage, inputs[trial]) for trial in trials}, unmade=unmade)


def _other_lengths(lengths: Lengths) -> tuple[list[Lengths], list[Lengths]]:
    """Return the lengths to try first, and further ones with which every remainder by 2, 3 and 4 occurs."""
    if len(lengths) == 1:
        [length] = lengths
        return [(1,), (length - 1,), (length + 5,), (_LONG,)], [(length - 2,), (length - 3,), *_WHOLE_CHUNKS]
    if len(lengths) == 2:
        height, width = lengths
        return [(height + 1, width), (height, width * 3 // 2)], [(height + 2, width + 3)]
    return [], []


def _named(batch: int, others: list[Lengths], own: Lengths) -> dict[str, tuple[int, Lengths]]:
    """Return these sizes by the names of their trials, apart from the example's own and empty ones."""
    word = "length" if len(own) == 1 else "size"
    return {f"{word} {'×'.join(map(str, each))}": (batch, each) for each in others if each != own and min(each) > 0}


def _trace(stage: Stage, inputs: Inputs) -> Trace:
    """Return a run's trace, with the rank of each output in its count, so that a lost axis of size 1 shows."""
    assert stage.layout
    is_longest = stage.layout.sizes_in(inputs)[1] == (_VERY_LONG,)
    detail = _DETAIL | Detail.EFFECTS if is_longest else _DETAIL  # the scenario `history` need not make it again
    with stage.sparing(inputs):
        trace = stage.backend.trace(stage.weights, inputs, stage.conditions, detail, stage.guards)
    if stage.skips_repeats(inputs):
        trace = replace(trace, left_out=stage.repeats.left_out)
    ranked = zip(trace.outputs, trace.shapes, strict=True)
    outputs = tuple((name, with_rank(summary, len(shape))) for (name, summary), shape in ranked)
    return stage.stored(replace(trace, outputs=outputs))
