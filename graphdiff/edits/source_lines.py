"""Choose the line of the user's code that a finding points at."""

from collections import deque
from collections.abc import Iterator, Sequence

from graphdiff.compare.comparison import ADDED, REMOVED, REWIRED, Change, Comparison, Version
from graphdiff.edits.edit import Group
from graphdiff.edits.facts.values import OtherResults
from graphdiff.edits.place import module_at
from graphdiff.graph.anchors import Anchor
from graphdiff.graph.lines import Lines, SourceLine
from graphdiff.graph.model import OP, STATE_ROLES, Node
from graphdiff.graph.names import last, parent, prefixes
from graphdiff.graph.scenarios import Scenario
from graphdiff.project import Code

_MOST_CHANGES, _MOST_NEIGHBOURS = 200, 60


def source_lines(comparison: Comparison, groups: Sequence[Group], code: Code) -> list[SourceLine | None]:
    chooser = _Chooser(comparison, Lines(code))
    return [chooser.line(group) for group in groups]


class _Chooser:
    def __init__(self, comparison: Comparison, lines: Lines) -> None:
        self._comparison, self._lines = comparison, lines
        self._old_statements = {anchor.statement for anchor in comparison.old.graph.anchors()}
        self._kept_modules = {version: _kept_modules(version) for version in (comparison.old, comparison.new)}

    def line(self, group: Group) -> SourceLine | None:
        """Return the group's line. A statement that the old version lacked is preferred, since the author wrote it."""
        old, new, edit = self._comparison.old, self._comparison.new, group.edits[0]
        if isinstance(edit.fact, OtherResults):
            return self._line_of_module(module_at(edit.where[0]) or "", edit.fact)
        changes = [self._comparison.changes[number] for number in (edit.changes or edit.effects)[:_MOST_CHANGES]]
        kept = sorted((change for change in changes if change.new >= 0), key=lambda change: change.kind == REWIRED)
        gone = [change.old for change in changes if change.kind == REMOVED]
        own = [anchor for change in kept for anchor in self._anchors_of_change(change)]
        left = [anchor for index in gone for anchor in self._builder_after_removal(old.nodes[index])]
        near = [anchor for index in gone[-1:] + gone[:1] for anchor in self._anchors_near(index)]
        former = [anchor for index in gone if (anchor := old.nodes[index].anchor)]
        beside = [anchor for anchor in near if any(_share_function(anchor, other) for other in former)]
        written = [anchor for anchor in (*own, *left, *beside[:2]) if anchor.statement not in self._old_statements]
        around = [anchor for change in kept[:1] for anchor in _builder_of_node(new, new.nodes[change.new])]
        for anchor in dict.fromkeys((*written, *own, *left, *former, *beside)):
            if found := self._lines.of(anchor):
                return found
        functions = map(self._lines.of_function, (*own, *former))
        if found := next(filter(None, functions), None):
            return found
        return next(filter(None, map(self._lines.of, dict.fromkeys((*around, *near)))), None)

    def _line_of_module(self, path: str, fact: OtherResults) -> SourceLine | None:
        """Return where a module's code starts. No recorded statement changed, so none of them is to blame."""
        new = self._comparison.new
        built = _builder(new, path)
        if fact.scenario is Scenario.INITIAL_WEIGHTS:
            return self._lines.of_function(built) if built else None
        ops = (node for node in new.nodes if node.role == OP and (node.module or "") == path)
        own = [node.anchor for node in ops if not _is_in_library_module(new, node)]
        calls = [anchor for child, anchor in new.graph.module_anchors.called.items() if child and parent(child) == path]
        functions = (self._lines.of_function(anchor) for anchor in (*calls, *own) if anchor)
        return next(filter(None, functions), None) or (self._lines.of(built) if built else None)

    def _anchors_of_change(self, change: Change) -> Iterator[Anchor]:
        new = self._comparison.new
        node = new.nodes[change.new]
        if change.kind == ADDED and (block := self._unpaired_block(new, node)):
            found = [_builder(new, block), node.anchor]
        elif node.role in STATE_ROLES:
            found = [node.anchor, _builder(new, parent(node.name or ""))]
        elif node.role != OP:
            found = [new.nodes[source].anchor for source in node.inputs]
        elif not _is_in_library_module(new, node):
            found = [node.anchor]
        elif change.kind in (ADDED, REWIRED):
            found = [node.anchor, _builder(new, node.module or "")]
        else:
            found = [_builder(new, node.module or ""), node.anchor]
        return filter(None, found)

    def _builder_after_removal(self, node: Node) -> Iterator[Anchor]:
        """Yield the line that builds the module which lost a tensor, or the container which lost an item."""
        old, new = self._comparison.old, self._comparison.new
        if block := self._unpaired_block(old, node):
            path = parent(block)
        elif node.role in STATE_ROLES and not node.anchor:
            path = _module_of(node)
        else:
            return
        if anchor := new.graph.module_anchors.built.get(path):
            yield anchor

    def _unpaired_block(self, version: Version, node: Node) -> str | None:
        """Return the outermost container item around the node that the other version has nothing of."""
        lone = (path for path in prefixes(_module_of(node)) if path not in self._kept_modules[version])
        return next((path for path in lone if last(path).isdigit()), None)

    def _anchors_near(self, index: int) -> Iterator[Anchor]:
        """Yield the lines of the kept nodes around a removed one, the nearest first."""
        old, new = self._comparison.old, self._comparison.new
        todo, seen = deque([index]), {index}
        while todo and len(seen) < _MOST_NEIGHBOURS:
            here = todo.popleft()
            if (partner := old.partner[here]) >= 0 and (node := new.nodes[partner]).role == OP:
                called = new.graph.module_anchors.called
                yield from filter(None, [node.anchor, *map(called.get, reversed(prefixes(node.module or "")))])
                yield from _builder_of_node(new, node)
            fresh = [other for other in (*old.nodes[here].inputs, *old.consumers[here]) if other not in seen]
            seen.update(fresh[:8])
            todo += fresh[:8]


def _is_in_library_module(version: Version, node: Node) -> bool:
    """Return True if the op's line only calls its module, so that its settings are on the line that builds it."""
    return node.anchor is None or node.anchor == version.graph.module_anchors.called.get(node.module or "")


def _module_of(node: Node) -> str:
    return parent(node.name or "") if node.role in STATE_ROLES else node.module or ""


def _kept_modules(version: Version) -> set[str]:
    kept = {_module_of(node) for node, partner in zip(version.nodes, version.partner, strict=True) if partner >= 0}
    return {path for module in kept for path in prefixes(module)}


def _builder(version: Version, path: str) -> Anchor | None:
    """Return the line that builds the module, or else the nearest module around it."""
    built = version.graph.module_anchors.built
    return next(filter(None, map(built.get, [*reversed(prefixes(path)), ""])), None)


def _builder_of_node(version: Version, node: Node) -> list[Anchor]:
    return [anchor] if (anchor := _builder(version, node.module or "")) else []


def _share_function(first: Anchor, second: Anchor) -> bool:
    return first.scope == second.scope
