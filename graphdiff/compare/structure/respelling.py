"""Compare two graphs by their data paths, where an exporter or an optimiser has written one of them anew."""

import math
from dataclasses import replace

from msgspec import structs

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import MODIFIED, Change, Comparison, Setting, Version
from graphdiff.compare.structure.changes import with_changes
from graphdiff.compare.structure.data_path import ATTENTION, DataPath, data_path
from graphdiff.compare.structure.exported import fuses_masks
from graphdiff.graph import ops, tolerances
from graphdiff.graph.details import VALUES
from graphdiff.graph.distance import gap
from graphdiff.graph.model import INPUT, OUTPUT, Graph, Node
from graphdiff.match import match

_OF_LAYOUT = ("dim", "at", "keepdim", "dims")
_SHOWN_BY_SHAPES = ("scale_factor", "size", "dtype")


def by_data_paths(comparison: Comparison) -> Comparison:
    """Return the comparison paired as on the data paths, with the changes on those first. All others are spelling."""
    old, new = comparison.old, comparison.new
    joins = any(fuses_masks(s.graph) or any(n.op == ops.ATTENTION_LAYER for n in s.nodes) for s in (old, new))
    keeps_inputs = len(old.graph.having(INPUT)) == len(new.graph.having(INPUT))  # an exporter may drop idle ones
    before, after = (data_path(side.graph, joins, keeps_inputs) for side in (old, new))
    matching = match(_for_matching(before.graph, after.graph), _for_matching(after.graph, before.graph))
    sides = (
        Version(before.graph, matching.forward, old.trainable),
        Version(after.graph, matching.backward, new.trainable),
    )
    pairs = [(a, b) for a, b in enumerate(matching.forward) if b >= 0]
    for a, b in pairs:
        _keep_what_both_show(before.graph.nodes[a], after.graph.nodes[b], comparison.shows.conversions)
    for model, export in (sides, sides[::-1]):
        if not model.graph.shows.conversions:
            _drop_skipped_masks(model, export)
    paths = with_changes(Comparison(*sides))
    tables = [
        Change(MODIFIED, a, b, (Setting(VALUES, "as in the one", "others"),), is_detail=True)
        for a, b in pairs
        if _have_other_values(before, a, after, b)
    ]
    paths = replace(paths, changes=[*paths.changes, *tables])
    whole = with_changes(_paired_like(comparison, before, after, pairs).without_note(Caveat.OTHER_PROGRAMS))
    told = [
        change._replace(old=_origin(before, change.old), new=_origin(after, change.new)) for change in paths.changes
    ]
    places = {change[:3] for change in told}
    spelling = [change for change in whole.changes if change[:3] not in places]
    whole = replace(whole, changes=told + spelling, data_paths=paths)
    return whole.with_notes([Note(Caveat.ONLY_DATA_PATH)]) if spelling else whole


def _origin(path: DataPath, index: int) -> int:
    """Return the index in the whole graph of a node on the data path, or -1 for -1."""
    return path.origins[index] if index >= 0 else -1


def _for_matching(graph: Graph, other: Graph) -> Graph:
    """Return the graph without its settings, and without the names of inputs and outputs that the other lacks."""
    names = {node.name for node in other.nodes}
    nodes = [
        structs.replace(
            node, name=None if node.role in (INPUT, OUTPUT) and node.name not in names else node.name, attrs=None
        )
        for node in graph.nodes
    ]
    return replace(graph, nodes=nodes)


def _drop_skipped_masks(model: Version, export: Version) -> None:
    """Let the export not read a mask that the model skipped, as code does with one that hides nothing."""
    idle = (index for index in model.graph.having(INPUT) if not model.consumers[index])
    masks = {model.partner[index] for index in idle}
    for node in export.nodes:
        if node.op == ATTENTION:
            node.inputs = node.inputs[:3] + [source for source in node.inputs[3:] if source not in masks]


def _keep_what_both_show(x: Node, y: Node, keeps_interface: bool) -> None:
    """Make two paired steps agree in all that is only spelled otherwise."""
    has_same_layout = x.shape == y.shape
    if x.role not in (INPUT, OUTPUT):
        x.name = y.name
        if x.elements == y.elements:
            x.shape = y.shape
    elif not keeps_interface:
        x.name = y.name
    if x.op != y.op:
        return
    before, after = x.attrs or {}, y.attrs or {}
    keys = [key for key in before if key in after and (has_same_layout or key not in _OF_LAYOUT)]
    keys = [key for key in keys if key not in _SHOWN_BY_SHAPES and not _are_equal(key, before[key], after[key])]
    x.attrs = {key: before[key] for key in keys}
    y.attrs = {key: after[key] for key in keys}


def _are_equal(key: str, before: str, after: str) -> bool:
    """Return True if two settings hold the same numbers. One number may stand for all axes."""
    try:
        x, y = _numbers_in(before), _numbers_in(after)
    except ValueError:
        is_implied = "()" in (before, after) or key == "padding"  # such as "same"
        return before == after or is_implied or (key == "mode" and (before.endswith(after) or after.endswith(before)))
    if len(x) == 1:
        x *= len(y)
    elif len(y) == 1:
        y *= len(x)
    tolerance = tolerances.ATTENTION_SCALE if key == "scale" else tolerances.SETTING
    return len(x) == len(y) and all(math.isclose(a, b, rel_tol=tolerance) for a, b in zip(x, y, strict=True))


def _numbers_in(text: str) -> list[float]:
    return [float(part) for part in text.strip("()[], ").split(",")]


def _have_other_values(before: DataPath, a: int, after: DataPath, b: int) -> bool:
    """Return True if two paired steps hold constant tables of one size with other values."""
    was, now = before.tables.get(a), after.tables.get(b)
    return bool(was and now and was.count == now.count and gap(was, now) > tolerances.LONG_TABLE)


def _paired_like(comparison: Comparison, before: DataPath, after: DataPath, pairs: list[tuple[int, int]]) -> Comparison:
    """Return the whole graphs with the data paths' pairs. Nodes off those paths keep theirs among each other."""
    forward, backward = list(comparison.old.partner), list(comparison.new.partner)
    for path, own, other in ((before, forward, backward), (after, backward, forward)):
        for index in path.origins:
            partner = own[index]
            if partner >= 0:
                own[index] = other[partner] = -1
    for a, b in pairs:
        x, y = before.origins[a], after.origins[b]
        forward[x], backward[y] = y, x
    return comparison.with_partners(forward, backward)
