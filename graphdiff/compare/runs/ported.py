"""Prepare the runs of a port for judging. Its modules may have other names and borders, so values pair them."""

import math
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from graphdiff.compare.runs.agreement import Agreement, compare_runs, module_tolerance, output_sizes
from graphdiff.compare.runs.divergence import CallPair, first_divergence
from graphdiff.compare.runs.pairing import ValueIndex, paired_outputs
from graphdiff.compare.structure.module_pairs import ModulePairs
from graphdiff.graph.distance import gap
from graphdiff.graph.names import is_within, parent
from graphdiff.graph.probe import ModuleCall, Probe, Trace
from graphdiff.weights import steps
from graphdiff.weights.conversion import Conversion, Port

Comparable = Callable[[str, str], bool]


def ported_probes(port: Port, old: Probe, new: Probe) -> tuple[Probe, Probe]:
    """Return the two probes as they would be if the new model had been probed on the converted weights."""
    before, after = ({name: traces[side] for name, traces in port.runs.items()} for side in (0, 1))
    return (
        replace(old, by_name=before.pop(""), further=before),
        replace(
            new,
            by_name=after.pop(""),
            further=after,
            weights=old.weights,
            kept=old.kept,  # a checkpoint with other whole numbers than these runs had is refused, or has them copied
            idle_guards=port.idle_guards,
            scenarios={**new.scenarios, **port.scenarios},
        ),
    )


def comparable_modules(conversion: Conversion) -> Comparable:
    """Return a test of whether an old and a new module hold the same weights, and would give results in one order."""
    sources = {name: [key.name for key in steps.keys_in(step)] for name, step in conversion.values.items()}
    changing = (steps.Take, steps.Join, steps.Multiply)
    steps_of = {name: steps.walk(step) for name, step in conversion.values.items()}
    reordered = {parent(name) for name, own in steps_of.items() if any(isinstance(step, changing) for step in own)}

    def is_comparable(old: str, new: str) -> bool:
        held = {name for name, own in sources.items() if own and is_within(name, new)}
        made = {name for name, own in sources.items() if any(is_within(source, old) for source in own)}
        return held == made and not (new in reordered and all(parent(name) == new for name in held))

    return is_comparable


def compare_ported_runs(
    old: Trace, new: Trace, pairs: ModulePairs, tolerance: float, is_comparable: Comparable = lambda old, new: True
) -> Agreement:
    """Return how far two runs agree. A module agrees if the old run has its result anywhere."""
    found = compare_runs(*_with_paired_outputs(old, new), pairs, tolerance)
    limit = module_tolerance(old, new, tolerance)
    index = ValueIndex(old.sketches)
    equals = [index.within(sketch, limit) for sketch in new.sketches]
    known = set[int]().union(*equals)
    agreeing = {call.module for call in new.calls} - {call.module for call in new.calls if not equals[call.outputs[0]]}
    last_good = max((n for n, call in enumerate(new.calls) if _is_news(call, equals[call.outputs[0]])), default=-1)
    right = {call.module for call in old.calls if call.outputs[0] in known}

    def has_counterpart(call: ModuleCall) -> bool:
        """Return True if an old module got the same input, and gave as many values which the new run lacks.

        A result that only a part of the new module has is lacking too, as when a branch was added to a layer.
        """
        inner = (own for own in new.calls if own.module != call.module and is_within(own.module, call.module))
        reached = known.difference(*(equals[own.outputs[0]] for own in inner)) if call.module else known
        count = new.sketches[call.outputs[0]].count
        fed = (was for was in old.calls if was.inputs and was.inputs[0] in equals[call.inputs[0]])
        unmatched = (
            was for was in fed if was.outputs[0] not in reached and old.sketches[was.outputs[0]].count == count
        )
        return any(not _lies_in(was.module, right) and is_comparable(was.module, call.module) for was in unmatched)

    wrong = [call for call in new.calls[last_good + 1 :] if call.inputs and not equals[call.outputs[0]]]
    by_value = [
        CallPair(call.module, 0 if has_counterpart(call) else math.inf, math.inf) for call in wrong if not found.is_same
    ]
    first = first_divergence(by_value, limit)
    differing = frozenset(() if first is None else (first,))
    parted = [c for c in found.calls if c.output_gap > limit and is_comparable(pairs.former_name(c.module), c.module)]
    distances = _distances(old, new, equals, first, parted)
    profile = found.profile._replace(distances=(*distances, ("", found.distance)))
    return found._replace(diverges_at=first, agreeing=frozenset(agreeing), differing=differing, profile=profile)


def _distances(
    old: Trace, new: Trace, equals: list[set[int]], first: str | None, parted: list[CallPair]
) -> Iterator[tuple[str, float]]:
    """Yield each call's distance from the old result that it repeats.

    From the `first` that differs on, values pair nothing, so names do. A fused layer has no counterpart, and no entry.
    """
    by_name: dict[str, list[CallPair]] = {}
    for pair in reversed(parted):
        by_name.setdefault(pair.module, []).append(pair)
    has_parted = False
    for call in (call for call in new.calls if call.module):
        result, places = new.sketches[call.outputs[0]], equals[call.outputs[0]]
        has_parted |= call.module == first
        if places:
            yield call.module, min(gap(old.sketches[place], result) for place in places)
        elif has_parted and (own := by_name.get(call.module)):
            yield call.module, own.pop().output_gap
        elif call.module == first:
            yield call.module, min(gap(sketch, result) for sketch in old.sketches)


def _is_news(call: ModuleCall, equals: set[int]) -> bool:
    """Return True if a call made a right result from its inputs, and did not only pass one on."""
    return bool(equals) and bool(call.inputs) and call.outputs[0] not in call.inputs


def _lies_in(module: str, others: Iterable[str]) -> bool:
    return any(other != module and is_within(module, other) for other in others)


def _with_paired_outputs(old: Trace, new: Trace) -> tuple[Trace, Trace]:
    """Return the traces without the outputs that only one side has, if each of the other side's has a partner."""
    pairs = paired_outputs(output_sizes(old), output_sizes(new))
    if len(old.outputs) == len(new.outputs) or len(pairs) < min(len(old.outputs), len(new.outputs)):
        return old, new
    before, after = dict(old.outputs), dict(new.outputs)
    return (
        replace(old, outputs=tuple((name, before[name]) for name in pairs), whole_numbers="", shapes=()),
        replace(new, outputs=tuple((name, after[pairs[name]]) for name in pairs), whole_numbers="", shapes=()),
    )
