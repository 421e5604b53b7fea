"""What the page needs to draw a model. Equal modules share one record, and equal pictures one layout."""

import json
from collections import Counter
from typing import Any, NamedTuple

from graphdiff.compare.comparison import ADDED, REMOVED, Version
from graphdiff.graph.costs import Costs
from graphdiff.graph.model import PARAMETER
from graphdiff.graph.operands import state_of
from graphdiff.report.hierarchy import IN, OUT, Hierarchy, Part
from graphdiff.report.inert import printable
from graphdiff.report.layout import Plan
from graphdiff.report.side_by_side import SideBySide, Totals
from graphdiff.report.sketch import SAME
from graphdiff.report.summary import Summary
from graphdiff.wording.costs import quantity
from graphdiff.wording.counts import amount, plural

_LONGEST_LABEL, _LONGEST_NAME = 48, 200
# In points. Graphviz sees no text, so a box's size is reckoned from its number of letters.
_NEIGHBOUR = (240, 26)
_TITLE_LETTER, _SMALL_LETTER, _LINE, _WIDTH_STEP = 8, 6.4, 14, 32
_CONTAINER_LETTERS = 12  # the page puts a container's name before a number


class _Form(NamedTuple):
    number: int  # among the records
    totals: tuple[Totals, Totals]
    changed_ops: int
    size: tuple[int, int]


class Atlas:
    def __init__(self) -> None:
        self.plans: dict[Plan, int] = {}
        self.forms: dict[str, int] = {}  # as JSON

    def model(self, summary: Summary, name: str, most_findings: int) -> dict[str, Any]:
        tree, results = Hierarchy(summary), summary.comparison.results
        places = [
            [[part.place for part in tree.around(edit.changes or edit.effects).line()[1:]] for edit in finding.edits]
            for finding in summary.findings[:most_findings]
        ]
        return {
            "name": name,
            "root": _Former(self, summary).form(tree.root).number,
            "places": places,
            "diverges": results.differs_in if results.diverges_at is None else results.diverges_at,
            "isFirst": results.diverges_at is not None,
            "agreeing": sorted(results.agreeing),
        }


class _Former:
    def __init__(self, atlas: Atlas, summary: Summary) -> None:
        self._atlas, self._summary, self._sides = atlas, summary, SideBySide(summary)

    def form(self, part: Part) -> _Form:
        children = [self.form(child) for child in part.children]
        totals = self._totals(part, children)
        changed = int(part.status != SAME) if part.box else sum(child.changed_ops for child in children)
        old, new = self._sides.kinds(part)
        kind = printable(known.name if (known := new or old) else self._layers(part), _LONGEST_LABEL)
        parameters = _from_to(*(amount(side.parameters) for side in totals))
        flops = _from_to(*(quantity(side.flops, "FLOPs") for side in totals))
        parameters = f"{parameters} parameters" * any(side.parameters for side in totals)
        lines = part.box.lines if part.box else _module_lines(part, kind, parameters, changed)
        record: dict[str, Any] = {
            "title": printable(part.box.title if part.box else part.label, _LONGEST_LABEL),
            "lines": [printable(line, _LONGEST_LABEL) for line in lines if line],
            "kind": kind,
            "costs": " · ".join(filter(None, [parameters, flops * any(side.flops for side in totals)])),
            "status": part.status,
            "changes": changed,
            "findings": part.findings,
            "facts": self._sides.rows(part, totals),
            "sources": self._sides.sources(part),
        }
        if not part.box:
            record |= self._picture(part, children)
        number = self._atlas.forms.setdefault(json.dumps(record, separators=(",", ":")), len(self._atlas.forms))
        return _Form(number, totals, changed, _size(part, record["title"], record["lines"]))

    def _layers(self, part: Part) -> str:
        """A group has no class, so it is known by its commonest layers."""
        comparison = self._summary.comparison
        pairs = (child.box.pairs[0] for child in part.children if child.box and part.span)
        ends = ((comparison.new.graph, b) if b >= 0 else (comparison.old.graph, a) for a, b in pairs)
        ops = Counter(graph.nodes[index].op for graph, index in ends if state_of(graph, index))
        return ", ".join(f"{count} {op}" for op, count in ops.most_common(2))

    def _picture(self, part: Part, children: list[_Form]) -> dict[str, Any]:
        outside = [side for side in (IN, OUT) if any(side in edge for edge in part.edges)]
        places = {side: len(children) + place for place, side in enumerate(outside)}
        edges = [(places.get(a, a), places.get(b, b), status) for (a, b), status in part.edges.items()]
        sizes = (*(child.size for child in children), *[_NEIGHBOUR] * len(outside))
        plan = Plan(sizes, tuple(edge[:2] for edge in edges))
        names = (printable(child.name, _LONGEST_NAME) for child in part.children)
        return {
            "children": [(name, child.number) for name, child in zip(names, children, strict=True)],
            "layout": self._atlas.plans.setdefault(plan, len(self._atlas.plans)),
            "edges": edges,
            "outside": ["from" if side == IN else "to" for side in outside],
        }

    def _totals(self, part: Part, children: list[_Form]) -> tuple[Totals, Totals]:
        if part.box:
            comparison = self._summary.comparison
            old, new = map(
                _op_totals, (comparison.old, comparison.new), part.box.pairs[0], self._summary.analysis.costs
            )
        else:
            old, new = (Totals(*map(sum, zip(*(c.totals[side] for c in children), strict=True))) for side in (0, 1))
        return old, new


def _op_totals(version: Version, index: int, costs: Costs | None) -> Totals:
    """A shared weight counts for its first reader."""
    if index < 0:
        return Totals()
    own = {index, *(s for s in version.nodes[index].inputs if version.consumers[s][0] == index)}
    parameters = sum(version.nodes[s].elements for s in own if version.nodes[s].role == PARAMETER)
    return Totals(parameters, costs.by_node[index].flops if costs and len(costs.by_node) == len(version.nodes) else 0)


def _module_lines(part: Part, kind: str, parameters: str, changed: int) -> list[str]:
    is_edited = changed and part.status not in (ADDED, REMOVED)
    return [kind, parameters or plural(len(part.units), "op"), f"{changed:,} changed inside" if is_edited else ""]


def _size(part: Part, title: str, lines: list[str]) -> tuple[int, int]:
    name = part.name or title
    letters = max(len(title), min(len(name) + _CONTAINER_LETTERS * name[:1].isdigit(), _LONGEST_LABEL)) + 4
    width = max([_TITLE_LETTER * letters, *(_SMALL_LETTER * len(line) for line in lines)])
    return int(width // _WIDTH_STEP + 2) * _WIDTH_STEP, _LINE * (2 + len(lines) + bool(part.box and part.name))


def _from_to(old: str, new: str) -> str:
    return new if old == new else f"{old} → {new}"
