"""Recognise whole modules among added or removed nodes, and the kept ones that they resemble."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property

from graphdiff.compare.comparison import Version
from graphdiff.graph.model import OP, PARAMETER, STATE_ROLES
from graphdiff.graph.names import numbers, parent, prefixes, stem


class Modules:
    def __init__(self, version: Version) -> None:
        self.version, self.nodes = version, version.nodes

    @cached_property
    def _members(self) -> dict[str, list[int]]:
        """The parameters and buffers in each module, at any depth."""
        members: dict[str, list[int]] = {}
        for index, node in enumerate(self.nodes):
            if node.role in STATE_ROLES and node.name:
                for prefix in prefixes(node.name):
                    members.setdefault(prefix, []).append(index)
        return members

    @cached_property
    def _siblings(self) -> dict[tuple[str, Hashable], list[str]]:
        """The kept modules, by their parent and the layout of their parameters."""
        found: dict[tuple[str, Hashable], list[str]] = {}
        for module, members in self._members.items():
            if not all(map(self.version.is_alone, members)):
                found.setdefault((parent(module), self._parameter_layout(module)), []).append(module)
        return found

    def covering(self, state: Sequence[int], parameters_only: bool = False) -> list[str]:
        """Return the fewest modules that hold these parameters and no others, or none if there are no names."""
        names = [name for index in state if (name := self.nodes[index].name)]
        inside = Counter(prefix for name in names for prefix in prefixes(name))
        counted = {PARAMETER} if parameters_only else STATE_ROLES
        whole = {
            prefix
            for prefix, count in inside.items()
            if len(members := self._members[prefix]) <= 4 * count  # spares counting the large modules
            and count >= sum(self.nodes[index].role in counted for index in members)
        }
        return list(dict.fromkeys(next((p for p in prefixes(name) if p in whole), name) for name in names))

    def layer_count(self, module: str) -> int:
        return len({parent(self.nodes[index].name or "") for index in self._members[module]})

    def lookalike(self, module: str) -> str | None:
        """Return the nearest kept sibling module whose parameters have the same names and shapes."""
        others = self._siblings.get((parent(module), self._parameter_layout(module)), [])
        others = [other for other in others if stem(other) == stem(module)] or others
        start = self._members[module][0]
        return min(others, key=lambda other: abs(self._members[other][0] - start + 0.5), default=None)

    def is_in_run_of_like(self, module: str) -> bool:
        """Return True if the module is one of a numbered run of like modules, so its place in the run is a tie."""
        other = self.lookalike(module)
        return bool(other and stem(other) == stem(module) and numbers(other) != numbers(module))

    def _parameter_layout(self, module: str) -> Hashable:
        members = map(self.nodes.__getitem__, self._members[module])
        return frozenset(((node.name or "")[len(module) :], node.shape) for node in members)

    def repeats(self, ops: Sequence[int]) -> tuple[int, bool]:
        """Return how many equal blocks a run of ops consists of, and whether an equal kept block stands beside it."""
        tokens = [self._op_signature(index) for index in ops]
        periods = (p for p in range(1, len(ops) + 1) if len(ops) % p == 0 and tokens[p:] == tokens[: len(ops) - p])
        period = next(periods)
        block = Counter(tokens[:period])
        beside = (self._ops_from(ops[0] - 1, -1, period), self._ops_from(ops[-1] + 1, 1, period))
        return len(ops) // period, any(Counter(map(self._op_signature, run)) == block for run in beside)

    def _op_signature(self, index: int) -> Hashable:
        node = self.nodes[index]
        return node.op, *(self.nodes[s].shape for s in node.inputs if self.nodes[s].role in STATE_ROLES)

    def _ops_from(self, index: int, step: int, count: int) -> list[int]:
        """Return up to `count` ops from `index` on, going forwards or backwards by `step`."""
        found: list[int] = []
        while 0 <= index < len(self.nodes) and len(found) < count:
            if self.nodes[index].role == OP:
                found.append(index)
            index += step
        return found
