"""Cluster the changes of structure by where they touch.

A region is a patch of added, removed, replaced and rewired nodes that hang together.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import pairwise

from graphdiff.compare.comparison import ADDED, REMOVED, REPLACED, REWIRED, Change, Version
from graphdiff.edits.context import Context
from graphdiff.edits.part import Part
from graphdiff.edits.union_find import UnionFind
from graphdiff.graph.model import OUTPUT, STATE_ROLES
from graphdiff.graph.names import parent, prefixes
from graphdiff.graph.operands import data_of
from graphdiff.graph.ops import ADD

_FEW_OPERANDS = 4
_MOST_OPERANDS_OF_A_LAYER = 64


@dataclass
class Region:
    context: Context
    removed: Part
    added: Part
    replaced: list[Change] = field(default_factory=list)
    rewired: list[Change] = field(default_factory=list)
    changes: list[int] = field(default_factory=list)

    @property
    def old_ops(self) -> list[int]:
        return sorted([*self.removed.ops, *(change.old for change in self.replaced)])

    @property
    def new_ops(self) -> list[int]:
        return sorted([*self.added.ops, *(change.new for change in self.replaced)])


def find_regions(context: Context) -> list[Region]:
    linker = _Linker(context)
    linker.link()
    regions: dict[object, Region] = {}
    for number, change in context.open_changes():
        if change.kind not in (ADDED, REMOVED, REPLACED, REWIRED):
            continue
        root = linker.groups.find(change.new if change.new >= 0 else ~change.old)
        if root not in regions:
            regions[root] = Region(context, Part(context, is_new=False), Part(context, is_new=True))
        region = regions[root]
        region.changes.append(number)
        if change.kind == ADDED:
            region.added.add(change.new)
        elif change.kind == REMOVED:
            region.removed.add(change.old)
        else:
            (region.replaced if change.kind == REPLACED else region.rewired).append(change)
    for region in regions.values():
        region.removed.ops.sort()
        region.removed.state.sort()
    return list(regions.values())


class _Linker:
    """Joins nodes. A node goes by its index in the new graph, or by ~index if only the old one has it."""

    def __init__(self, context: Context) -> None:
        self.context, self.old, self.new, self.groups = context, context.old, context.new, UnionFind()
        self.replaced = {change.new for change in context.changes if change.kind == REPLACED}
        self.rewired = {change.new for change in context.changes if change.kind == REWIRED}

    def name(self, version: Version, index: int) -> int:
        if version is self.new:
            return index
        return ~index if version.is_alone(index) else version.partner[index]

    def link(self) -> None:
        meeting: dict[int, dict[bool, list[int]]] = {}
        for _, change in self.context.open_changes():
            if change.kind in (ADDED, REMOVED):
                version, index = (self.new, change.new) if change.kind == ADDED else (self.old, change.old)
                self._link_lone(version, index, meeting)
            elif change.kind == REWIRED:
                self._link_rewired(change)
        for sides in meeting.values():  # what took the place of something belongs with it
            if len(sides) == 2:
                self.groups.join(sides[True][0], sides[True] + sides[False])
        self._link_unused()
        if self.old.graph.shows.only_gradient_paths:
            self._link_vanished(self.old)
            self._link_vanished(self.new)

    def _link_lone(self, version: Version, index: int, meeting: dict[int, dict[bool, list[int]]]) -> None:
        own, node = self.name(version, index), version.nodes[index]
        for source in node.inputs:
            if version.is_alone(source) or self.name(version, source) in self.replaced:  # as when gelu is written out
                self.groups.join(own, [self.name(version, source)])
        for user in version.consumers[index]:
            if version.is_alone(user):
                continue
            name, operands = self.name(version, user), version.nodes[user].inputs
            is_changed = name in self.rewired or name in self.replaced
            if node.role in STATE_ROLES or is_changed or self._stands_for_state(version, index, user):
                self.groups.join(own, [name])
            elif len(operands) <= _FEW_OPERANDS or self._is_only_data(version, index, user):
                meeting.setdefault(name, {}).setdefault(version is self.new, []).append(own)

    def _is_only_data(self, version: Version, index: int, user: int) -> bool:
        is_layer = len(version.nodes[user].inputs) <= _MOST_OPERANDS_OF_A_LAYER
        return is_layer and set(data_of(version.graph, user)) == {index}

    def _stands_for_state(self, version: Version, index: int, user: int) -> bool:
        """Whether a kept op reads this node where, in the other version, it reads a parameter or buffer."""
        other, operands = self.context.other(version), version.nodes[user].inputs
        others = other.nodes[version.partner[user]].inputs
        if len(operands) != len(others) or len(operands) > _MOST_OPERANDS_OF_A_LAYER:
            return False
        twin = others[operands.index(index)]
        return other.is_alone(twin) and other.nodes[twin].role in STATE_ROLES

    def _link_rewired(self, change: Change) -> None:
        """Rewired nodes that trade a source, or feed each other, are one move."""
        before = {self.name(self.old, source) for source in self.old.nodes[change.old].inputs}
        after = set(self.new.nodes[change.new].inputs)
        traded = before ^ after
        self.groups.join(change.new, [("source", source) for source in traded])
        self.groups.join(change.new, traded & self.rewired)
        if self.new.nodes[change.new].role == OUTPUT and not traded:
            self.groups.join(change.new, ["outputs"])

    def _link_unused(self) -> None:
        """A parameter or buffer that no op reads goes with the others of its module, or of its new or deleted block."""
        for version in (self.old, self.new):
            state = [(i, node.name) for i, node in enumerate(version.nodes) if node.role in STATE_ROLES and node.name]
            if not (lone := [(index, name) for index, name in state if version.is_alone(index)]):
                continue
            kept = {prefix for index, name in state if not version.is_alone(index) for prefix in prefixes(name)}
            used = {p: i for i, name in lone if version.consumers[i] for p in prefixes(name) if p not in kept}
            for index, name in lone:
                links: list[Hashable] = [("module", version is self.new, parent(name) or name)]
                if not version.consumers[index]:
                    links += [self.name(version, used[p]) for p in prefixes(name)[::-1] if p in used][:1]
                self.groups.join(self.name(version, index), links)

    def _link_vanished(self, version: Version) -> None:
        """Freezing a module takes the parameters from one layer after another, and any ops that lead only to them."""
        nodes, other = version.nodes, self.context.other(version)
        if not any(node.role in STATE_ROLES and version.is_alone(index) for index, node in enumerate(nodes)):
            return
        unfed = [False] * len(nodes)  # lone, and fed by nothing that is kept
        for index, node in enumerate(nodes):
            unfed[index] = version.is_alone(index) and all(map(unfed.__getitem__, node.inputs))

        def is_stripped(layer: int) -> bool:
            if version.is_alone(layer):
                return unfed[layer]
            kept = any(other.nodes[s].role in STATE_ROLES for s in other.nodes[version.partner[layer]].inputs)
            return not kept and all(unfed[s] for s in nodes[layer].inputs if nodes[s].role in STATE_ROLES)

        layers = [(layer, is_stripped(layer)) for layer in self.context.places(version).layers]
        for layer, stripped in layers:
            if stripped and not version.is_alone(layer):
                self._link_adapter(other, version.partner[layer])
        for (first, one), (second, two) in pairwise(layers):
            if one and two:
                self.groups.join(self.name(version, first), [self.name(version, second)])

    def _link_adapter(self, version: Version, layer: int) -> None:
        """An adapter is added to the result of the layer that was frozen for it."""
        adders = [user for user in version.consumers[layer] if version.is_alone(user) and version.nodes[user].op == ADD]
        self.groups.join(self.name(version, layer), [self.name(version, adder) for adder in adders])
