"""One version's edited ops and idle guards, and what its graph proves about them."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from graphdiff.compare.comparison import RENAMED, RESHAPED, Comparison, Version
from graphdiff.graph import ops
from graphdiff.graph.model import OP, Node
from graphdiff.graph.operands import Dependents
from graphdiff.graph.probe import GuardKind, IdleGuard
from graphdiff.graph.ranges import ZERO, Range, bounds_of, hull, number, value_ranges

_NORMS = ops.VECTOR_NORMS | {ops.SQRT}


class Limit(NamedTuple):
    """A bound or a threshold as the graph shows it. Two ways to write one limit compare equal."""

    kind: GuardKind
    value: str  # in six digits, which a float32 file keeps
    is_on_norm: bool = False


class EditedSide:
    def __init__(self, comparison: Comparison, version: Version, runs: Collection[str] = ()) -> None:
        self.version, self.nodes, self.probe = version, version.nodes, version.probe
        self.carries_data = Dependents(self.nodes)
        edits = (change for change in comparison.changes if change.kind not in (RENAMED, RESHAPED))
        places = {change.new if version is comparison.new else change.old for change in edits}
        self.edited = {index: self.nodes[index] for index in sorted(places - {-1}) if self.nodes[index].role == OP}
        guards = self.probe.idle_guards if self.probe else ()
        self.idle = [guard for guard in guards if set(guard.acted_in).isdisjoint(runs)]

    @cached_property
    def ranges(self) -> list[Range]:
        return value_ranges(self.version.graph)

    @cached_property
    def _calls(self) -> dict[tuple[str, str | None], list[int]]:
        found: dict[tuple[str, str | None], list[int]] = {}
        for index, node in enumerate(self.nodes):
            found.setdefault((node.module or "", node.op), []).append(index)
        return found

    def nodes_of(self, guard: IdleGuard) -> list[int]:
        """Return the calls that may be this guard. There are none if only Python looks at its result."""
        calls = self._calls.get((guard.module, guard.op), [])
        return [index for index in calls if _may_have_limit(self.nodes[index], guard.limit)] or calls

    def is_edited(self, guard: IdleGuard) -> bool:
        return any(index in self.edited for index in self.nodes_of(guard))

    def could_act(self, guard: IdleGuard) -> bool:
        """Return True unless the graph shows that no input lets this guard change the outputs."""
        nodes = self.nodes_of(guard)
        if guard.is_argument_check:
            return False
        if not nodes:  # a test of whole numbers that leads to no output is a library's own check
            return guard.kind is not GuardKind.THRESHOLD or bool(guard.size)
        if guard.kind is GuardKind.ZERO:
            return any(self.ranges[index] != ZERO for index in nodes)
        if guard.kind is GuardKind.THRESHOLD and guard.tensor and not any(self.carries_data[i] for i in nodes):
            return False  # it builds a mask
        limit = number(guard.limit)
        return limit is None or any(self.can_pass(index, guard.kind, limit) for index in nodes)

    def can_pass(self, index: int, kind: GuardKind, limit: float) -> bool:
        """Return False if the ops before this one keep its operand on one side of the limit."""
        node = self.nodes[index]
        data = [source for source in node.inputs if self.carries_data[source]] or node.inputs
        low, high = hull(self.ranges[source] for source in data)
        if kind is GuardKind.LOWER:
            return low < limit
        if kind is GuardKind.UPPER:
            return high > limit
        if kind is not GuardKind.THRESHOLD:
            return True
        if len(node.inputs) > 1 or node.op in ops.EQUALITY_TESTS:
            return low <= limit <= high
        return low <= limit < high if node.op in ("gt", "le") else low < limit <= high

    def own_limits(self, index: int) -> Iterator[Limit]:
        """Yield the limits that are an op's purpose, if they could act on data."""
        node = self.nodes[index]
        if not self.carries_data[index]:
            return
        limits = {}
        if node.op != ops.RELU and (bounds := bounds_of(node)):
            limits = {GuardKind.LOWER: bounds.low, GuardKind.UPPER: bounds.high}
        elif (threshold := number(node.attr("threshold" if node.op == "threshold" else "constant"))) is not None:
            limits = {GuardKind.THRESHOLD: threshold} if node.op in ops.GUARDS else {}
        elif node.op in ops.GUARDS:  # it has no number, or a tensor as its limit
            yield Limit(GuardKind.NOT_FINITE if len(node.inputs) == 1 else GuardKind.THRESHOLD, "its limit")
        for kind, value in limits.items():
            if math.isfinite(value) and self.can_pass(index, kind, value):
                yield self.limit_at(index, kind, value)

    def limit_at(self, index: int, kind: GuardKind, value: float) -> Limit:
        operand = self.nodes[self.nodes[index].inputs[0]]
        return Limit(kind, f"{value:.6g}", kind is GuardKind.LOWER and value > 0 and operand.op in _NORMS)

    @cached_property
    def inner_limits(self) -> set[Limit]:
        """Those inside the library functions that were edited."""
        return {limit for node in self.edited.values() for limit in inner_limits(node)}


def _may_have_limit(node: Node, limit: str) -> bool:
    return len(node.inputs) > 1 or limit in (node.attrs or {}).values()


def inner_limits(node: Node) -> list[Limit]:
    """Return the limits that a library function applies inside."""
    eps = number(node.attr("eps"))
    if eps and node.op in ("normalize", "cosine_similarity"):
        return [Limit(GuardKind.LOWER, f"{eps:.6g}", is_on_norm=True)]
    if eps and node.op == "logit":
        return [Limit(GuardKind.LOWER, f"{eps:.6g}"), Limit(GuardKind.UPPER, f"{1 - eps:.6g}")]
    if node.op in ("hardsigmoid", "hardswish"):  # they are written with a bound before or after the division by 6
        return [Limit(GuardKind.LOWER, "0"), Limit(GuardKind.UPPER, "6"), Limit(GuardKind.UPPER, "1")]
    return [Limit(GuardKind.LOWER, "0")] if node.op == ops.RELU else []
