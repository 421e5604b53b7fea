"""Find the edits that no run exercised. Outputs that agree say nothing about them, in a verdict or in a title."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import MODIFIED, RENAMED, Change, Comparison, Setting
from graphdiff.compare.outcomes import Doubt, Outcome, Same, Unknown
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.runs.decisions import DECIDING, decision_at
from graphdiff.compare.runs.edited_side import EditedSide, inner_limits
from graphdiff.compare.structure.details import NARROW_DTYPES
from graphdiff.graph import details, ops, tolerances
from graphdiff.graph.distance import gap
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.model import INPUT, OP, OUTPUT, PARAMETER, Node
from graphdiff.graph.names import is_within, parent
from graphdiff.graph.operands import is_float
from graphdiff.graph.probe import GuardKind, IdleGuard, Probe, ScenarioRecord
from graphdiff.graph.ranges import bounds_of, number

_CAVEATS = {
    GuardKind.LOWER: RunCaveat.LIMIT_UNREACHED,
    GuardKind.UPPER: RunCaveat.LIMIT_UNREACHED,
    GuardKind.THRESHOLD: RunCaveat.LIMIT_UNREACHED,
    GuardKind.NOT_FINITE: RunCaveat.NAN_UNREACHED,
    GuardKind.LENGTH: RunCaveat.LENGTH_UNREACHED,
}
_TESTS = (GuardKind.THRESHOLD, GuardKind.NOT_FINITE)
_ARITHMETIC = frozenset((ops.ADD, ops.SUB, ops.MUL, ops.DIV))
_DECISIONS = {"gt", "ge", "lt", "le", "argmax", "argmin", "topk", "bucketize", "round", "floor", "ceil", "sign"}
_FEW_DECISIONS = 16  # fewer can agree by luck in all runs


class Unexercised(NamedTuple):
    module: str
    caveat: RunCaveat
    about: tuple[str, ...]

    @property
    def note(self) -> Note:
        return Note(self.caveat, self.about)


def unexercised_edits(comparison: Comparison, agreeing: Collection[str], runs: Collection[str]) -> list[Unexercised]:
    """Return each edit that had no chance to show in the probe's first run and in the further `runs`."""
    old, new = (EditedSide(comparison, version, runs) for version in (comparison.old, comparison.new))
    is_watched = all(side.probe and not side.probe.has_only_first_run for side in (old, new))
    found: list[Unexercised] = []
    for side, other in ((new, old), (old, new)):
        found += _idle_limits(side, other) if is_watched else _traded_limits(side, other, RunCaveat.MAY_BE_UNREACHED)
        found += _traded_casts(side, other)
        found += _edited_collectives(side)
    found += _traded_inputs(old, new)
    found += _traded_numpy_code(old, new)
    return found + _in_any_runtime(comparison, old, new, agreeing)


def unexercised_with_own_weights(comparison: Comparison) -> list[Unexercised]:
    """Return each edit that had no chance to show in runs that agreed, and in which no guard was watched."""
    comparison = comparison.data_paths or comparison
    old, new = (EditedSide(comparison, version) for version in (comparison.old, comparison.new))
    if any(node.attr(ops.QUANTIZED) for node in (*old.nodes, *new.nodes)):  # a quantised range stands in for a limit
        return []
    found = [*_traded_limits(new, old), *_traded_limits(old, new)]
    return found + _in_any_runtime(comparison, old, new, {node.module or "" for node in (*old.nodes, *new.nodes)})


def doubted_if_unexercised(comparison: Comparison, outcome: Outcome) -> Outcome:
    """Return a scenario's outcome, or Unknown if it agrees while only one version has an idle guard in its code."""
    old, new = comparison.old.probe, comparison.new.probe
    if not (isinstance(outcome, Same) and old and new and old.has_method_of(new) and comparison.results.runs_agree):
        return outcome
    before, after = (_idle_in(probe, str(outcome.check)) for probe in (old, new))
    for version, own, other in ((comparison.new, after, before), (comparison.old, before, after)):
        for guard in (own[limit] for limit in own if limit not in other):
            # One that the graph shows as edited is judged with the forward pass.
            if guard.kind is GuardKind.ROUNDING or not EditedSide(comparison, version).is_edited(guard):
                return Unknown(outcome.check, Doubt.UNEXERCISED, f"{guard.op} {guard.limit}".strip())
    return outcome


def _idle_in(probe: Probe, scenario: str) -> dict[tuple[GuardKind, str], IdleGuard]:
    guards = probe.scenarios.get(scenario, ScenarioRecord()).idle_guards
    return {(guard.kind, guard.limit): guard for guard in guards}


def without_doubts(agreeing: Iterable[str], doubts: Collection[Unexercised]) -> frozenset[str]:
    """Return the modules that hold no unexercised edit."""
    return frozenset(module for module in agreeing if not any(is_within(each.module, module) for each in doubts))


def _in_any_runtime(
    comparison: Comparison, old: EditedSide, new: EditedSide, agreeing: Collection[str]
) -> list[Unexercised]:
    found: list[Unexercised] = []
    for side, other in ((new, old), (old, new)):
        found += _traded_epsilons(side, other)
    found += _numbers_without_effect(comparison, old, new, agreeing)
    for side, other in ((new, old), (old, new)):
        found += _behind_closed_ops(side)
        found += _behind_idle_tests(side)
        found += _behind_few_decisions(side, other, agreeing)
    return found


def _idle_limits(side: EditedSide, other: EditedSide) -> Iterator[Unexercised]:
    """Yield the clamps, thresholds and the like that only this version has, and that never acted though they could."""
    assert side.probe and other.probe
    for guard in (guard for guard in side.idle if guard.kind in _CAVEATS):
        if any(_is_one_guard(guard, counterpart) for counterpart in other.probe.idle_guards) or not side.could_act(
            guard
        ):
            continue
        if guard.tensor and other.probe.is_upgraded and not side.is_edited(guard):  # that probe did not watch it
            continue
        nodes, value = side.nodes_of(guard), number(guard.limit)
        if value is None or not nodes or {side.limit_at(i, guard.kind, value) for i in nodes} - other.inner_limits:
            yield _idle(guard)


def _is_one_guard(first: IdleGuard, second: IdleGuard) -> bool:
    if (first.kind, first.limit) != (second.kind, second.limit):
        return False
    if number(first.limit) is None and first.tensor and second.tensor:
        is_one_tensor = gap(first.tensor, second.tensor) <= tolerances.FOUR_DIGITS
        return is_one_tensor and math.isclose(first.size, second.size, rel_tol=tolerances.FOUR_DIGITS)
    return math.isclose(first.size, second.size, rel_tol=tolerances.FOUR_DIGITS)


def _traded_limits(side: EditedSide, other: EditedSide, caveat: RunCaveat | None = None) -> Iterator[Unexercised]:
    """Yield the limits that the graph of only this version has. Had one acted, the runs would not agree."""
    known = Counter(limit for index in other.edited for limit in other.own_limits(index))
    for index, node in side.edited.items():
        for limit in side.own_limits(index):
            known[limit] -= 1
            if known[limit] < 0 and limit not in other.inner_limits:
                yield _found(caveat or _CAVEATS[limit.kind], node, limit.value)


def _traded_inputs(old: EditedSide, new: EditedSide) -> Iterator[Unexercised]:
    """Yield the inputs that only one version reads and no run varied, as when code assumes the example's positions."""
    before, after = (side.version.graph.having(INPUT) for side in (old, new))
    if len(before) != len(after):
        return
    fixed = {place for side in (old, new) if side.probe for place in side.probe.fixed_inputs}
    for place, (a, b) in enumerate(zip(before, after, strict=True)):
        if place in fixed and bool(old.version.consumers[a]) != bool(new.version.consumers[b]):
            yield Unexercised("", RunCaveat.INPUT_UNVARIED, (new.nodes[b].name or str(place),))


def _traded_numpy_code(old: EditedSide, new: EditedSide) -> Iterator[Unexercised]:
    """Yield the NumPy code that only one version has. Its limits and branches are not watched."""
    if any(side.probe and side.probe.is_upgraded for side in (old, new)):  # that snapshot has no digests
        return
    for side, other in ((new, old), (old, new)):
        known = {node.details.numpy for node in other.nodes}
        for node in side.nodes:
            if node.details.numpy and node.details.numpy not in known:
                yield Unexercised(node.module or "", RunCaveat.NUMPY_UNSEEN, ("", node.module or "."))


def _edited_collectives(side: EditedSide) -> Iterator[Unexercised]:
    """Yield the exchanges between ranks that were edited. With one rank they do nothing."""
    for node in side.edited.values():
        if node.op in ops.COLLECTIVES:
            yield _found(RunCaveat.RANKS_UNREACHED, node)


def _traded_casts(side: EditedSide, other: EditedSide) -> Iterator[Unexercised]:
    """Yield the casts to or from the usual floats that only this version has. The probe widens them all."""

    def unusual_dtype(node: Node) -> str:
        dtype = node.attr("dtype") or node.details.dtype
        if node.op == ops.RESHAPE:
            dtype = node.details.call.rpartition(" ")[2]
        is_widening = node.op == ops.CAST and dtype == "float64"
        return dtype if is_widening or (dtype in NARROW_DTYPES and is_float(dtype)) else ""

    weights = [{node.attr("dtype") for node in each.nodes if node.role == PARAMETER} for each in (side, other)]
    traded = Counter(map(unusual_dtype, side.edited.values())) - Counter(map(unusual_dtype, other.edited.values()))
    for node in side.edited.values():
        dtype = unusual_dtype(node)
        if dtype and dtype in traded and weights[0] == weights[1]:
            yield _found(RunCaveat.CAST_UNREACHED, node, dtype)


def _traded_epsilons(side: EditedSide, other: EditedSide) -> Iterator[Unexercised]:
    """Yield the tiny offsets that only this version has. They act only on values near zero."""

    def epsilon(node: Node) -> str:
        if node.op == ops.BATCH_NORM and side.version.graph.facts.mode != "train":  # there it meets only weights
            return ""
        value = number(node.attr("eps") or (node.attr("constant") if node.op == ops.ADD else ""))
        return f"{value:.6g}" if value and 0 < value < tolerances.EPSILON else ""

    known = set(map(epsilon, other.edited.values()))
    spelled_out = {limit for index in other.edited for limit in other.own_limits(index)}
    for index, node in side.edited.items():
        text = epsilon(node)
        if text and text not in known and side.carries_data[index] and spelled_out.isdisjoint(inner_limits(node)):
            yield _found(RunCaveat.EPSILON_UNREACHED, node, text)


def _numbers_without_effect(
    comparison: Comparison, old: EditedSide, new: EditedSide, agreeing: Collection[str]
) -> Iterator[Unexercised]:
    """Yield the numbers and tables that changed while their module gave the same, with no edit there to explain it."""
    others = (comparison.node_of(change) for change in comparison.changes if change.kind not in (MODIFIED, RENAMED))
    restructured = {node.module or "" for node in others if node.role == OP}
    for change in (change for change in comparison.changes if change.kind == MODIFIED):
        node = comparison.node_of(change)
        module = node.module or "" if node.role == OP else parent(node.name or "")
        is_explained = any(is_within(other, module) or other == parent(module) for other in restructured)
        if is_explained or (module and module not in agreeing):
            continue
        for setting in change.settings:
            if setting.key in (details.VALUES, details.LISTS):
                name = node.name or node.details.attribute or node.op or ""
                yield Unexercised(module, RunCaveat.VALUES_UNREACHED, (name,))
            elif node.role == OP and not change.is_detail and _could_matter(setting, change, old, new):
                yield _found(RunCaveat.SETTING_UNREACHED, node, setting.key)


def _could_matter(setting: Setting, change: Change, old: EditedSide, new: EditedSide) -> bool:
    """Return True if a setting became another number, which could act on inputs that the runs did not have."""
    before, after, node = number(setting.old), number(setting.new), new.nodes[change.new]
    if before is None or after is None or math.isclose(before, after, rel_tol=tolerances.SIX_DIGITS):
        return False
    if setting.key in ops.TRAINING_SETTINGS or setting.key.startswith(("dim", "index")):
        return False
    if max(before, after) < MASKED_BELOW or _settled_by(new, old, change.new) is not None:
        return False
    if bounds_of(node):
        return set(old.own_limits(change.old)) != set(new.own_limits(change.new))
    # Other factors or offsets in the data itself either show, or cancel out for all inputs. A tiny one is a guard.
    is_epsilon = min(abs(before), abs(after)) <= tolerances.EPSILON
    return is_epsilon or not (node.op in _ARITHMETIC and new.carries_data[change.new])


def _behind_closed_ops(side: EditedSide) -> Iterator[Unexercised]:
    """Yield the edits whose results no `where` chose, or that only ever got or gave way to zeros."""
    guards = (guard for guard in side.idle if guard.kind not in _CAVEATS)
    closed = {(guard.module, guard.op, guard.limit) for guard in guards if side.could_act(guard)}
    if not closed:
        return
    is_zero = [(node.module or "", node.op, "") in closed for node in side.nodes]
    reached, fed = [node.role == OUTPUT for node in side.nodes], list[bool]()
    for index, node in reversed(list(enumerate(side.nodes))):
        if reached[index] and not is_zero[index]:
            for place, source in enumerate(node.inputs):
                reached[source] |= (node.module or "", node.op, str(place)) not in closed
    for index, node in enumerate(side.nodes):
        fed.append(not is_zero[index] and (node.role != OP or any(fed[s] for s in node.inputs if s < index)))
    for index, node in side.edited.items():
        if side.carries_data[index] and not (reached[index] and fed[index]):
            yield _found(RunCaveat.BRANCH_UNREACHED, node)


def _behind_idle_tests(side: EditedSide) -> Iterator[Unexercised]:
    """Yield the edits that read a test of the data which had one outcome in every run."""
    read = {source for node in side.edited.values() for source in node.inputs if side.carries_data[source]}
    for guard in side.idle:
        is_test = guard.kind in _TESTS and guard.op in ops.GIVE_TRUTH
        if is_test and not read.isdisjoint(side.nodes_of(guard)) and side.could_act(guard):
            yield _idle(guard)


def _behind_few_decisions(side: EditedSide, other: EditedSide, agreeing: Collection[str]) -> Iterator[Unexercised]:
    """Yield the edits that reach the outputs only as whole numbers or truth values, which can agree by luck."""
    nodes, is_coarse = side.nodes, bool(side.probe and side.probe.by_name and side.probe.by_name.is_coarse)
    outputs = [node for node in nodes if node.role == OUTPUT and node.inputs]
    coarse = [node for node in outputs if is_coarse or not is_float(node.details.dtype or node.attr("dtype"))]
    verified = {node.inputs[0] for node in outputs if node not in coarse}
    few = (i for i, node in enumerate(nodes) if node.op in _DECISIONS and 0 < node.elements < _FEW_DECISIONS)
    queue = list(dict.fromkeys([*(node.inputs[0] for node in coarse), *few]))
    seen = set(queue)
    for index in queue:
        node = nodes[index]
        is_layer = any(nodes[source].role == PARAMETER for source in node.inputs)
        if not side.carries_data[index] or index in verified or (is_layer and node.module in agreeing):
            continue
        settled_by = _settled_by(side, other, index)
        if settled_by is None and index in side.edited:
            yield _found(RunCaveat.COARSE_OUTPUTS, node)
        sources = node.inputs if settled_by is None else [settled_by]
        queue += [source for source in sources if source not in seen]
        seen.update(sources)


def _settled_by(side: EditedSide, other: EditedSide, index: int) -> int | None:
    """Return the node whose values settle a decision, if the other version decides alike on that node's partner."""
    if side.nodes[index].op not in DECIDING or not (own := decision_at(side.nodes, side.ranges, index)):
        return None
    partner = side.version.partner
    for place in (partner[index], *other.edited):
        counterpart = decision_at(other.nodes, other.ranges, place) if place >= 0 else None
        if counterpart and counterpart.source == partner[own.source] and own.is_like(counterpart):
            # Another decision may stand in for this one only if it goes to the same place.
            readers = {partner[reader] for reader in side.version.consumers[index]}
            if place == partner[index] or readers == set(other.version.consumers[place]):
                return own.source
    return None


def _idle(guard: IdleGuard) -> Unexercised:
    return Unexercised(guard.module, _CAVEATS[guard.kind], (guard.op, guard.module or ".", guard.limit))


def _found(caveat: RunCaveat, node: Node, about: str = "") -> Unexercised:
    return Unexercised(node.module or "", caveat, (node.op or "", node.module or ".", about))
