"""What is known of an op or a module, old beside new."""

from functools import cache
from typing import NamedTuple

from graphdiff.compare.comparison import ADDED, REMOVED, Version
from graphdiff.graph.anchors import Anchor
from graphdiff.graph.glossary import ModuleKind
from graphdiff.graph.lines import Lines
from graphdiff.graph.model import Node, show_shape
from graphdiff.graph.names import last
from graphdiff.graph.operands import data_of, state_of
from graphdiff.project import CodeOnDisk
from graphdiff.report.hierarchy import Part
from graphdiff.report.inert import printable
from graphdiff.report.sketch import SAME, Box
from graphdiff.report.summary import Summary

_MOST_OPERANDS = _MOST_LINES = 8
_LONGEST_NAME, _LONGEST_VALUE = 80, 400
_SHOWN_DETAILS = ("dtype", "returns", "preview")
_NOTHING = "–"

_Facts = dict[str, str]
Row = tuple[str, ...]  # a name, then one value, or the old and the new one where they differ


class Totals(NamedTuple):
    parameters: int = 0
    flops: int = 0


class SideBySide:
    def __init__(self, summary: Summary) -> None:
        self._sides = summary.comparison.old, summary.comparison.new
        codes = summary.analysis.old_code, summary.analysis.code or CodeOnDisk(self._sides[1].graph.source)
        self._lines = [Lines(code) if code else None for code in codes]
        self._changes = summary.comparison.changes
        self._source = cache(self._find_source)

    def kinds(self, part: Part) -> list[ModuleKind | None]:
        is_module = bool(part.name or not part.owner)
        return [side.graph.glossary.modules.get(part.path) if is_module else None for side in self._sides]

    def rows(self, part: Part, totals: tuple[Totals, Totals]) -> list[Row]:
        """Differences come first."""
        old, new = (
            {} if part.status == absent else self._facts(part, side, totals[side])
            for side, absent in enumerate((ADDED, REMOVED))
        )
        rows = []
        for name in {**new, **old}:
            values = [facts.get(name) or _NOTHING for facts in (old, new) if facts]
            rows += [(name, *dict.fromkeys(values))] if set(values) != {_NOTHING} else []
        rows.sort(key=len, reverse=True)
        return [
            (printable(name, _LONGEST_NAME), *(printable(value, _LONGEST_VALUE) for value in values))
            for name, *values in (*rows, *self._dump_lines(part))
        ]

    def sources(self, part: Part) -> list[Row]:
        """What each line is for, where it is, and its text. An old line is given if it read otherwise."""
        found: list[Row] = []
        for purpose, anchors in self._anchors(part).items():
            old = self._source(0, anchors[0]) if part.status not in (SAME, ADDED) else None
            new = self._source(1, anchors[1]) if part.status != REMOVED else None
            is_edited = old and not (new and new[1] == old[1])
            found += [(f"was {purpose}", *old)] if old and is_edited else []
            found += [(purpose, *new)] if new else []
        return found

    def _anchors(self, part: Part) -> dict[str, list[Anchor | None]]:
        anchors = {}
        if part.name:
            anchors["built at"] = [side.graph.module_anchors.built.get(part.path) for side in self._sides]
        if part.box:
            ends = zip(self._sides, part.box.pairs[0], strict=True)
            anchors["called at"] = [side.nodes[index].anchor if index >= 0 else None for side, index in ends]
        return anchors

    def _find_source(self, side: int, anchor: Anchor | None) -> tuple[str, str] | None:
        if anchor and (lines := self._lines[side]) and (line := lines.of(anchor)):
            return printable(str(line), _LONGEST_VALUE), printable(lines.text(line), _LONGEST_VALUE)
        return None

    def _facts(self, part: Part, side: int, totals: Totals) -> _Facts:
        kind = self.kinds(part)[side]
        if not self._sides[side].graph.glossary.kinds:  # what a file does not tell is no difference
            kind = self.kinds(part)[1 - side]
        facts = {"class": kind.name if kind else ""}
        if part.box:
            index, is_changed = part.box.pairs[0][side], part.status != SAME
            facts |= _node_facts(self._sides[side], index, is_changed)
            facts |= self._settings(part.box, side)
            facts["reads"] = self._operands(side, index) if is_changed else ""
        counts = {"parameters": totals.parameters, "FLOPs": totals.flops}
        facts |= {name: f"{count:,}" for name, count in counts.items() if count}
        return facts if part.box or not kind else {**facts, **kind.settings, **facts}

    def _settings(self, box: Box, side: int) -> _Facts:
        """A node leaves out a setting that has its default, but the change knows the value."""
        changes = (self._changes[number] for number in box.changes)
        own = (change for change in changes if (change.old, change.new) == box.pairs[0] and not change.is_detail)
        return {setting.key: (setting.old, setting.new)[side] for change in own for setting in change.settings}

    def _operands(self, side: int, index: int) -> str:
        """An op that both versions have goes by its new key, so that only a rewiring shows as a difference."""
        version, new = self._sides[side], self._sides[1]
        return ", ".join(
            (version.nodes[s] if version is new or version.is_alone(s) else new.nodes[version.partner[s]]).key
            for s in data_of(version.graph, index)[:_MOST_OPERANDS]
        )

    def _dump_lines(self, part: Part) -> list[Row]:
        """Only of what changed, so that unchanged blocks can share one record."""
        if not part.box or part.status == SAME:
            return []
        return [
            (f"line in the {word} dump", ", ".join(map(str, version.nodes[index].lines[:_MOST_LINES])))
            for word, version, index in zip(("old", "new"), self._sides, part.box.pairs[0], strict=True)
            if index >= 0 and version.nodes[index].lines
        ]


def _node_facts(version: Version, index: int, is_changed: bool) -> _Facts:
    node = version.nodes[index]
    facts = {"op": node.op or node.role, "shape": _shape(node), **(node.attrs or {})}
    facts |= {key: text for key in _SHOWN_DETAILS if (text := getattr(node.details, key))}
    for place, tensor in enumerate(state_of(version.graph, index)[:_MOST_OPERANDS], 1):
        flags = [
            key if value == "True" else value if key == "dtype" else f"{key} {value}"
            for key, value in (tensor.attrs or {}).items()
        ]
        name = (tensor.name if is_changed else last(tensor.name or "")) or ""
        facts[f"{tensor.role} {place}"] = " ".join(filter(None, [name, _shape(tensor), *flags]))
    if is_changed:  # these differ from block to block, so unchanged blocks could not share a record
        facts["name"] = node.name or ""
    return facts


def _shape(node: Node) -> str:
    return "" if node.shape is None else show_shape(node.shape)
