"""Small pictures of a change that cannot be explored: the changed modules, or an overview of the whole model."""

from itertools import groupby
from typing import NamedTuple

from graphdiff.compare.comparison import ADDED, REMOVED
from graphdiff.edits.steps import steps_of
from graphdiff.graph.model import OP
from graphdiff.report.hierarchy import IN, OUT, Hierarchy, Part
from graphdiff.report.merged_graph import CHANGED, SAME, Box, MergedGraph, edge_statuses
from graphdiff.wording.counts import listing, plural
from graphdiff.wording.ops import steps_text

COLLAPSED = "stretch"  # the status of a box that stands for ops which are not drawn; DOT and Mermaid print it
COLOURS = {  # fill, outline
    ADDED: ("#dafbe1", "#1a7f37"),
    REMOVED: ("#ffebe9", "#cf222e"),
    CHANGED: ("#fff8c5", "#9a6700"),
    SAME: ("#ffffff", "#8c959f"),
    COLLAPSED: ("#f6f8fa", "#8c959f"),
}
_MOST_CHILDREN = 24  # a larger module shows only its changed children and those next to them
_MOST_OPS_OF_AN_EDIT = 8  # more added or removed ops share one box
_MOST_NEIGHBOURS = 3


class Diagram(NamedTuple):
    boxes: dict[str, Box]  # by id
    edges: dict[tuple[str, str], str]  # with their statuses
    frames: dict[str, str]  # by a box's id, the title of the module that is drawn around it
    is_cut: bool = False  # some changes are not drawn


def module_diagrams(tree: Hierarchy) -> list[Diagram]:
    """Return a diagram of the module in which each finding first occurs."""
    parts = (tree.part_of(finding.edits[0]) for finding in tree.graph.summary.findings)
    modules = (part.owner if part.owner and (part.box or part.status in (ADDED, REMOVED)) else part for part in parts)
    return [_module_diagram(module, f"m{number}") for number, module in enumerate(dict.fromkeys(modules))]


def join_diagrams(diagrams: list[Diagram], most_boxes: int, most_edges: int) -> Diagram:
    """Return as many of the diagrams as fit the bounds, as one."""
    joined = Diagram({}, {}, {})
    for boxes, edges, frames, _ in diagrams:
        if len(joined.boxes) + len(boxes) > most_boxes or len(joined.edges) + len(edges) > most_edges:
            joined = joined._replace(is_cut=True)
        else:
            joined = Diagram(joined.boxes | boxes, joined.edges | edges, joined.frames | frames, joined.is_cut)
    return joined


def _module_diagram(module: Part, prefix: str) -> Diagram:
    shown = {child.place for child in module.children if len(module.children) <= _MOST_CHILDREN or child.status != SAME}
    shown |= {end for edge in module.edges if shown.intersection(edge) for end in edge}
    drawn: list[tuple[Box, list[int]]] = []  # each box, with the places of the children that it stands for
    for side, word in ((IN, "from"), (OUT, "to")):
        if others := dict.fromkeys(map(_full_name, module.neighbours(side))):
            drawn.append((Box(COLLAPSED, f"{word} {listing(others, 2)}"), [side]))
    drawn += [(_child_box(child), [child.place]) for child in module.children if child.place in shown]
    last_shown = max(shown)
    for is_before in (True, False):
        if hidden := [c for c in module.children if c.place not in shown and (c.place < last_shown) == is_before]:
            names = [_short_name(part) for part in hidden if part.name or part.span]
            title = plural(sum(len(part.units) for part in hidden), "unchanged op")
            drawn.append((Box(COLLAPSED, title, [listing(names, 3)] if names else []), [c.place for c in hidden]))
    boxes = {f"{prefix}n{number}": box for number, (box, _) in enumerate(drawn)}
    id_of = {place: name for name, (_, places) in zip(boxes, drawn, strict=True) for place in places}
    edges = {(id_of[a], id_of[b]): status for (a, b), status in module.edges.items() if id_of[a] != id_of[b]}
    return Diagram(boxes, edges, dict.fromkeys(boxes, _full_name(module)))


def _full_name(part: Part) -> str:
    return part.path if part.name else part.box.bare_title if part.box else f"{part.path} {part.title}".strip()


def _short_name(part: Part) -> str:
    return part.path if part.name.isdigit() else part.name or part.title


def _child_box(part: Part) -> Box:
    visit = [part.visit] if part.visit else []
    if not part.box:
        return Box(part.status, _short_name(part), visit)
    names = [_short_name(part), *visit] if part.name else []
    return Box(part.status, part.box.bare_title, [*names, *part.box.lines])


def overview(graph: MergedGraph, most_boxes: int, most_edges: int) -> Diagram:
    """Return the most detailed diagram of the whole model that fits the bounds. Unchanged runs of ops collapse."""
    count = min(len(graph.summary.findings), most_boxes)
    attempts = [(count, 3, True), (count, 1, True), (count, 1, False)]
    while count:
        count = count * 2 // 3
        attempts.append((count, 1, False))
    for attempt in attempts:
        diagram = _draw_overview(graph, *attempt)
        if len(diagram.boxes) <= most_boxes and len(diagram.edges) <= most_edges:
            break
    return diagram


def _draw_overview(graph: MergedGraph, most_findings: int, most_places: int, with_neighbours: bool) -> Diagram:
    """Return an overview that shows the first findings, each in its first places."""
    shown, groups = _units_to_show(graph, most_findings, most_places)
    is_cut = not shown.issuperset(graph.changes_of)
    if with_neighbours:
        shown |= _neighbours(graph, shown)
    members: dict[int, list[int]] = {}  # the units of each box, by a unit that stands for it
    for is_shown, run in groupby(range(len(graph.units)), shown.__contains__):
        units = list(run)
        for unit in units:
            members.setdefault(-1 - groups[unit] if unit in groups else unit if is_shown else units[0], []).append(unit)
    boxes = {f"n{number}": _overview_box(graph, units, key < 0) for number, (key, units) in enumerate(members.items())}
    id_of = {unit: name for name, units in zip(boxes, members.values(), strict=True) for unit in units}
    old, new = ([(id_of[a], id_of[b]) for a, b in edges] for edges in (graph.old_edges, graph.new_edges))
    edges = {(a, b): status for (a, b), status in edge_statuses(old, new).items() if a != b}
    return Diagram(boxes, edges, {}, is_cut)


def _units_to_show(graph: MergedGraph, most_findings: int, most_places: int) -> tuple[set[int], dict[int, int]]:
    """Return the units to draw, and for those that were added or removed as a large group, the group's first unit."""
    shown, groups = set[int](), dict[int, int]()
    for finding in graph.summary.findings[:most_findings]:
        for edit in finding.edits[:most_places]:
            units = sorted({graph.unit_of_change[number] for number in edit.all_changes})
            for status in (ADDED, REMOVED):
                one_sided = [unit for unit in units if graph.status(unit) == status]
                shown.update(one_sided)
                if len(one_sided) > _MOST_OPS_OF_AN_EDIT:
                    groups.update(dict.fromkeys(one_sided, one_sided[0]))
            shown.update([unit for unit in units if graph.status(unit) == CHANGED][: most_places + 2])
    return shown, groups


def _neighbours(graph: MergedGraph, centre: set[int]) -> set[int]:
    """Return the units that feed or read those in the centre, except where one unit has many."""
    found: dict[tuple[int, bool], set[int]] = {}
    for source, target in graph.old_edges + graph.new_edges:
        if (source in centre) != (target in centre):
            inside, outside = (source, target) if source in centre else (target, source)
            found.setdefault((inside, inside == source), set()).add(outside)
    return {unit for units in found.values() if len(units) <= _MOST_NEIGHBOURS for unit in units}


def _overview_box(graph: MergedGraph, units: list[int], is_group: bool) -> Box:
    if is_group:
        version, _ = graph.newest(graph.units[units[0]])
        ops = [index for index in (max(graph.units[unit]) for unit in units) if version.nodes[index].role == OP]
        lines = [graph.summary.findings[graph.findings_of(units)[0]].where]
        lines += [steps_text(steps_of(version.graph, ops))] if ops else []
        return Box(graph.status(units[0]), plural(len(units), "op"), lines)
    if len(units) == 1:
        return graph.box(units[0], with_place=True)
    if changed := sum(unit in graph.changes_of for unit in units):
        return Box(COLLAPSED, plural(len(units), "op"), [f"~ {changed:,} more changed"])
    return Box(COLLAPSED, f"{len(units):,} unchanged ops")
