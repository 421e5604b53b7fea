"""What became of parameters that kept their shapes: frozen, cut off from the gradient, no longer run."""

from collections import Counter

from graphdiff.compare.comparison import MODIFIED, Change, Setting
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Adapter
from graphdiff.edits.facts.remarks import BaseFrozen, GradientCut
from graphdiff.edits.facts.values import Flag, Flagged, SettingsChanged
from graphdiff.edits.facts.wiring import Tying
from graphdiff.edits.place import modules
from graphdiff.graph.model import INPUT, STATE_ROLES
from graphdiff.graph.ops import DETACH, default_of


def flag_edits(context: Context, structural: list[EditDraft]) -> list[EditDraft]:
    """Return the edits of tensors' flags. A flag that follows from a structural edit joins that edit's effects."""
    causes = _Causes(context, structural)
    alone: dict[tuple[Setting, ...], list[int]] = {}
    cut_off: Counter[EditDraft] = Counter()
    for number, change in context.open_changes():
        if change.kind != MODIFIED or change.is_detail:
            continue
        if context.new.nodes[change.new].role not in (*STATE_ROLES, INPUT):
            continue
        settings = _root_settings(change.settings)
        if not (cause := causes.of(change, settings[0])):
            alone.setdefault(settings, []).append(number)
            continue
        cause.effects.append(number)
        if settings[0].key == Flag.NO_GRADIENT and _is_now_set(settings[0]):
            cut_off[cause] += 1
    for cause, count in cut_off.items():
        cause.remark(GradientCut(count))
    if causes.froze_for_adapters:
        for adapter in causes.adapters:
            adapter.remark(BaseFrozen())
    return [_flag_edit(context, settings, numbers) for settings, numbers in alone.items()]


def _is_now_set(setting: Setting) -> bool:
    return setting.new != default_of(None, setting.key)


def _root_settings(settings: tuple[Setting, ...]) -> tuple[Setting, ...]:
    """Return only the flag that causes the others, or all settings if some are no flags."""
    by_key = {setting.key: setting for setting in settings}
    if not by_key.keys() <= set(Flag):
        return settings
    first = next(by_key[key] for key in Flag if key in by_key)
    return (Setting("tied", "", "") if first.key == Flag.TIED else first,)


def _flag_edit(context: Context, settings: tuple[Setting, ...], numbers: list[int]) -> EditDraft:
    members = [context.changes[number].new for number in numbers]
    state = [b for b in members if context.new.nodes[b].role in STATE_ROLES]
    where = modules(context.new_modules.covering(state, parameters_only=True))
    key = settings[0].key
    is_flag = len(settings) == 1 and key in list(Flag)
    fact = Flagged(Flag(key), _is_now_set(settings[0])) if is_flag else SettingsChanged(None, settings)
    return EditDraft(fact, where or list(map(context.new_places.of, members)), numbers)


class _Causes:
    def __init__(self, context: Context, structural: list[EditDraft]) -> None:
        self.context = context
        changes = [(context.changes[number], edit) for edit in structural for number in edit.changes + edit.effects]
        self.by_old = {change.old: edit for change, edit in changes if change.old >= 0}
        self.by_new = {change.new: edit for change, edit in changes if change.new >= 0}
        self.adapters = [edit for edit in structural if isinstance(edit.fact, Adapter) and edit.fact.added]
        self.tying = next((edit for edit in structural if isinstance(edit.fact, Tying)), None)
        self.froze_for_adapters = False
        self.new_detaches = sorted(b for b in self.by_new if context.new.nodes[b].op == DETACH)
        self.old_detaches = sorted(a for a in self.by_old if context.old.nodes[a].op == DETACH)

    def of(self, change: Change, setting: Setting) -> EditDraft | None:
        """Return the structural edit that changed this flag, or None."""
        old, new = self.context.old, self.context.new
        if setting.key == Flag.FROZEN and _is_now_set(setting) and self.adapters:
            self.froze_for_adapters = True
            return self.adapters[0]
        readers = [self.by_old.get(a) for a in old.consumers[change.old]]
        readers += [self.by_new.get(b) for b in new.consumers[change.new]]
        direct = next(filter(None, readers), None)
        if setting.key == Flag.TIED:
            return direct or self.tying
        if setting.key == Flag.NO_GRADIENT and _is_now_set(setting):
            return next((self.by_new[b] for b in self.new_detaches if b > change.new), direct)
        if setting.key == Flag.NO_GRADIENT:
            return next((self.by_old[a] for a in self.old_detaches if a > change.old), direct)
        return direct if setting.key == Flag.UNUSED else None
