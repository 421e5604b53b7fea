"""Cluster the changes of structure into regions: added, removed, replaced and rewired nodes that touch each other."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import pairwise

from graphdiff.compare.comparison import ADDED, REMOVED, REPLACED, REWIRED, Change, Version
from graphdiff.edits.context import Context
from graphdiff.edits.part import RegionPart, is_next_skip
from graphdiff.edits.skips import skipped_layers
from graphdiff.edits.union_find import UnionFind
from graphdiff.graph.model import OUTPUT, STATE_ROLES
from graphdiff.graph.names import parent, prefixes
from graphdiff.graph.operands import data_of
from graphdiff.graph.ops import ADD, JOINS, family

_FEW_OPERANDS = 4
_MOST_OPERANDS_OF_A_LAYER = 64


@dataclass
class Region:
    context: Context
    removed: RegionPart
    added: RegionPart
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
            regions[root] = Region(context, RegionPart(context, is_new=False), RegionPart(context, is_new=True))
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
    """Joins the nodes of each region. A node's id is its new index, or ~index if only the old graph has it."""

    def __init__(self, context: Context) -> None:
        self.context, self.old, self.new, self.groups = context, context.old, context.new, UnionFind()
        self.replaced = {change.new for change in context.changes if change.kind == REPLACED}
        self.rewired = {change.new for change in context.changes if change.kind == REWIRED}

    def node_id(self, version: Version, index: int) -> int:
        if version is self.new:
            return index
        return ~index if version.is_alone(index) else version.partner[index]

    def link(self) -> None:
        meeting: dict[int, dict[bool, list[int]]] = {}
        for _, change in self.context.open_changes():
            if change.kind in (ADDED, REMOVED):
                version, index = (self.new, change.new) if change.kind == ADDED else (self.old, change.old)
                self._link_unpaired(version, index, meeting)
            elif change.kind == REWIRED:
                self._link_rewired(change)
            elif change.kind == REPLACED and self.context.comparison.shows.modules:
                self._link_replaced(change.new)
        for sides in meeting.values():  # an added node belongs with the removed one whose reader it took over
            if len(sides) == 2:
                self.groups.join(sides[True][0], sides[True] + sides[False])
        self._link_unused()
        if self.old.graph.shows.only_gradient_paths:
            self._link_frozen_layers(self.old)
            self._link_frozen_layers(self.new)

    def _link_replaced(self, index: int) -> None:
        """Join neighbouring ops that were each replaced by an unrelated op, since such pairs mean little singly."""
        if self._is_unrelated_op(index):
            sources = self.new.nodes[index].inputs
            self.groups.join(index, [s for s in sources if s in self.replaced and self._is_unrelated_op(s)])

    def _is_unrelated_op(self, index: int) -> bool:
        """Return True if the op was replaced by one of another family. A join stays an edit of its own."""
        x, y = self.old.nodes[self.new.partner[index]], self.new.nodes[index]
        return family(x.op) != family(y.op) and not any(node.op in JOINS and len(node.inputs) > 1 for node in (x, y))

    def _link_unpaired(self, version: Version, index: int, meeting: dict[int, dict[bool, list[int]]]) -> None:
        """Join an unpaired node to its changed neighbours, and list it in `meeting` under its unchanged readers."""
        own, node = self.node_id(version, index), version.nodes[index]
        # A replaced op belongs with its unpaired neighbours, as in a written-out gelu, but not with a skip's addition.
        replaced = set() if self.replaced and skipped_layers(version.graph, index) else self.replaced
        for source in node.inputs:
            if is_next_skip(version, source, index):
                continue
            if version.is_alone(source) or self.node_id(version, source) in replaced:
                self.groups.join(own, [self.node_id(version, source)])
        for user in version.consumers[index]:
            if version.is_alone(user):
                continue
            name, operands = self.node_id(version, user), version.nodes[user].inputs
            is_changed = name in self.rewired or name in replaced
            if node.role in STATE_ROLES or is_changed or self._replaces_state(version, index, user):
                self.groups.join(own, [name])
            elif len(operands) <= _FEW_OPERANDS or self._is_only_data_operand(version, index, user):
                meeting.setdefault(name, {}).setdefault(version is self.new, []).append(own)

    def _is_only_data_operand(self, version: Version, index: int, user: int) -> bool:
        is_layer = len(version.nodes[user].inputs) <= _MOST_OPERANDS_OF_A_LAYER
        return is_layer and set(data_of(version.graph, user)) == {index}

    def _replaces_state(self, version: Version, index: int, user: int) -> bool:
        """Return True if a kept op reads this node where, in the other version, it reads a parameter or buffer."""
        other, operands = self.context.other(version), version.nodes[user].inputs
        others = other.nodes[version.partner[user]].inputs
        if len(operands) != len(others) or len(operands) > _MOST_OPERANDS_OF_A_LAYER:
            return False
        counterpart = others[operands.index(index)]
        return other.is_alone(counterpart) and other.nodes[counterpart].role in STATE_ROLES

    def _link_rewired(self, change: Change) -> None:
        """Join rewired nodes that exchange a source or feed each other, since they are one move."""
        before = {self.node_id(self.old, source) for source in self.old.nodes[change.old].inputs}
        after = set(self.new.nodes[change.new].inputs)
        traded = before ^ after
        self.groups.join(change.new, [("source", source) for source in traded])
        self.groups.join(change.new, traded & self.rewired)
        if self.new.nodes[change.new].role == OUTPUT and not traded:
            self.groups.join(change.new, ["outputs"])

    def _link_unused(self) -> None:
        """Join a parameter or buffer that no op reads to the others of its module, or of its added or removed block."""
        for version in (self.old, self.new):
            state = [(i, node.name) for i, node in enumerate(version.nodes) if node.role in STATE_ROLES and node.name]
            if not (lone := [(index, name) for index, name in state if version.is_alone(index)]):
                continue
            kept = {prefix for index, name in state if not version.is_alone(index) for prefix in prefixes(name)}
            used = {p: i for i, name in lone if version.consumers[i] for p in prefixes(name) if p not in kept}
            for index, name in lone:
                links: list[Hashable] = [("module", version is self.new, parent(name) or name)]
                if not version.consumers[index]:
                    links += [self.node_id(version, used[p]) for p in prefixes(name)[::-1] if p in used][:1]
                self.groups.join(self.node_id(version, index), links)

    def _link_frozen_layers(self, version: Version) -> None:
        """Join consecutive layers that lost all their parameters, as those of a frozen module do in a backward pass."""
        nodes, other = version.nodes, self.context.other(version)
        if not any(node.role in STATE_ROLES and version.is_alone(index) for index, node in enumerate(nodes)):
            return
        unfed = [False] * len(nodes)  # unpaired, and fed by no kept node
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
                self.groups.join(self.node_id(version, first), [self.node_id(version, second)])

    def _link_adapter(self, version: Version, layer: int) -> None:
        """Join a frozen layer to the adapter that is added to its result."""
        adders = [user for user in version.consumers[layer] if version.is_alone(user) and version.nodes[user].op == ADD]
        self.groups.join(self.node_id(version, layer), [self.node_id(version, adder) for adder in adders])
