"""Pairs of nodes to changes. Every node and every edge is checked: an empty list is a proof."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import (
    ADDED,
    MODIFIED,
    REMOVED,
    RENAMED,
    REPLACED,
    RESHAPED,
    REWIRED,
    Change,
    Comparison,
    Setting,
)
from graphdiff.compare.structure.details import changed_details
from graphdiff.compare.structure.exported import settings_that_act
from graphdiff.compare.structure.wiring import Wiring
from graphdiff.graph import settings
from graphdiff.graph.model import INPUT, OUTPUT, STATE_ROLES, Graph, Node, show_shape
from graphdiff.graph.ops import default_of

_Attrs = Mapping[str, str] | None
_Ambiguity = Callable[[Node, Node], Caveat | None]
_Items = tuple[tuple[str, str], ...]


def with_changes(comparison: Comparison, strict: bool = False, may_be_one_op: _Ambiguity | None = None) -> Comparison:
    """Return the comparison with the changes that its pairs of nodes show, in the place of any that it had."""
    old, new = comparison.old, comparison.new
    wiring = Wiring(old, new)
    defaults = {**old.graph.glossary.defaults, **new.graph.glossary.defaults} if comparison.shows.all_settings else None
    ignores_names = comparison.shows.exporter_names and not strict
    has_details = comparison.shows.details
    has_same_outputs = has_details and len(old.graph.having(OUTPUT)) == len(new.graph.having(OUTPUT))
    has_file_settings = comparison.shows.file_details and old.graph.ordered and new.graph.ordered
    values = None
    if comparison.shows.own_weights:
        from graphdiff.compare.weights.stored_values import ValueComparison

        values = ValueComparison(comparison)
    changes: list[Change] = []
    notes: list[Note] = []
    for a, b in comparison.aligned():
        if a < 0 or b < 0:
            node, other = (new.nodes[b], old.graph) if a < 0 else (old.nodes[a], new.graph)
            if node.role == OUTPUT and _may_hide_output(other, node, comparison):
                notes.append(Note(Caveat.HIDDEN_OUTPUT))
            else:
                changes.append(Change(ADDED if a < 0 else REMOVED, a, b))
            continue
        x, y = old.nodes[a], new.nodes[b]
        attrs = settings_that_act(x, y) if has_file_settings else (x.attrs, y.attrs)
        if x.op != y.op:
            if may_be_one_op and not strict and (caveat := may_be_one_op(x, y)):
                notes.append(Note(caveat))
            else:
                changes.append(Change(REPLACED, a, b))
        elif attrs[0] != attrs[1] or (strict and x.spelling != y.spelling):
            is_optional = x.role == INPUT and comparison.shows.omissions  # its dtype is drawn only on request
            if found := _changed_settings(x, y, attrs, strict, None if is_optional else defaults):
                changes.append(Change(MODIFIED, a, b, found))
        found = changed_details(x, y, has_same_outputs) if has_details and x.details != y.details else ()
        if values and not found:
            found = values.changed_values(b)
        if found:
            changes.append(Change(MODIFIED, a, b, found, is_detail=True))
        if x.shape != y.shape and x.shape is not None and y.shape is not None and not _only_rows_differ(x, y):
            changes.append(Change(RESHAPED, a, b))
        if x.name != y.name and x.name and y.name and not (ignores_names and x.role in STATE_ROLES):
            changes.append(Change(RENAMED, a, b))
        if wiring.is_rewired(a, b):
            changes.append(Change(REWIRED, a, b))
    if values:
        notes += values.notes()
    return replace(comparison, changes=changes).with_notes(notes)


def _only_rows_differ(x: Node, y: Node) -> bool:
    """Return True if only the first axis differs, and the data decides its size."""
    return bool(x.details.rows_vary or y.details.rows_vary) and (x.shape or ())[1:] == (y.shape or ())[1:]


def _may_hide_output(graph: Graph, output: Node, comparison: Comparison) -> bool:
    """Return True if torchviz may have skipped this output, having already drawn it as a saved tensor."""
    own, other = (comparison.new, comparison.old) if graph is comparison.old.graph else (comparison.old, comparison.new)
    if not graph.facts.has_saved_tensors or own.graph.facts.has_saved_tensors or not output.inputs:
        return False
    producer = own.partner[output.inputs[0]]
    readers = [producer, *other.consumers[producer]] if producer >= 0 else []
    saved = [shape for index in readers for shape in (graph.nodes[index].sizes or {}).get("saved", "").split("; ")]
    return show_shape(output.shape) in saved


def _changed_settings(
    x: Node, y: Node, attrs: tuple[_Attrs, _Attrs], strict: bool, defaults: Mapping[str, str] | None
) -> tuple[Setting, ...]:
    """Return the settings that differ. `defaults` is None where an unlisted setting may have any value."""
    if defaults is None:
        before, after = settings.comparable(*attrs)
    else:
        unlisted = {key: _default(x.op, key, defaults) for own in attrs for key in own or ()}
        before, after = ({**unlisted, **(own or {})} for own in attrs)
    if strict and x.spelling and y.spelling:
        before["spelling"], after["spelling"] = x.spelling, y.spelling
    return _differences(tuple(before.items()), tuple(after.items())) if before != after else ()


def _default(op: str | None, key: str, defaults: Mapping[str, str]) -> str:
    recorded = defaults.get(f"{op} {key}", "None")
    return recorded if recorded != "None" else default_of(op, key) or "None"


@lru_cache(maxsize=1024)
def _differences(before: _Items, after: _Items) -> tuple[Setting, ...]:
    from deepdiff import DeepDiff  # a tenth of a second or more, so only when two nodes do differ

    old, new = dict(before), dict(after)
    tree = DeepDiff(old, new, view="tree", threshold_to_diff_deeper=0)
    keys = sorted(level.path(output_format="list")[0] for levels in tree.values() for level in levels)
    return tuple(Setting(key, old[key], new[key]) for key in keys)
