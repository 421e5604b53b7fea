"""The data from which the page draws models. Equal modules share one record, and equal pictures one layout."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from graphdiff.compare.comparison import ADDED, REMOVED, RENAMED, Comparison
from graphdiff.compare.structure.totals import OpTotals, op_totals
from graphdiff.graph.model import OP
from graphdiff.graph.names import last
from graphdiff.graph.operands import state_of
from graphdiff.report.distances import plot_data
from graphdiff.report.hierarchy import IN, OUT, Hierarchy, Part
from graphdiff.report.inert import printable
from graphdiff.report.layout import LayoutRequest
from graphdiff.report.merged_graph import SAME, MergedGraph
from graphdiff.report.side_by_side import SideBySide
from graphdiff.report.summary import Summary
from graphdiff.wording.costs import quantity
from graphdiff.wording.counts import amount, plural
from graphdiff.wording.scenarios import WHERE
from graphdiff.wording.weights import percent_text, pooled_distance

_LONGEST_LABEL, _LONGEST_NAME = 48, 200
# In points. Graphviz sees no text, so a box's size is reckoned from its number of letters.
_NEIGHBOUR_SIZE = (240, 26)
_TITLE_LETTER, _SMALL_LETTER, _LINE, _WIDTH_STEP = 8, 6.4, 14, 32
_CONTAINER_LETTERS = 12  # the page puts a container's name before a number


class _Drawn(NamedTuple):
    """What a module needs to know of a child that is already in the atlas."""

    record: int  # its number in `Atlas.records`
    totals: tuple[OpTotals, OpTotals]
    changed_ops: int
    weights_moved: float  # the distance of the op whose weights moved furthest
    size: tuple[int, int]


class Atlas:
    def __init__(self) -> None:
        self.layout_requests: dict[LayoutRequest, int] = {}
        self.records: dict[str, int] = {}  # the JSON of each distinct op or module, and its number

    def add_model(self, summary: Summary, name: str, most_findings: int, tensors: Iterable[str]) -> dict[str, Any]:
        """Add a model's records, and return its entry for the page's script. The page links to the `tensors`."""
        tree = Hierarchy(MergedGraph(summary))
        findings = summary.findings[:most_findings]
        parts = [[part for edit in finding.edits for part in tree.places_of(edit)] for finding in findings]
        readers = {own.name: unit for unit, changes in reversed(tree.graph.weight_changes.items()) for own in changes}
        return {
            "name": name,
            "root": self._add_part(tree.root, tree.graph, SideBySide(tree.graph)).record,
            "places": [list(map(_address, dict.fromkeys(own))) for own in parts],
            "weights": [_address(tree.leaves[readers[name]]) if name in readers else [] for name in tensors],
            "plot": plot_data(summary.comparison),
            **_results_data(summary.comparison),
        }

    def _add_part(self, part: Part, graph: MergedGraph, sides: SideBySide) -> _Drawn:
        """Add the records of a part and of all that it holds."""
        children = [self._add_part(child, graph, sides) for child in part.children]
        if part.box:
            old, new = map(op_totals, (graph.old, graph.new), graph.units[part.units[0]], graph.summary.analysis.costs)
        else:
            old, new = (OpTotals(*map(sum, zip(*(c.totals[side] for c in children), strict=True))) for side in (0, 1))
        changed = int(part.status != SAME) if part.box else sum(child.changed_ops for child in children)
        classes = [found.name for found in sides.module_classes(part) if found]
        kind = printable(classes[-1] if classes else _commonest_layers(part, graph), _LONGEST_LABEL)
        parameters = f"{_change_text(amount(old.parameters), amount(new.parameters))} parameters"
        parameters = parameters if old.parameters or new.parameters else ""
        flops = (
            _change_text(quantity(old.flops, "FLOPs"), quantity(new.flops, "FLOPs")) if old.flops or new.flops else ""
        )
        edited = f"{changed:,} changed inside" if changed and part.status not in (ADDED, REMOVED) else ""
        moved = _op_move(part, graph) if part.box else max((c.weights_moved for c in children), default=0.0)
        was, now = map(last, sides.paths(part))
        lines = part.box.lines if part.box else [kind, parameters or _op_count_text(part, graph), edited]
        if was != now:
            lines = [*(line for line in lines if line != RENAMED), f"renamed from {was}"]
        weights = _moved_text(moved, is_op=bool(part.box))
        lines = [part.visit, *lines, weights]
        record: dict[str, Any] = {
            "title": printable(part.box.title if part.box else part.group_label, _LONGEST_LABEL),
            "lines": [printable(line, _LONGEST_LABEL) for line in lines if line],
            "kind": kind,
            "costs": " · ".join(filter(None, [parameters, flops])),
            "status": part.status,
            "changes": changed,
            **({"weights": weights} if weights else {}),
            **({"visit": part.visit} if part.visit else {}),
            "findings": graph.findings_of(part.units),
            "facts": sides.rows(part, (old, new)),
            "sources": sides.source_rows(part),
            **({} if part.box else self._add_picture(part, children)),
        }
        number = self.records.setdefault(json.dumps(record, separators=(",", ":")), len(self.records))
        return _Drawn(number, (old, new), changed, moved, _box_size(part, record["title"], record["lines"]))

    def _add_picture(self, module: Part, children: list[_Drawn]) -> dict[str, Any]:
        """Request a layout for the inside of a module, and return the fields of its record that draw it."""
        outside = [side for side in (IN, OUT) if any(side in edge for edge in module.edges)]
        places = {side: len(children) + place for place, side in enumerate(outside)}
        edges = [(places.get(a, a), places.get(b, b), status) for (a, b), status in module.edges.items()]
        sizes = (*(child.size for child in children), *(_NEIGHBOUR_SIZE for _ in outside))
        request = LayoutRequest(sizes, tuple(edge[:2] for edge in edges))
        names = (printable(child.name, _LONGEST_NAME) for child in module.children)
        return {
            "children": [(name, child.record) for name, child in zip(names, children, strict=True)],
            "layout": self.layout_requests.setdefault(request, len(self.layout_requests)),
            "edges": edges,
            "outside": ["from" if side == IN else "to" for side in outside],
        }


def _address(part: Part) -> list[int]:
    return [step.place for step in part.path_from_root()[1:]]


def _op_move(op: Part, graph: MergedGraph) -> float:
    changes = graph.weight_changes.get(op.units[0])
    return pooled_distance(changes) if changes else 0.0


def _results_data(comparison: Comparison) -> dict[str, Any]:
    """Return where results part and which modules agree. A scenario's place stands in where the plain run has none."""
    results, drift = comparison.results, comparison.drift
    diverges, how = results.differs_in if results.diverges_at is None else results.diverges_at, ""
    for name, scenario in comparison.regressions.items():
        if diverges is None and scenario.diverges_at is not None:
            diverges, how = scenario.diverges_at, WHERE[name]
    has_other_weights = bool(comparison.weights and comparison.weights.changed) or bool(drift and not drift.is_same)
    has_exceptions = bool(comparison.regressions)
    return {
        "diverges": diverges,
        # A module that cannot be compared may differ earlier, so "first" is said only where all can be.
        "differ": f"first differs {how}"
        if how
        else "results differ"
        if results.diverges_at is None
        else "results first differ",
        "agree": "same on equal weights"
        if has_other_weights
        else "same in one pass"
        if has_exceptions
        else "same results",
        "agreeing": [] if drift and not drift.is_same and not drift.obstacle else sorted(results.agreeing),
    }


def _moved_text(distance: float, is_op: bool) -> str:
    if not math.isfinite(distance):
        return "other weights"
    return f"weights moved {'by' if is_op else 'up to'} {percent_text(distance)}" if distance else ""


def _op_count_text(part: Part, graph: MergedGraph) -> str:
    count = sum(graph.role(unit) == OP for unit in part.units)
    return plural(count, "op") if count else ""


def _commonest_layers(part: Part, graph: MergedGraph) -> str:
    """Return a text such as `2 conv, 2 batch_norm` for a group, which has no class to name it by."""
    ends = (graph.newest(graph.units[child.units[0]]) for child in part.children if child.box and part.span)
    ops = Counter(version.nodes[index].op for version, index in ends if state_of(version.graph, index))
    return ", ".join(f"{count} {op}" for op, count in ops.most_common(2))


def _box_size(part: Part, title: str, lines: list[str]) -> tuple[int, int]:
    name = part.name or title
    name_letters = len(name) + (_CONTAINER_LETTERS if name[:1].isdigit() else 0)
    letters = max(len(title), min(name_letters, _LONGEST_LABEL)) + 4
    width = max([_TITLE_LETTER * letters, *(_SMALL_LETTER * len(line) for line in lines)])
    return int(width // _WIDTH_STEP + 2) * _WIDTH_STEP, _LINE * (2 + len(lines) + bool(part.box and part.name))


def _change_text(old: str, new: str) -> str:
    return new if old == new else f"{old} → {new}"
