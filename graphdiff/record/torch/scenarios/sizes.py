"""Run the model on a batch of one, and on other lengths and image sizes: odd, uneven and long ones."""

from collections.abc import Iterator

from msgspec.structs import replace

from graphdiff.graph.probe import ScenarioRecord, Trace
from graphdiff.graph.scenarios import Scenario
from graphdiff.record.backend import Inputs
from graphdiff.record.torch.running.observation import Detail
from graphdiff.record.torch.running.sketching import with_rank
from graphdiff.record.torch.scenarios.layout import InputLayout
from graphdiff.record.torch.scenarios.stage import Stage

_LONG, _VERY_LONG = 67, 531  # past two chunks of 32, and past a window of 512
_DETAIL = Detail.SKETCHES | Detail.RANKS | Detail.OUTLINE


def record(stage: Stage) -> ScenarioRecord | None:
    if not (layout := stage.layout):
        return None
    trials = dict(_trials(stage, layout))
    stage.afford(trials.values())
    if len(layout.lengths) == 1 and layout.lengths[0] < _VERY_LONG:
        longest = layout.resized(stage.inputs, 1, [_VERY_LONG])
        if sum(map(stage.cost_of, [*trials.values(), longest])) <= stage.limit:
            trials[f"length {_VERY_LONG} at batch size 1"] = longest
    stage.guards.run = Scenario.SIZES.value
    return ScenarioRecord(traces={trial: _trace(stage, inputs) for trial, inputs in trials.items()})


def _trials(stage: Stage, layout: InputLayout) -> Iterator[tuple[str, Inputs]]:
    batch, lengths = layout.sizes_in(stage.inputs)
    for other in (size for size in (1, 2 if batch != 2 else 3) if size != batch):
        yield f"batch size {other}", layout.resized(stage.inputs, other, lengths)
    others: list[tuple[int, ...]]
    if len(lengths) == 1:
        others = [(size,) for size in dict.fromkeys((1, lengths[0] - 1, lengths[0] + 5, _LONG)) if size > 0]
    else:
        others = [(lengths[0] + 1, lengths[1]), (lengths[0], lengths[1] * 3 // 2)] if lengths else []
    for sizes in (sizes for sizes in others if sizes != lengths):
        name = f"length {sizes[0]}" if len(sizes) == 1 else f"size {'×'.join(map(str, sizes))}"
        yield name, layout.resized(stage.inputs, batch, sizes)


def _trace(stage: Stage, inputs: Inputs) -> Trace:
    """Return a run's trace, with the rank of each output in its count, so that a lost axis of size 1 shows."""
    trace = stage.backend.trace(stage.weights, inputs, stage.conditions, _DETAIL, stage.guards)
    ranked = zip(trace.outputs, trace.shapes, strict=True)
    outputs = tuple((name, with_rank(summary, len(shape))) for (name, summary), shape in ranked)
    return stage.stored(replace(trace, outputs=outputs))
