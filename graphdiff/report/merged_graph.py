"""Both versions of a model as one graph, from which every picture is drawn.

Its nodes are units. A unit is an op with its weights, in one version or both, and units are numbered in forward order.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from graphdiff.compare.comparison import ADDED, MODIFIED, REMOVED, RENAMED, REPLACED, RESHAPED, REWIRED, Version
from graphdiff.compare.structure.module_pairs import module_pairs
from graphdiff.compare.weights.changes import WeightChange
from graphdiff.edits.context import Context
from graphdiff.edits.facts.transforms import Precision
from graphdiff.edits.steps import layer_at
from graphdiff.graph.model import OP, STATE_ROLES, Node
from graphdiff.graph.names import last, parent
from graphdiff.graph.operands import state_of
from graphdiff.graph.ops import CLAMP, RELU, RELU6
from graphdiff.report.summary import Summary, shape_text
from graphdiff.wording.ops import layer_text
from graphdiff.wording.places import place_text

CHANGED, SAME = "changed", "same"  # with ADDED and REMOVED, the statuses of boxes and edges
SIGNS = {ADDED: "+ ", REMOVED: "− ", CHANGED: "~ "}
_MOST_NOTES = 3

Pair = tuple[int, int]  # an op's index in the old and the new graph; -1 where it is missing
_Edge = TypeVar("_Edge", bound=Hashable)


@dataclass
class Box:
    """What a picture says about one op, or about several that are drawn as one."""

    status: str
    bare_title: str
    lines: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return SIGNS.get(self.status, "") + self.bare_title


def edge_statuses(old: Iterable[_Edge], new: Iterable[_Edge]) -> dict[_Edge, str]:
    """Return each edge of either version with ADDED, REMOVED or SAME."""
    before, after = dict.fromkeys(old), dict.fromkeys(new)
    return {edge: REMOVED if edge not in after else SAME if edge in before else ADDED for edge in after | before}


class MergedGraph:
    def __init__(self, summary: Summary) -> None:
        self.summary, self._context = summary, Context(summary.comparison)
        self.old, self.new, changes = summary.comparison.old, summary.comparison.new, summary.comparison.changes
        # Another op on other inputs was paired only because that is cheaper, so it is drawn as removed and added.
        replaced, rewired = ({(c.old, c.new) for c in changes if c.kind == kind} for kind in (REPLACED, REWIRED))
        unrelated = replaced & rewired
        self.units: list[Pair] = []
        for old, new in summary.comparison.aligned():
            if not (_is_absent_or_weight(self.old, old) and _is_absent_or_weight(self.new, new)):
                self.units += [(old, -1), (-1, new)] if (old, new) in unrelated else [(old, new)]
        unit_of = {
            version: {pair[side]: unit for unit, pair in enumerate(self.units) if pair[side] >= 0}
            for side, version in enumerate((self.old, self.new))
        }
        self.old_edges, self.new_edges = (_unit_edges(version, unit_of[version]) for version in (self.old, self.new))
        self.unit_of_change: list[int] = []
        self.changes_of: dict[int, list[int]] = {}  # by unit, the numbers of its changes
        for number, change in enumerate(changes):
            version, index = self.newest((change.old, change.new))
            unit = unit_of[version].get(index if index in unit_of[version] else version.consumers[index][0], 0)
            self.unit_of_change.append(unit)
            self.changes_of.setdefault(unit, []).append(number)
            if (change.old, change.new) in unrelated:
                self.changes_of.setdefault(unit_of[self.old][change.old], []).append(number)
        self._finding_of = {n: place for place, finding in enumerate(summary.findings) for n in finding.changes}
        self._absorbed = self._absorbed_units()
        self.old_edges = self._through_absorbed(self.old_edges, self.new_edges, side=0)
        self.new_edges = self._through_absorbed(self.new_edges, self.old_edges, side=1)

    def _absorbed_units(self) -> set[int]:
        """Return the activations that a quantised version needs no op for, since its range ends at their limit."""
        quantising = (each for each in self.summary.findings if isinstance(each.edits[0].fact, Precision))
        units = {self.unit_of_change[number] for finding in quantising for number in finding.changes}
        return {unit for unit in units if min(self.units[unit]) < 0 and self._node(unit).op in (RELU, RELU6, CLAMP)}

    def _through_absorbed(self, edges: list[Pair], others: list[Pair], side: int) -> list[Pair]:
        """Return one version's edges, led through the absorbed activations that only the other has as ops."""
        after = {source: unit for source, unit in others if unit in self._absorbed and self.units[unit][side] < 0}
        return [*((after.get(source, source), target) for source, target in edges), *after.items()]

    def _node(self, unit: int) -> Node:
        version, index = self.newest(self.units[unit])
        return version.nodes[index]

    def role(self, unit: int) -> str:
        return self._node(unit).role

    def newest(self, pair: Pair) -> tuple[Version, int]:
        """Return the op's version and index: the new ones, unless the op was removed."""
        return (self.new, pair[1]) if pair[1] >= 0 else (self.old, pair[0])

    @cached_property
    def weight_changes(self) -> dict[int, list[WeightChange]]:
        """By unit, the tensors that it reads and that have other values now."""
        weights, found = self.summary.comparison.weights, dict[int, list[WeightChange]]()
        changed = {change.name: change for change in weights.changed} if weights else {}
        for unit, (_, new) in enumerate(self.units if changed else ()):
            read = dict.fromkeys([new, *self.new.nodes[new].inputs] if new >= 0 else ())
            names = (self._tensor_name(index) for index in read if self.new.nodes[index].role in STATE_ROLES)
            if own := [changed[name] for name in names if name in changed]:
                found[unit] = own
        return found

    def _tensor_name(self, index: int) -> str:
        node, partner = self.new.nodes[index], self.new.partner[index]
        return node.name or (partner >= 0 and self.old.nodes[partner].name) or node.key

    @cached_property
    def former_names(self) -> dict[str, str]:
        """The old name of each renamed module. One without weights is known by its ops and its class."""
        homes = {(self.old.nodes[a].module, self.new.nodes[b].module) for a, b in self.units if min(a, b) >= 0}
        origins: dict[str, set[str]] = {}
        for was, now in homes:
            while was and now:
                origins.setdefault(now, set()).add(was)
                was, now = parent(was), parent(now)
        before, after = (
            {path: kind.name for path, kind in side.graph.glossary.modules.items()} for side in (self.old, self.new)
        )
        names = {
            now: was for now, (was, *others) in origins.items() if not others and before.get(was, 0) == after.get(now)
        }
        for now, was in module_pairs(self.summary.comparison).former_names.items():
            if origins.get(now, {was}) == {was}:  # one weight that moved does not rename all around it
                names[now] = was
        return {now: was for now, was in names.items() if was != now}

    def status(self, unit: int) -> str:
        old, new = self.units[unit]
        if unit in self._absorbed:
            return CHANGED
        return ADDED if old < 0 else REMOVED if new < 0 else CHANGED if unit in self.changes_of else SAME

    def findings_of(self, units: Iterable[int]) -> list[int]:
        """Return the numbers of the findings that hold a change to one of these units."""
        return sorted({self._finding_of[number] for unit in units for number in self.changes_of.get(unit, ())})

    def box(self, unit: int, with_place: bool = False) -> Box:
        """Return the unit's box. `with_place` adds a line with its module, for a picture that shows no modules."""
        old, (version, index) = self.units[unit][0], self.newest(self.units[unit])
        node, box = version.nodes[index], Box(self.status(unit), layer_text(layer_at(version.graph, index)))
        if node.role != OP:
            box.bare_title = f"{node.name or node.role} {shape_text(node)}".strip()
        elif with_place and (node.module or state_of(version.graph, index)):
            if place := self._context.places(version).of(index):
                # An op that shares its weight would otherwise be named after the weight's first owner.
                is_tied = old >= 0 and any(len(version.consumers[s]) > 1 for s in node.inputs if version.nodes[s].name)
                box.lines.append(place_text(self._context.old_places.of(old) if is_tied else place))
        if unit in self._absorbed:
            box.lines.append("in the quantised range" if old >= 0 else "was in the quantised range")
            return box
        notes = []
        if box.status == CHANGED:
            for number in self.changes_of[unit]:
                change = self.summary.comparison.changes[number]
                subject, what = self.summary.comparison.node_of(change), self.summary.change_row(number)[2]
                label = last(subject.name or subject.role) if subject.role in STATE_ROLES else ""
                if change.kind == REPLACED:
                    box.bare_title = f"{layer_text(layer_at(self.old.graph, old))} → {box.bare_title}"
                elif change.kind == RENAMED:
                    notes.append(RENAMED)
                else:
                    notes.append(f"{label} {what if change.kind in (RESHAPED, MODIFIED) else change.kind}".strip())
        box.lines += list(dict.fromkeys(notes))[:_MOST_NOTES]
        return box


def _is_absent_or_weight(version: Version, index: int) -> bool:
    """Return True if the node needs no box: the version lacks it, or it is a tensor that some op reads."""
    return index < 0 or (version.nodes[index].role in STATE_ROLES and bool(version.consumers[index]))


def _unit_edges(version: Version, unit_of: dict[int, int]) -> list[tuple[int, int]]:
    return [(unit_of[s], unit) for index, unit in unit_of.items() for s in version.nodes[index].inputs if s in unit_of]
