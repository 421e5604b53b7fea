"""Group renamed parameters by the module that was renamed, wrapped or renumbered."""

from bisect import bisect_left

from graphdiff.compare.comparison import RENAMED
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.values import Renamed, Renaming
from graphdiff.edits.place import After, Fixed, Module, Place, module_at
from graphdiff.graph.model import STATE_ROLES
from graphdiff.graph.names import differing_parts, is_within, last, numbers, parent, stem


def rename_edits(context: Context, structural: list[EditDraft]) -> list[EditDraft]:
    """Return the edits that rename modules. A rename that follows from a structural edit joins that edit's effects."""
    groups: dict[tuple[str, Renaming, object], list[tuple[int, str, str]]] = {}
    renames = {
        number: (context.old.nodes[change.old].name or "", context.new.nodes[change.new].name or "")
        for number, change in context.open_changes()
        if change.kind == RENAMED
    }
    wrapper = _wrapper_of_all(context, list(renames.values()))
    for number, (old, new) in renames.items():
        module, before, after = differing_parts(old if new == wrapper + old else wrapper + old, new)
        while not before and last(module) == after:  # a.0.x → a.0.0.x is a.1.x → a.0.1.x too
            module = parent(module)
        groups.setdefault((module, *_kind_of_rename(before, after)), []).append((number, before, after))
    causes, edits = _Causes(context, structural), []
    for (module, how, _), members in groups.items():
        changes = [number for number, _, _ in members]
        parts = tuple(dict.fromkeys((before, after) for _, before, after in members))
        if how is Renaming.RENAMED or not (cause := causes.of(module, how, changes)):
            edits.append(EditDraft(Renamed(how, parts), [Module(module) if module else Fixed.MODEL], changes))
            continue
        cause.effects += changes
        if how is Renaming.WRAPPED:  # the author knows the layer by the name that it had
            cause.where = [
                Module(module) if _is_in_module(place, f"{module}.{parts[0][1]}") else place for place in cause.where
            ]
    return edits


def _is_in_module(place: Place, module: str) -> bool:
    return not isinstance(place, After) and is_within(module_at(place) or "", module)


def _wrapper_of_all(context: Context, renames: list[tuple[str, str]]) -> str:
    """Return the prefix that a wrapper around the whole model gives every name, or an empty string."""
    prefix = next((new.removesuffix(old) for old, new in renames if new.endswith(f".{old}")), "")
    names = (node.name for node in context.new.nodes if node.role in STATE_ROLES and node.name)
    return prefix if prefix and all(name.startswith(prefix) for name in names) else ""


def _kind_of_rename(before: str, after: str) -> tuple[Renaming, object]:
    """Return the kind of rename, and what equal renames share: the wrapper's name, or the step of the numbers."""
    if not before or not after:
        return (Renaming.WRAPPED if after else Renaming.UNWRAPPED), before or after
    if stem(before) == stem(after):
        steps = [int(y[:18]) - int(x[:18]) for x, y in zip(numbers(before), numbers(after), strict=True)]
        return Renaming.RENUMBERED, steps[0]
    return Renaming.RENAMED, None


class _Causes:
    def __init__(self, context: Context, structural: list[EditDraft]) -> None:
        self.context = context
        self.touched = sorted((number, place) for place, edit in enumerate(structural) for number in edit.changes)
        self.structural = structural
        old, new = context.old, context.new
        paired = ((b, new.nodes[b], old.nodes[a]) for b, a in enumerate(new.partner) if a >= 0)
        self.unrenamed = [b for b, y, x in paired if y.role in STATE_ROLES and y.name and x.name == y.name]

    def of(self, module: str, how: Renaming, changes: list[int]) -> EditDraft | None:
        """Return the structural edit behind a rename: the one before a renumbering, or the one after a wrapper."""
        place = bisect_left(self.touched, (changes[0], 0))
        before, after = self.touched[max(place - 1, 0) : place], self.touched[place : place + 1]
        nearby = before + after if how == Renaming.RENUMBERED else after + before
        for number, index in nearby:
            edit = self.structural[index]
            inside = any(is_within(module_at(where) or "", module) for where in edit.where)
            near = min(changes, key=lambda change: abs(change - number))
            if (inside and (module or how == Renaming.RENUMBERED)) or (module and self._are_adjacent(number, near)):
                return edit
        return None

    def _are_adjacent(self, first: int, second: int) -> bool:
        """Return True if no parameter that kept its name lies between two changes."""
        start, end = sorted(map(self._position, (first, second)))
        return bisect_left(self.unrenamed, start) == bisect_left(self.unrenamed, end)

    def _position(self, number: int) -> int:
        """Return where a change lies in the new graph. A removed node lies just after the kept node before it."""
        change, partner = self.context.changes[number], self.context.old.partner
        if change.new >= 0:
            return change.new
        return next((partner[a] + 1 for a in range(change.old, -1, -1) if partner[a] >= 0), 0)
