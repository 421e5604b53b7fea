"""Find an edit that no run exercised. Outputs that agree say nothing about such an edit."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from graphdiff.compare.caveats import Note
from graphdiff.compare.comparison import MODIFIED, RENAMED, RESHAPED, Change, Comparison, Setting, Version
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.compare.structure.details import NARROW_DTYPES
from graphdiff.graph import details, ops, tolerances
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.model import INPUT, OP, OUTPUT, PARAMETER, Node
from graphdiff.graph.names import is_within, parent
from graphdiff.graph.probe import GuardKind, IdleGuard

_LIMITS = {
    GuardKind.LOWER: RunCaveat.LIMIT_UNREACHED,
    GuardKind.UPPER: RunCaveat.LIMIT_UNREACHED,
    GuardKind.THRESHOLD: RunCaveat.LIMIT_UNREACHED,
    GuardKind.NOT_FINITE: RunCaveat.NAN_UNREACHED,
    GuardKind.LENGTH: RunCaveat.LENGTH_UNREACHED,
}
_TESTS = (GuardKind.THRESHOLD, GuardKind.NOT_FINITE)
_TESTING = ops.COMPARISONS | {"isnan", "isinf", "isfinite"}
_TRAINING_SETTINGS = frozenset(("p", "dropout", "dropout_p", "momentum", "padding_idx"))
_ARITHMETIC = frozenset((ops.ADD, ops.SUB, ops.MUL, ops.DIV))
_DECISIONS = {"gt", "ge", "lt", "le", "argmax", "argmin", "topk", "bucketize", "round", "floor", "ceil", "sign"}
_FEW_DECISIONS = 16  # fewer can agree by luck in all runs
_NUMBER = r"-?(inf|\d+(\.\d+)?(e[-+]?\d+)?)"
_TINY = 1e-4  # a smaller number is added only to guard against a division by zero
_FLOATS = ("float", "bfloat", "complex")


class Unexercised(NamedTuple):
    module: str
    note: Note


def unexercised_edits(
    comparison: Comparison, agreeing: Collection[str], runs: Collection[str]
) -> Iterator[Unexercised]:
    """Yield each edit that had no chance to show in the first run and in the further `runs`."""
    old, new = _Side(comparison, comparison.old, runs), _Side(comparison, comparison.new, runs)
    yield from _traded_limits(old, new)
    yield from _traded_inputs(old, new)
    yield from _traded_casts(old, new)
    yield from _traded_epsilons(old, new)
    yield from _numbers_without_effect(comparison, new, agreeing)
    for side in (new, old):
        yield from side.behind_closed_ops()
        yield from side.behind_idle_tests()
        yield from side.behind_few_decisions(agreeing)


class _Side:
    def __init__(self, comparison: Comparison, version: Version, runs: Collection[str]) -> None:
        self.version, self.nodes, probe = version, version.nodes, version.probe
        self.knows_guards = bool(probe and not probe.has_only_first_run)
        self.idle = [guard for guard in (probe.idle_guards if probe else ()) if not set(guard.acted_in) & set(runs)]
        edits = (change for change in comparison.changes if change.kind not in (RENAMED, RESHAPED))
        places = (change.new if version is comparison.new else change.old for change in edits)
        self.edited = {index for index in places if index >= 0 and self.nodes[index].role == OP}
        self.carries_data: list[bool] = []  # whether a node depends on a weight or on a float input
        for node in self.nodes:
            is_source = node.role == PARAMETER or (node.role == INPUT and _is_float(node.attr("dtype")))
            self.carries_data.append(
                is_source or any(self.carries_data[s] for s in node.inputs if s < len(self.carries_data))
            )

    def matters(self, guard: IdleGuard) -> bool:
        """Return False for a test of whole numbers that leads to no output, as a library's own checks do."""
        is_whole = guard.kind is GuardKind.THRESHOLD and not guard.size
        return not is_whole or any((node.module or "", node.op) == (guard.module, guard.op) for node in self.nodes)

    def behind_closed_ops(self) -> Iterator[Unexercised]:
        """Yield the edits whose results no `where` chose, or that only ever got or gave way to zeros."""
        closed = {(guard.module, guard.op, guard.limit) for guard in self.idle if guard.kind not in _LIMITS}
        if not closed:
            return
        is_zero = [(node.module or "", node.op, "") in closed for node in self.nodes]
        reached, fed = [node.role == OUTPUT for node in self.nodes], list[bool]()
        for index, node in reversed(list(enumerate(self.nodes))):
            for place, source in enumerate(node.inputs if reached[index] and not is_zero[index] else ()):
                reached[source] |= (node.module or "", node.op, str(place)) not in closed
        for index, node in enumerate(self.nodes):
            fed.append(not is_zero[index] and (node.role != OP or any(fed[s] for s in node.inputs if s < index)))
        for index in sorted(self.edited):
            if self.carries_data[index] and not (reached[index] and fed[index]):
                yield _found(RunCaveat.BRANCH_UNREACHED, self.nodes[index])

    def behind_idle_tests(self) -> Iterator[Unexercised]:
        """Yield the edits that read a test of the data which had one outcome in every run."""
        tests = {(each.module, each.op): each for each in self.idle if each.kind in _TESTS}
        for node in map(self.nodes.__getitem__, sorted(self.edited) if tests else ()):
            for source in (source for source in node.inputs if self.carries_data[source]):
                test = self.nodes[source]
                if test.op in _TESTING and (guard := tests.get((test.module or "", test.op or ""))):
                    yield _idle(guard)

    def read_inputs(self) -> list[bool]:
        """Return for each input whether an op reads it."""
        read = {source for node in self.nodes for source in node.inputs}
        return [index in read for index, node in enumerate(self.nodes) if node.role == INPUT]

    def behind_few_decisions(self, agreeing: Collection[str]) -> Iterator[Unexercised]:
        """Yield the edits that reach the outputs only as whole numbers or truth values, which can agree by luck."""
        probe = self.version.probe
        is_coarse = bool(probe and probe.by_name and probe.by_name.is_coarse)
        outputs = [node for node in self.nodes if node.role == OUTPUT]
        coarse = [node for node in outputs if is_coarse or not _is_float(node.details.dtype)]
        verified = {node.inputs[0] for node in outputs if node not in coarse}
        few = (i for i, node in enumerate(self.nodes) if node.op in _DECISIONS and 0 < node.elements < _FEW_DECISIONS)
        todo = dict.fromkeys([*(node.inputs[0] for node in coarse), *few])
        queue = list(todo)
        for index in queue:
            node = self.nodes[index]
            is_layer = any(self.nodes[source].role == PARAMETER for source in node.inputs)
            if not self.carries_data[index] or index in verified or (is_layer and node.module in agreeing):
                continue
            if index in self.edited:
                yield _found(RunCaveat.COARSE_OUTPUTS, node)
            queue += [source for source in node.inputs if source not in todo]
            todo.update(dict.fromkeys(node.inputs))


def _traded_limits(old: _Side, new: _Side) -> Iterator[Unexercised]:
    """Yield the clamps, thresholds and the like that only one version has, and that never acted."""
    if not (old.knows_guards and new.knows_guards):  # format 2 does not tell, so any that was edited is in doubt
        for side in (new, old):
            edited = (side.nodes[index] for index in sorted(side.edited) if side.carries_data[index])
            yield from (_found(RunCaveat.MAY_BE_UNREACHED, n) for n in edited if n.op in ops.GUARDS - {ops.DETACH})
        return
    for side, other in ((new, old), (old, new)):
        rest = list(other.version.probe.idle_guards) if other.version.probe else []
        for guard in (guard for guard in side.idle if guard.kind in _LIMITS):
            if not any(_is_one_guard(guard, twin) for twin in rest) and side.matters(guard):
                yield _idle(guard)


def _idle(guard: IdleGuard) -> Unexercised:
    return Unexercised(guard.module, Note(_LIMITS[guard.kind], (guard.op, guard.module or ".", guard.limit)))


def _traded_inputs(old: _Side, new: _Side) -> Iterator[Unexercised]:
    """Yield the inputs that only one version reads and no run varied, as when code assumes the example's positions."""
    before, after = old.read_inputs(), new.read_inputs()
    inputs = [node for node in new.nodes if node.role == INPUT]
    fixed = {place for side in (old, new) if side.version.probe for place in side.version.probe.fixed_inputs}
    for place in sorted(fixed) if len(before) == len(after) else ():
        if place < len(after) and before[place] != after[place]:
            yield Unexercised("", Note(RunCaveat.INPUT_UNVARIED, (inputs[place].name or str(place),)))


def _is_one_guard(first: IdleGuard, second: IdleGuard) -> bool:
    return (first.kind, first.limit) == (second.kind, second.limit) and math.isclose(
        first.size, second.size, rel_tol=tolerances.FOUR_DIGITS
    )


def _traded_casts(old: _Side, new: _Side) -> Iterator[Unexercised]:
    """Yield the casts to or from the usual floats that only one version has. The probe widens them all."""

    def narrow(node: Node) -> str:
        dtype = (
            node.details.call.rpartition(" ")[2] if node.op == ops.RESHAPE else node.attr("dtype") or node.details.dtype
        )
        is_widening = node.op == "cast" and dtype == "float64"
        return dtype if is_widening or (dtype in NARROW_DTYPES and _is_float(dtype)) else ""

    counts = [Counter(narrow(side.nodes[index]) for index in side.edited) for side in (old, new)]
    dtypes = [{node.attr("dtype") for node in side.nodes if node.role == PARAMETER} for side in (old, new)]
    for side, own, other in (
        ((new, counts[1], counts[0]), (old, counts[0], counts[1])) if dtypes[0] == dtypes[1] else ()
    ):
        for node in map(side.nodes.__getitem__, sorted(side.edited)):
            if narrow(node) and own[narrow(node)] > other[narrow(node)]:
                yield _found(RunCaveat.CAST_UNREACHED, node, narrow(node))


def _traded_epsilons(old: _Side, new: _Side) -> Iterator[Unexercised]:
    """Yield the tiny offsets that only one version has. They act only on values near zero."""

    def epsilon(node: Node) -> str:
        if node.op == "batch_norm" and new.version.graph.facts.mode == "eval":  # there it meets only weights
            return ""
        text = node.attr("eps") or (node.attr("constant") if node.op == ops.ADD else "") or ""
        return text if re.fullmatch(_NUMBER, text) and 0 < float(text) < _TINY else ""

    for side, other in ((new, old), (old, new)):
        known = {epsilon(other.nodes[index]) for index in other.edited}
        for index in sorted(side.edited):
            if (text := epsilon(side.nodes[index])) and text not in known and side.carries_data[index]:
                yield _found(RunCaveat.EPSILON_UNREACHED, side.nodes[index], text)


def _numbers_without_effect(comparison: Comparison, new: _Side, agreeing: Collection[str]) -> Iterator[Unexercised]:
    """Yield the numbers and tables that changed while their module gave the same, with no edit there to explain it."""
    restructured = {
        node.module or ""
        for change in comparison.changes
        if change.kind not in (MODIFIED, RENAMED) and (node := comparison.node_of(change)).role == OP
    }
    for change in (change for change in comparison.changes if change.kind == MODIFIED):
        node = comparison.node_of(change)
        module = node.module or "" if node.role == OP else parent(node.name or "")
        is_explained = any(is_within(other, module) or other == parent(module) for other in restructured)
        for setting in () if is_explained or (module and module not in agreeing) else change.settings:
            if setting.key in (details.VALUES, details.LISTS):
                yield Unexercised(
                    module, Note(RunCaveat.VALUES_UNREACHED, (node.name or node.details.attribute or node.op or "",))
                )
            elif node.role == OP and not change.is_detail and _should_act(setting, node, change, new):
                yield _found(RunCaveat.SETTING_UNREACHED, node, setting.key)


def _should_act(setting: Setting, node: Node, change: Change, new: _Side) -> bool:
    """Return True if a setting became another number, which could act on inputs that the runs did not have."""
    if not all(re.fullmatch(_NUMBER, text) for text in setting[1:]):
        return False
    before, after = map(float, setting[1:])
    if (
        setting.key in _TRAINING_SETTINGS
        or math.isclose(before, after, rel_tol=1e-6)
        or max(before, after) < MASKED_BELOW
    ):
        return False
    # Other factors or offsets in the data itself either show, or cancel out for all inputs. A tiny one is a guard.
    is_plain = node.op in _ARITHMETIC and new.carries_data[change.new] and min(abs(before), abs(after)) > _TINY
    return not is_plain and not setting.key.startswith(("dim", "index"))


def _is_float(dtype: str | None) -> bool:
    return (dtype or "").startswith(_FLOATS)


def _found(caveat: RunCaveat, node: Node, about: str = "") -> Unexercised:
    return Unexercised(node.module or "", Note(caveat, (node.op or "", node.module or ".", about)))
