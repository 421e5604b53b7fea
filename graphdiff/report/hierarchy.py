"""Both versions of a model as one tree of modules, in which every level is small enough to draw."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, groupby

from graphdiff.compare.comparison import Version
from graphdiff.edits.edit import Edit
from graphdiff.edits.place import Fixed, Module
from graphdiff.graph.model import INPUT, OP, OUTPUT, STATE_ROLES
from graphdiff.graph.names import common_module, is_within, last, parent
from graphdiff.graph.operands import state_of
from graphdiff.graph.ops import ACTIVATIONS
from graphdiff.report.blocks import RowItem, find_blocks
from graphdiff.report.merged_graph import CHANGED, SAME, Box, MergedGraph, edge_statuses
from graphdiff.report.visits import find_visits

IN, OUT = -1, -2  # in an edge, what lies outside the module
_FEW_CHILDREN, _MOST_CHILDREN = 24, 64
_FEWEST_BLOCKS = 2
_MOST_ENDS = 4  # inputs or outputs; more in a row, as a cache has them, push the model out of view
_DEEPEST = 40  # modules, which bounds the recursion here and in the page


@dataclass(eq=False)
class Part:
    """An op with its weights, a module, or a group of siblings."""

    name: str = ""  # within its module; a group and a bare op have none
    box: Box | None = None  # only an op has one
    units: list[int] = field(default_factory=list)  # the merged graph's, of all ops inside
    span: tuple[str, str] | None = None  # of a group: what its first and its last member are called
    times: int = 1  # how many equal members a group has
    children: list["Part"] = field(default_factory=list)
    edges: dict[tuple[int, int], str] = field(default_factory=dict)  # between the children, by their places
    path: str = ""
    visit: str = ""  # such as "call 2 of 3", for a module that is drawn more than once
    owner: "Part | None" = None
    place: int = 0  # among its owner's children

    @cached_property
    def status(self) -> str:
        found = {self.box.status} if self.box else {child.status for child in self.children}
        return found.pop() if len(found) == 1 else CHANGED if found else SAME

    @property
    def group_label(self) -> str:
        return " … ".join(dict.fromkeys(self.span or ())) + (f" ×{self.times:,}" if self.times > 1 else "")

    @property
    def title(self) -> str:
        return self.box.title if self.box else self.group_label or self.name or "model"

    def path_from_root(self) -> list["Part"]:
        return [*(self.owner.path_from_root() if self.owner else ()), self]

    def neighbours(self, side: int) -> list["Part"]:
        """Return the parts that this one reads from (IN) or that read from it (OUT)."""
        found: list[Part] = []
        if self.owner:
            for other, own in (edge if side == IN else edge[::-1] for edge in self.owner.edges):
                if own == self.place:
                    found += self.owner.neighbours(side) if other < 0 else [self.owner.children[other]]
        return found


class Hierarchy:
    def __init__(self, graph: MergedGraph) -> None:
        self.graph, self._edges = graph, edge_statuses(graph.old_edges, graph.new_edges)
        self._structure_ids: dict[Part, int] = {}
        self._id_by_structure: dict[Hashable, int] = {}
        self.leaves = [Part(box=graph.box(unit), units=[unit]) for unit in range(len(graph.units))]
        self.root = self._fold(self._module_tree(), is_root=True)
        chains = [leaf.path_from_root() for leaf in self.leaves]
        for (source, target), status in self._edges.items():
            for module, edge in _crossings(chains[source], chains[target]):
                module.edges[edge] = status if module.edges.get(edge, status) == status else SAME

    def part_of(self, edit: Edit) -> Part:
        """Return the smallest part that holds the edit."""
        units = {self.graph.unit_of_change[number] for number in edit.changes or edit.effects}
        chains = [self.leaves[unit].path_from_root() for unit in units]
        return chains[0][sum(len(set(parts)) == 1 for parts in zip(*chains, strict=False)) - 1]

    def places_of(self, edit: Edit) -> list[Part]:
        """Return a part for each place of an edit. One that is all over the model is at each op that it changed."""
        if len(edit.where) < 2 and Fixed.MODEL not in edit.where:
            return [self.part_of(edit)]
        units = sorted({self.graph.unit_of_change[number] for number in edit.changes or edit.effects})
        modules = {place.path for place in edit.where if isinstance(place, Module)}
        chains = (self.leaves[unit].path_from_root() for unit in units)
        named = ([part for part in parts if part.name and part.path in modules] or parts for parts in chains)
        return list(dict.fromkeys(parts[-1] for parts in named))

    @cached_property
    def _readers(self) -> dict[int, list[int]]:
        """Each unit's readers. An edge that only bypasses added or removed ops is left out, so these form a block."""
        readers: dict[int, list[int]] = {}
        for (source, target), status in self._edges.items():
            if status == SAME or min(*self.graph.units[source], *self.graph.units[target]) < 0:
                readers.setdefault(source, []).append(target)
        return readers

    def _module_tree(self) -> Part:
        """Return the root of a tree that has each op under its module."""
        graph, old_paths, new_paths = self.graph, _module_paths(self.graph.old), _module_paths(self.graph.new)
        old_modules, new_modules = set(old_paths), set(new_paths)
        for leaf, (old, new) in zip(self.leaves, graph.units, strict=True):
            path = new_paths[new] if new >= 0 else old_paths[old]
            is_guessed = min(old, new) >= 0 and not graph.new.nodes[new].module
            if is_guessed and path not in old_modules and old_paths[old] in new_modules:
                path = common_module([old_paths[old], path])  # the op did not move; a new block precedes it
            leaf.path = ".".join(filter(None, path.split(".")[:_DEEPEST]))
        sources: dict[int, list[int]] = {}
        for source, target in (*graph.new_edges, *(edge for edge in graph.old_edges if graph.units[edge[1]][1] < 0)):
            sources.setdefault(target, []).append(source)
        return self._module("", list(range(len(self.leaves))), sources)

    def _module(self, path: str, units: list[int], sources: dict[int, list[int]]) -> Part:
        """Return the module that holds these units. A child that the data leaves and enters again appears twice."""
        module, start = Part(last(path), path=path), len(path) + bool(path)
        visits = find_visits(((unit, self.leaves[unit].path[start:].partition(".")[0]) for unit in units), sources)
        by_name: dict[str, list[list[int]]] = {}
        for name, own in visits:
            by_name.setdefault(name, []).append(own)
        nouns = {name: self._visit_noun(same, start + len(name)) for name, same in by_name.items() if name and same[1:]}
        numbers = Counter[str]()
        for name, own in visits:
            numbers[name] += 1
            inner = f"{path}.{name}" if path else name
            if not name:
                module.children.append(self.leaves[own[0]])
            elif noun := nouns.get(name):
                module.children.append(self._module(inner, own, sources))
                module.children[-1].visit = f"{noun} {numbers[name]:,} of {len(by_name[name]):,}"
            elif numbers[name] == 1:
                module.children.append(self._module(inner, sorted(chain.from_iterable(by_name[name])), sources))
        return module

    def _visit_noun(self, visits: list[list[int]], path_length: int) -> str:
        """Return "call" if visits repeat each other, "part" if each uses other layers of a list, or else "".

        The last is a module that an exporter's stray op interrupts, which is better drawn whole.
        """
        contents = [frozenset(map(self._content, own)) for own in visits]
        layers = Counter(path for own in contents for path in {path for path, _, has_state in own if has_state})
        if len(set(contents)) == 1 or (layers and min(layers.values()) > 1):
            return "call"
        children = Counter(
            c for own in contents for c in {path[path_length + 1 :].partition(".")[0] for path, *_ in own}
        )
        return "part" if "" not in children and max(children.values()) == 1 else ""

    def _content(self, unit: int) -> tuple[str, str | None, bool]:
        """Return a unit's module and op, and whether it has weights."""
        version, index = self.graph.newest(self.graph.units[unit])
        return self.leaves[unit].path, version.nodes[index].op, bool(state_of(version.graph, index))

    def _fold(self, module: Part, is_root: bool = False) -> Part:
        """Return the module with its children in groups. A module that holds only one op becomes that op."""
        children = [child if child.box else self._fold(child) for child in module.children]
        if len(children) == 1 and children[0].box and not children[0].name and not is_root:
            children[0].name, children[0].visit = module.name, module.visit
            return children[0]
        if is_root:
            children = self._group_ends(self._group_ends(children, module, INPUT), module, OUTPUT)
        runs = self._runs_of_equal_modules(children)
        if len(runs) > _FEW_CHILDREN:
            runs = self._runs_of_equal_modules(self._group_into_blocks(children, module))
        return _set_children(module, [_group_of(run, module, times=len(run)) for run in runs])

    def _group_ends(self, children: list[Part], root: Part, role: str) -> list[Part]:
        """Return the children with all inputs or outputs but the first as one group, if there are many."""
        ends = [child for child in children if child.box and self.graph.role(child.units[0]) == role]
        if len(ends) <= _MOST_ENDS:
            return children
        group, grouped = _group_of(ends[1:], root), set(ends[1:])
        group.span = (f"{len(grouped):,} more {role}s",) * 2
        others = [child for child in children if child not in grouped]
        return [group, *others] if role == INPUT else [*others, group]

    def _group_into_blocks(self, children: list[Part], module: Part) -> list[Part]:
        """Return the children with each block as one group, if there are at least two blocks."""
        places = {unit: place for place, child in enumerate(children) for unit in child.units}
        found = find_blocks([self._row_item(child, places) for child in children])
        if sum(len(block) > 1 for block in found) < _FEWEST_BLOCKS:
            return children
        numbers = count(1)
        parts = [_group_of(children[block.start : block.stop], module) for block in found]
        for part, block in zip(parts, found, strict=True):
            if len(block) > 1 and not any(children[place].name for place in block):
                part.span = (f"block {next(numbers)}",) * 2
        return parts

    def _row_item(self, part: Part, places: dict[int, int]) -> RowItem:
        """Return what `find_blocks` needs to know of a part. `places` gives each unit's position in the row."""
        readers = (places.get(reader, 0) for unit in part.units for reader in self._readers.get(unit, ()))
        if not part.box:
            return RowItem(self._structure_id(part), max(readers, default=0))
        a, b = self.graph.units[part.units[0]]
        graph, index = (self.graph.old.graph, a) if a >= 0 else (self.graph.new.graph, b)
        op = graph.nodes[index].op
        form = (op, *(tensor.shape for tensor in state_of(graph, index)))
        return RowItem(form, max(readers, default=0), op in ACTIVATIONS, is_new=a < 0)

    def _runs_of_equal_modules(self, parts: list[Part]) -> list[list[Part]]:
        return [
            list(run) for _, run in groupby(parts, lambda part: self._structure_id(part) if part.children else part)
        ]

    def _structure_id(self, part: Part) -> int:
        """Return a number that is equal for parts with the same ops, names and changes."""
        if part not in self._structure_ids:
            # The members of a block are siblings in their module, so no two blocks have the same names.
            traits = tuple(("" if part.span else child.name, self._structure_id(child)) for child in part.children)
            box = part.box and (part.box.title, part.units[0] in self.graph.weight_changes)
            key = box, part.status, tuple(self.graph.findings_of(part.units)), traits
            self._structure_ids[part] = self._id_by_structure.setdefault(key, len(self._id_by_structure))
        return self._structure_ids[part]


def _crossings(source: list[Part], target: list[Part]) -> Iterator[tuple[Part, tuple[int, int]]]:
    """Yield the edge that an edge between two ops makes in each module that it leaves, crosses or enters."""
    depth = next((n for n, pair in enumerate(zip(source, target, strict=False)) if pair[0] is not pair[1]), 0)
    if depth:
        yield source[depth - 1], (source[depth].place, target[depth].place)
        yield from ((part.owner, (part.place, OUT)) for part in source[depth + 1 :] if part.owner)
        yield from ((part.owner, (IN, part.place)) for part in target[depth + 1 :] if part.owner)


def _group_of(members: list[Part], module: Part, times: int = 1) -> Part:
    if len(members) == 1:
        return members[0]
    named = [member for member in members if member.name or member.span] or members
    return _set_children(
        Part(
            span=(_first_and_last_name(named[0])[0], _first_and_last_name(named[-1])[1]), times=times, path=module.path
        ),
        members,
    )


def _first_and_last_name(part: Part) -> tuple[str, str]:
    name = part.name or (part.box.bare_title if part.box else "")
    return part.span or (name, name)


def _set_children(part: Part, children: list[Part]) -> Part:
    """Give the part its children and return it. Too many children are first put into groups of equal size."""
    while len(children) > _MOST_CHILDREN:
        size = min(_FEW_CHILDREN, math.ceil(math.sqrt(len(children))))
        children = [_group_of(children[start : start + size], part) for start in range(0, len(children), size)]
    part.children, part.units = children, [unit for child in children for unit in child.units]
    for place, child in enumerate(children):
        child.owner, child.place = part, place
    return part


def _module_paths(version: Version) -> list[str]:
    """Return each node's module. Where ops name none, it is their weight's, or else that of the layer before."""
    nodes, paths = version.nodes, list[str]([""] * len(version.nodes))
    after = list(paths)  # where the ops that read a node belong
    for index in version.graph.forward_order():
        node = nodes[index]
        if node.role in STATE_ROLES:
            paths[index] = parent(node.name or "")
        elif node.role == OP and version.graph.shows.modules:
            paths[index] = node.module or ""
        elif weights := [paths[s] for s in node.inputs if nodes[s].role in STATE_ROLES and node.role == OP]:
            paths[index], after[index] = weights[0], parent(weights[0])
        elif node.role == OP and node.inputs:
            latest = after[max(node.inputs)]
            outer = (after[s] for s in node.inputs if after[s] and is_within(latest, after[s]))
            paths[index] = after[index] = min(outer, key=len, default=latest)
    return paths
