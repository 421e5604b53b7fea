"""Learn how a model behaves from further runs: change one sample or position, and watch the others."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from graphdiff.compare.runs.divergence import CallPair, LazyCallPair, first_divergence
from graphdiff.graph import tolerances
from graphdiff.graph.probe import Flow, Reach
from graphdiff.record.backend import ModelError
from graphdiff.record.torch.running.drawn_inputs import DrawnInput, DrawnInputs
from graphdiff.record.torch.running.observation import AxisSummary, Observation
from graphdiff.record.torch.running.sketching import compressed

_MOST_AXES = 6

Rerun = Callable[[dict[str, torch.Tensor]], Observation]


def flows(example: DrawnInputs, base: Observation, rerun: Rerun) -> Iterator[Flow]:
    """Yield which positions each output depends on, along each input axis whose length an output has too."""
    lengths = {size for output in base.outputs.values() for size in output.shape if size > 1}
    inputs = example.data()
    samples = [each for each in inputs if len(each.value) == len(inputs[0].value)]
    first = list(_along(samples, 0, base, rerun)) if samples and len(samples[0].value) in lengths else []
    is_batch = all(flow.reach is Reach.OWN for flow in first) or len(samples) == 1
    done = {(each.name, 0) for each in samples if is_batch}
    yield from first if is_batch else ()
    axes = [(each, axis) for each in inputs for axis, size in enumerate(each.value.shape) if size in lengths]
    for each, axis in [(each, axis) for each, axis in axes if (each.name, axis) not in done][:_MOST_AXES]:
        yield from _along([each], axis, base, rerun)


def single_axes(example: DrawnInputs, base: Observation) -> tuple[tuple[str, int], ...]:
    """Return the inputs and axes that hold only one sample or position, and so cannot be probed."""
    inputs = [each for each in example.inputs if each.can_vary]
    found = [(each.name, 0) for each in inputs[:1] if each.value.dim() > (not each.choices) and len(each.value) == 1]
    has_axis = any(output.dim() > 2 and output.size(1) == 1 for output in base.outputs.values())
    rows = [each for each in inputs if each.value.dim() == (2 if each.choices else 3) and has_axis]
    return (*found, *((each.name, 1) for each in rows if each.value.size(1) == 1))


def _along(inputs: list[DrawnInput], axis: int, base: Observation, rerun: Rerun) -> Iterator[Flow]:
    """Change some positions along one axis of these inputs, and yield how far the change reaches in each output."""
    length = inputs[0].value.size(axis)
    places = torch.arange(length)
    reaches = {name: Reach.OWN for name, output in base.outputs.items() if length in output.shape}
    starts: dict[str, str] = {}
    touched: set[str] = set()
    # One position tells both directions. The others then show a leak from afar, or one that skips that place.
    middle = (length - 1) // 2
    for changed in (places == middle, places > middle, places < middle):
        open_reaches = (Reach.OWN,) if changed[0] and middle else (Reach.OWN, Reach.EARLIER)
        if not changed.any() or not any(reach in open_reaches for reach in reaches.values()):
            break
        try:
            observed = rerun({each.name: _varied(each, axis, changed) for each in inputs})
        except ModelError:  # the model need not take every input, and the other axes are still worth having
            return
        first, final = int(changed.nonzero()[0]), int(changed.nonzero()[-1])
        for name in reaches:
            moved = _moved_positions(base.outputs[name], observed.outputs.get(name), length)
            if any(bool(each.any()) for each in moved):
                touched.add(name)
            for reach, watched in ((Reach.EARLIER, places > final), (Reach.LATER, places < first)):
                leaks = _leaks(moved, watched) and (reach is Reach.LATER or _leaks(moved, ~changed))
                if leaks and reaches[name] not in (Reach.LATER, reach):
                    reaches[name], starts[name] = reach, _first_leak(base, observed, watched)
    for each in inputs:
        yield from (
            Flow(each.name, axis, name, reaches[name], starts.get(name, "")) for name in reaches if name in touched
        )


def _varied(each: DrawnInput, axis: int, changed: torch.Tensor) -> torch.Tensor:
    return torch.where(changed.view(-1, *[1] * (each.value.dim() - axis - 1)), each.varied(), each.value)


def _moved_positions(before: torch.Tensor, after: torch.Tensor | None, length: int) -> list[torch.Tensor]:
    """Return which positions differ, for each axis of this length."""
    if after is None or before.shape != after.shape or not before.numel():
        return []
    still = tolerances.UNMOVED["float32" if before.dtype == torch.float32 else "float64"]
    before, after = compressed(before), compressed(after)
    moved = (before - after).abs() > still * before.abs().max()
    return [
        moved.movedim(axis, 0).reshape(length, -1).any(1) for axis, size in enumerate(moved.shape) if size == length
    ]


def _leaks(moved: list[torch.Tensor], watched: torch.Tensor) -> bool:
    """Return True if a watched position moved along every axis that might be the one that is meant."""
    return bool(moved) and all(bool(each[watched].any()) for each in moved)


def _first_leak(base: Observation, observed: Observation, watched: torch.Tensor) -> str:
    def leaks(before: AxisSummary, after: AxisSummary) -> bool:
        lines = zip(before.lines, after.lines, strict=False)
        return _leaks([each for old, new in lines for each in _moved_positions(old, new, len(watched))], watched)

    return _first_cause(base, observed, leaks)


def _first_cause(base: Observation, observed: Observation, is_wrong: Callable[[AxisSummary, AxisSummary], bool]) -> str:
    """Return the first innermost module that takes something right and gives something wrong."""

    def gap(before: Callable[[], AxisSummary], after: Callable[[], AxisSummary]) -> bool:
        return is_wrong(before(), after())

    calls = [
        LazyCallPair(a.module, partial(gap, a.taken, b.taken), partial(gap, a.given, b.given))
        for a, b in zip(base.seen, observed.seen, strict=False)
        if a.module == b.module
    ]
    return first_divergence(calls, 0) or ""


def first_difference(base: Observation, other: Observation) -> str | None:
    """Return the first module in which two runs on the same inputs differ, or None if their outputs agree."""

    def differ(before: torch.Tensor, after: torch.Tensor | None) -> bool:
        if after is None or before.shape != after.shape:
            return True
        return bool(before.numel()) and bool(_moved_positions(before.reshape(1, -1), after.reshape(1, -1), 1)[0])

    if not any(differ(output, other.outputs.get(name)) for name, output in base.outputs.items()):
        return None
    return _first_cause(base, other, lambda before, after: any(map(differ, before.lines, after.lines)))


def first_not_finite(observed: Observation) -> str:
    """Return the first module that makes NaN or infinity, apart from masks, whose owners give finite results."""
    calls = [CallPair(seen.module, not seen.taken().is_finite, not seen.given().is_finite) for seen in observed.seen]
    return first_divergence(calls, 0) or ""
