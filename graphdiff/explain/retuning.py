"""Say which settings changed: an op's stride or eps, or whether a parameter is frozen."""

import re

from graphdiff.explain.changes import ABSENT
from graphdiff.explain.comparison import MODIFIED, RESHAPED, Change, Setting
from graphdiff.explain.edits import Context, Edit
from graphdiff.explain.modules import Modules
from graphdiff.explain.shapes import resizes
from graphdiff.explain.words import listing, op_word, plural
from graphdiff.graph.model import OP, STATE_ROLES

_NUMBER = re.compile(r"\d+")
_LINEAR_WORDS = {
    ("weight_transposed", "True"): "weight is transposed now: x @ W.t(), not x @ W",
    ("weight_transposed", "False"): "weight is no longer transposed: x @ W, not x @ W.t()",
    ("bias", "none"): "frozen bias dropped",
    ("bias", "constant"): "frozen bias added",
}


def setting_edits(context: Context, owner: dict[int, Edit]) -> tuple[list[Edit], list[int]]:
    """The edits, and the changes that only echo a change of shape and must wait for its edit."""
    edits, echoes = [], []
    state: dict[tuple[Setting, ...], list[int]] = {}
    resized = {
        resize
        for change in context.changes
        if change.kind == RESHAPED and context.new.nodes[change.new].role != OP
        for resize in resizes(context.old.nodes[change.old].shape, context.new.nodes[change.new].shape)
    }
    for number, change in enumerate(context.changes):
        if change.kind != MODIFIED:
            continue
        if context.new.nodes[change.new].role in STATE_ROLES:
            state.setdefault(_cause_of(change.settings), []).append(number)
        elif change.new in owner:
            owner[change.new].changes.append(number)
        elif _echoes_shape(context, change, resized):
            echoes.append(number)
        else:
            edits.append(Edit("setting", _title(context, change), [context.new_places.of(change.new)], [number]))
            owner[change.new] = edits[-1]
    edits += [edit for settings, numbers in state.items() if (edit := _state_edit(context, settings, numbers, owner))]
    return edits, echoes


def setting_resizes(change: Change) -> list[tuple[int, int]]:
    """The whole numbers that changed in a node's settings, in pairs."""
    pairs = []
    for _, old, new in change.settings:
        if _NUMBER.sub("", old) != _NUMBER.sub("", new) or "." in old:
            return []
        pairs += [(int(x[:18]), int(y[:18])) for x, y in zip(*map(_NUMBER.findall, (old, new)), strict=True) if x != y]
    return pairs


def _echoes_shape(context: Context, change: Change, resized: set[tuple[int, int]]) -> bool:
    node, keys = context.new.nodes[change.new], {setting.key for setting in change.settings}
    has_reshaped_state = any(
        context.new.nodes[source].role in STATE_ROLES and context.changes[number].kind == RESHAPED
        for source in node.inputs
        for number in context.by_new_node.get(source, ())
    )
    if has_reshaped_state and keys <= {"padding", "kernel_size", "groups", "weight_transposed"}:
        return True
    pairs = setting_resizes(change)
    return bool(pairs) and resized.issuperset(pairs) and not keys & {"dim", "stride", "dilation", "index"}


def _title(context: Context, change: Change) -> str:
    op = op_word(context.new.graph, change.new)
    if op == "item":
        return "takes result {1}, not {0}, of ".format(*change.settings[0][1:]) + op_word(
            context.new.graph, context.new.nodes[change.new].inputs[0]
        )
    words = [_LINEAR_WORDS.get((key, new)) or f"{key} {old} → {new}" for key, old, new in change.settings]
    return f"{op}: {listing(words)}"


def _cause_of(settings: tuple[Setting, ...]) -> tuple[Setting, ...]:
    """Freezing also ends a parameter's gradient, but that is not a second edit."""
    frozen = tuple(setting for setting in settings if setting.key == "frozen")
    return frozen or tuple(
        Setting(key, "", "") if key == "tied" else Setting(key, old, new) for key, old, new in settings
    )


def _state_edit(
    context: Context, settings: tuple[Setting, ...], numbers: list[int], owner: dict[int, Edit]
) -> Edit | None:
    members = [context.changes[number].new for number in numbers]
    key, _, now = settings[0]
    causes = {"gradient": ("detach", "no_grad", "-removed"), "tied": ("tied",), "frozen": ("LoRA", "adapter")}.get(
        key, ()
    )
    for edit in {id(edit): edit for edit in owner.values()}.values():
        if any(word in edit.title or word in edit.kind for word in causes):
            edit.changes += numbers
            if key == "gradient" and now != ABSENT:
                edit.title += f": {plural(len(members), 'parameter')} get no gradient"
            elif key == "frozen" and now == "True":
                edit.title += ", base weights frozen"
            return None
    places = Modules(context.new).covering(members, parameters_only=True) or [context.new_places.of(b) for b in members]
    titles = {
        "frozen": "frozen" if now == "True" else "unfrozen",
        "gradient": {ABSENT: "gets a gradient again", "not run": "no longer run"}.get(now, "gets no gradient any more"),
        "tied": "weight tying changed",
    }
    title = titles.get(key) or listing(f"{key} {old} → {new}" for key, old, new in settings)
    return Edit(key if key in titles else "setting", title, places, numbers)
