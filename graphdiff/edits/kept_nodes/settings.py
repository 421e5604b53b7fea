"""Which settings of ops changed: a stride, an eps, a dropout rate."""

import math
import re

from graphdiff.compare.comparison import MODIFIED, RESHAPED, Change
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts import values
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.steps import op_at
from graphdiff.graph import ops
from graphdiff.graph.model import INPUT, OP, STATE_ROLES
from graphdiff.graph.sizes import Resize, keep_step, resizes

_NUMBER = re.compile(r"\d+")
_MANY_CONSTANTS = 4
_NEVER_SIZES = frozenset(("dim", "dims", "stride", "dilation", "index", "num_heads"))
_FOLLOW_WEIGHTS = frozenset(("padding", "kernel_size", "groups", "weight_transposed"))


def setting_edits(context: Context, owner: dict[int, EditDraft]) -> tuple[list[EditDraft], list[int]]:
    """Return the edits of settings, and the changes that only follow from a size and so belong to that size's edit."""
    edits, size_settings, sizes = [], [], _Sizes(context)
    for number, change in context.open_changes():
        if change.kind != MODIFIED or change.is_detail or context.new.nodes[change.new].role in (*STATE_ROLES, INPUT):
            continue
        if change.new in owner:
            owner[change.new].effects.append(number)
        elif sizes.explain(change):
            size_settings.append(number)
        else:
            edits.append(EditDraft(_setting_fact(context, change), [context.new_places.of(change.new)], [number]))
            owner[change.new] = edits[-1]
    return _with_constants_joined(context, _with_swaps_joined(context, edits, owner), owner), size_settings


def setting_resizes(change: Change) -> list[Resize]:
    """Return the old and new value of each whole number that changed in a node's settings."""
    pairs = []
    for _, old, new in change.settings:
        if _NUMBER.split(old) != _NUMBER.split(new) or "." in old or "e-" in old:
            return []
        pairs += [(int(x[:18]), int(y[:18])) for x, y in zip(*map(_NUMBER.findall, (old, new)), strict=True) if x != y]
    return pairs


class _Sizes:
    """Tells a setting that the author changed from one that the code computes from a size."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.by_node = {
            change.new: resizes(context.old.nodes[change.old].shape, context.new.nodes[change.new].shape)
            for change in context.changes
            if change.kind == RESHAPED
        }
        roles = [(context.new.nodes[b].role, found) for b, found in self.by_node.items()]
        self.of_tensors = {resize for role, found in roles if role != OP for resize in found}
        self.of_inputs = {resize for role, found in roles if role == INPUT for resize in found}

    def explain(self, change: Change) -> bool:
        """Return True if changed sizes explain this change of settings."""
        nodes, keys = self.context.new.nodes, {setting.key for setting in change.settings}
        sources = nodes[change.new].inputs
        if keys <= _FOLLOW_WEIGHTS and any(nodes[s].role in STATE_ROLES and s in self.by_node for s in sources):
            return True
        if keys & _NEVER_SIZES:
            return False
        upstream = [*sources[:4], *(above for source in sources[:4] for above in nodes[source].inputs[:4])]
        near = {resize for source in upstream for resize in self.by_node.get(source, ())}
        if len(change.settings) == 1 and (keys == {"enable_gqa"} or _is_root_of_size(change, near)):
            return bool(near)
        pairs = setting_resizes(change)
        follows = self.of_inputs | (near if keys <= {"at", "split_size"} else set())
        return bool(pairs) and all(
            (a, b) in self.of_tensors or (keys != {"constant"} and any(keep_step(a, b, x, y) for x, y in follows))
            for a, b in pairs
        )


def _is_root_of_size(change: Change, sizes: set[Resize]) -> bool:
    """Return True if the setting is a changed size's square root or its inverse, as attention's scale is."""
    try:
        squares = [float(text) ** 2 for text in change.settings[0][1:]]
    except (ValueError, OverflowError):
        return False
    return any(
        all(math.isclose(square, size**power, rel_tol=1e-5) for square, size in zip(squares, resize, strict=True))
        for resize in sizes
        for power in (1, -1)
        if all(resize)
    )


def _setting_fact(context: Context, change: Change) -> Fact:
    graph, (key, old, new) = context.new.graph, change.settings[0]
    node, is_only = graph.nodes[change.new], len(change.settings) == 1
    if node.op == ops.ITEM and node.inputs:
        return values.PickedResults(op_at(graph, node.inputs[0]), ((old, new),))
    if is_only and key == "num_heads":
        return values.Heads(old, new)
    if is_only and (key.startswith("dropout") or (key == "p" and ops.is_dropout(node.op))):
        return values.DropoutRate(old, new)
    return values.SettingsChanged(op_at(graph, change.new), change.settings)


def _with_swaps_joined(context: Context, edits: list[EditDraft], owner: dict[int, EditDraft]) -> list[EditDraft]:
    """Return the edits with all picks from one call merged: `q, v, k = x.chunk(3)` changes two, and is one edit."""
    first_pick: dict[int, EditDraft] = {}
    kept = []
    for edit in edits:
        change = context.changes[edit.changes[0]]
        node = context.new.nodes[change.new]
        first = first_pick.setdefault(node.inputs[0], edit) if node.op == ops.ITEM and node.inputs else edit
        if first is edit:
            kept.append(edit)
            continue
        first.changes += edit.changes
        owner[change.new] = first
        picks = tuple(context.changes[number].settings[0][1:] for number in first.changes)
        first.fact = values.PickedResults(op_at(context.new.graph, node.inputs[0]), picks)
    return kept


def _with_constants_joined(context: Context, edits: list[EditDraft], owner: dict[int, EditDraft]) -> list[EditDraft]:
    """Return the edits with many changed constants of one module merged, since one number most likely caused them."""
    by_module: dict[str, list[EditDraft]] = {}
    for edit in edits:
        change = context.changes[edit.changes[0]]
        module = context.new.nodes[change.new].module
        if module and {setting.key for setting in change.settings} <= {"constant", "fill_value"}:
            by_module.setdefault(module, []).append(edit)
    joined: set[EditDraft] = set()
    for first, *others in by_module.values():
        if len({edit.fact for edit in (first, *others)}) >= _MANY_CONSTANTS:
            first.changes += [number for edit in others for number in edit.changes]
            changes = [context.changes[number] for number in first.changes]
            owner.update({change.new: first for change in changes})
            pairs = tuple(dict.fromkeys((old, new) for change in changes for _, old, new in change.settings))
            first.fact = values.Constants(len(changes), pairs)
            joined.update(others)
    return [edit for edit in edits if edit not in joined]
