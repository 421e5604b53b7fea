"""The page's table of an op's or a module's properties, old beside new. A `side` is 0 for old and 1 for new."""

from functools import cache

from graphdiff.compare.comparison import ADDED, REMOVED, Version
from graphdiff.compare.structure.totals import OpTotals
from graphdiff.graph.anchors import Anchor
from graphdiff.graph.glossary import ModuleKind
from graphdiff.graph.lines import Lines
from graphdiff.graph.names import last
from graphdiff.graph.operands import data_of, state_of
from graphdiff.project import CodeOnDisk
from graphdiff.report.hierarchy import Part
from graphdiff.report.inert import printable
from graphdiff.report.merged_graph import SAME, MergedGraph
from graphdiff.report.summary import shape_text
from graphdiff.wording.weights import percent_text

_MOST_OPERANDS = _MOST_LINES = 8
_LONGEST_NAME, _LONGEST_VALUE = 80, 400
_SHOWN_DETAILS = ("dtype", "returns", "preview")
_NOTHING = "–"

_Properties = dict[str, str]
_Row = tuple[str, ...]  # a name, then one value, or the old and the new one where they differ


class SideBySide:
    def __init__(self, graph: MergedGraph) -> None:
        self._graph, self._sides = graph, (graph.old, graph.new)
        codes = graph.summary.analysis.old_code, graph.summary.analysis.code or CodeOnDisk(graph.new.graph.source)
        self._lines = [Lines(code) if code else None for code in codes]
        self._source = cache(self._position_and_text)

    def module_classes(self, part: Part) -> list[ModuleKind | None]:
        is_module = bool(part.name or not part.owner)
        sides = zip(self._sides, self.paths(part), strict=True)
        return [side.graph.glossary.modules.get(path) if is_module else None for side, path in sides]

    def paths(self, part: Part) -> tuple[str, str]:
        """Return the old and the new name of the part's module."""
        is_paired = part.name and part.status not in (ADDED, REMOVED)
        return self._graph.former_names.get(part.path, part.path) if is_paired else part.path, part.path

    def rows(self, part: Part, totals: tuple[OpTotals, OpTotals]) -> list[_Row]:
        """Return the table's rows, with the differences first."""
        has_side = [any(self._graph.units[unit][side] >= 0 for unit in part.units) for side in (0, 1)]
        old, new = (self._properties(part, side, totals[side]) if has_side[side] else {} for side in (0, 1))
        was, now = self.paths(part)
        rows = [("module", was, now)] if was != now else list[_Row]()
        for name in {**new, **old}:
            values = [properties.get(name) or _NOTHING for properties in (old, new) if properties]
            rows += [(name, *dict.fromkeys(values))] if set(values) != {_NOTHING} else []
        rows.sort(key=len, reverse=True)
        return [
            (printable(name, _LONGEST_NAME), *(printable(value, _LONGEST_VALUE) for value in values))
            for name, *values in (*rows, *self._weight_rows(part), *self._file_line_rows(part))
        ]

    def source_rows(self, part: Part) -> list[_Row]:
        """Return each source line's purpose, position and text. An old line is included if its text differs."""
        found: list[_Row] = []
        for purpose, anchors in self._anchors_by_purpose(part).items():
            old = self._source(0, anchors[0]) if part.status not in (SAME, ADDED) else None
            new = self._source(1, anchors[1]) if part.status != REMOVED else None
            is_edited = old and not (new and new[1] == old[1])
            found += [(f"was {purpose}", *old)] if old and is_edited else []
            found += [(purpose, *new)] if new else []
        return found

    def _anchors_by_purpose(self, part: Part) -> dict[str, list[Anchor | None]]:
        anchors = {}
        if part.name:
            sides = zip(self._sides, self.paths(part), strict=True)
            anchors["built at"] = [side.graph.module_anchors.built.get(path) for side, path in sides]
        if part.box:
            ends = zip(self._sides, self._graph.units[part.units[0]], strict=True)
            anchors["called at"] = [side.nodes[index].anchor if index >= 0 else None for side, index in ends]
        return anchors

    def _position_and_text(self, side: int, anchor: Anchor | None) -> tuple[str, str] | None:
        if anchor and (lines := self._lines[side]) and (line := lines.of(anchor)):
            return printable(str(line), _LONGEST_VALUE), printable(lines.text(line), _LONGEST_VALUE)
        return None

    def _properties(self, part: Part, side: int, totals: OpTotals) -> _Properties:
        kind = self.module_classes(part)[side]
        if not self._sides[side].graph.glossary.kinds:  # a file that names no classes must not look like a difference
            kind = self.module_classes(part)[1 - side]
        properties = {"class": kind.name if kind else ""}
        if part.box:
            index, is_changed = self._graph.units[part.units[0]][side], part.status != SAME
            properties |= _node_properties(self._sides[side], index, is_changed)
            properties |= self._changed_settings(part.units[0], side)
            properties["reads"] = self._operand_keys(side, index) if is_changed else ""
        counts = {"parameters": totals.parameters, "FLOPs": totals.flops}
        properties |= {name: f"{count:,}" for name, count in counts.items() if count}
        return properties if part.box or not kind else {**properties, **kind.settings, **properties}

    def _changed_settings(self, unit: int, side: int) -> _Properties:
        """Return one side's values of the settings that changed, including defaults, which a node leaves out."""
        changes = (self._graph.summary.comparison.changes[number] for number in self._graph.changes_of.get(unit, ()))
        own = (c for c in changes if (c.old, c.new) == self._graph.units[unit] and not c.is_detail)
        return {setting.key: (setting.old, setting.new)[side] for change in own for setting in change.settings}

    def _operand_keys(self, side: int, index: int) -> str:
        """List the op's operands by their new keys, if they have any, so that only a rewiring is a difference."""
        version, new = self._sides[side], self._sides[1]
        return ", ".join(
            (version.nodes[s] if version is new or version.is_alone(s) else new.nodes[version.partner[s]]).key
            for s in data_of(version.graph, index)[:_MOST_OPERANDS]
        )

    def _weight_rows(self, part: Part) -> list[_Row]:
        changes = self._graph.weight_changes.get(part.units[0], []) if part.box else []
        return [(f"{last(own.name)} moved by", percent_text(own.distance)) for own in changes[:_MOST_OPERANDS]]

    def _file_line_rows(self, part: Part) -> list[_Row]:
        """Return a changed op's lines in each file. Other ops get none, so that equal blocks can share a record."""
        if not part.box or part.status == SAME:
            return []
        return [
            (f"line in the {word} file", ", ".join(map(str, version.nodes[index].lines[:_MOST_LINES])))
            for word, version, index in zip(("old", "new"), self._sides, self._graph.units[part.units[0]], strict=True)
            if index >= 0 and version.nodes[index].lines
        ]


def _node_properties(version: Version, index: int, is_changed: bool) -> _Properties:
    node = version.nodes[index]
    properties = {"op": node.op or node.role, "shape": shape_text(node), **(node.attrs or {})}
    properties |= {key: text for key in _SHOWN_DETAILS if (text := getattr(node.details, key))}
    for place, tensor in enumerate(state_of(version.graph, index)[:_MOST_OPERANDS], 1):
        flags = [
            key if value == "True" else value if key == "dtype" else f"{key} {value}"
            for key, value in (tensor.attrs or {}).items()
        ]
        name = (tensor.name if is_changed else last(tensor.name or "")) or ""
        properties[f"{tensor.role} {place}"] = " ".join(filter(None, [name, shape_text(tensor), *flags]))
    if is_changed:  # these differ from block to block, so unchanged blocks could not share a record
        properties["name"] = node.name or ""
    return properties
