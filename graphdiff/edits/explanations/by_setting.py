"""Tell many vague edits by the module attribute that caused them, as a window size changes reshapes and masks."""

from collections import Counter

from graphdiff.compare.comparison import Setting
from graphdiff.compare.outcomes import Answer
from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit, merged
from graphdiff.edits.facts import parts, values, wiring
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.idioms import ModuleSettings
from graphdiff.edits.place import Module
from graphdiff.edits.steps import Op
from graphdiff.graph.model import BUFFER, OP, STATE_ROLES
from graphdiff.graph.names import parent
from graphdiff.graph.ops import LINEAR_MAPS, REARRANGING

_VAGUE_FACTS = (values.Reshaped, values.Constants, wiring.Reordered, wiring.OtherInputs, parts.ModuleRewritten)


def explain(context: Context, edits: list[Edit]) -> list[Edit]:
    if context.comparison.results.answer is Answer.SAME or not context.new.graph.glossary.kinds:
        return edits
    causes = {edit: _possible_causes(context, edit) for edit in edits if _is_vague(context, edit)}
    counts = Counter(setting for settings in causes.values() for setting in settings)
    for setting, _ in counts.most_common():
        caused = [edit for edit in edits if setting in causes.get(edit, ())]
        if all(_is_tensor_size(edit.fact) for edit in caused):
            continue  # a size needs no other name
        where = list(dict.fromkeys(module for edit in caused for module in causes[edit][setting]))
        caused += [edit for edit in edits if edit not in caused and _resizes_table(context, edit, setting)]
        effects = tuple(dict.fromkeys(edit.fact for edit in caused if _is_worth_listing(edit.fact)))
        fact = ModuleSettings(context.new.graph.glossary.modules[where[0]].name, (setting,), effects)
        edits = [*(edit for edit in edits if edit not in caused), merged(fact, caused, [Module(m) for m in where if m])]
    return edits


def changed_settings(context: Context, module: str) -> tuple[Setting, ...]:
    """Return the attributes that a module has in both versions, with different values."""
    old, new = (version.graph.glossary.modules.get(module) for version in (context.old, context.new))
    if not old or not new:
        return ()
    both = (Setting(key, old.settings.get(key, now), now) for key, now in new.settings.items())
    return tuple(setting for setting in both if setting.old != setting.new)


def modules_of(context: Context, edit: Edit) -> list[str]:
    """Return the modules that hold the ops and tensors which the edit changed."""
    nodes = [node for node in context.nodes_at(edit.changes) if node.role in (OP, *STATE_ROLES)]
    return list(dict.fromkeys((node.module or "") if node.role == OP else parent(node.name or "") for node in nodes))


def _possible_causes(context: Context, edit: Edit) -> dict[Setting, list[str]]:
    """Return the settings that changed in or just around most of the edit's modules, each with its modules."""
    homes = modules_of(context, edit)
    found: dict[Setting, list[str]] = {}
    for home in homes:
        owners = {}
        if parent(home):  # the whole model holds too many settings to explain a part
            owners = dict.fromkeys(changed_settings(context, parent(home)), parent(home))
        owners |= dict.fromkeys(changed_settings(context, home), home)
        for setting, module in owners.items():
            found.setdefault(setting, []).append(module)
    return {setting: modules for setting, modules in found.items() if 2 * len(modules) >= len(homes)}


def _is_vague(context: Context, edit: Edit) -> bool:
    """Return True if the edit's own title would tell a reader little."""
    nodes, fact = context.nodes_at(edit.changes), edit.fact
    if isinstance(fact, values.Widths):
        users = (user for change in context.changes_at(edit.changes) for user in context.new.consumers[change.new])
        return not any(context.new.nodes[user].op in LINEAR_MAPS for user in users)  # then it is a table's length
    if isinstance(fact, parts.Swapped):
        return fact.old.is_partial or fact.new.is_partial
    if isinstance(fact, values.Values | values.Flagged | values.PickedResults):
        return False
    has_unsaved_buffer = any(node.role == BUFFER and node.attr("persistent") for node in nodes)
    return isinstance(fact, _VAGUE_FACTS) or has_unsaved_buffer or all(node.op in REARRANGING for node in nodes)


def _is_tensor_size(fact: Fact) -> bool:
    return isinstance(fact, values.Widths) or (isinstance(fact, values.Reshaped) and not isinstance(fact.subject, Op))


def _resizes_table(context: Context, edit: Edit, setting: Setting) -> bool:
    """Return True if the edit resizes unsaved buffers, or an embedding with as many rows as the setting says."""
    fact = edit.fact
    if isinstance(fact, values.Widths | values.Reshaped):
        return all(node.attr("persistent") == "False" for node in context.nodes_at(edit.changes))
    if not isinstance(fact, values.LayerResized) or fact.new.op.name in LINEAR_MAPS:
        return False
    rows = tuple(str(layer.shape[0]) for layer in (fact.old, fact.new) if layer.shape)
    return rows == (setting.old, setting.new) and setting in _possible_causes(context, edit)


def _is_worth_listing(fact: Fact) -> bool:
    is_named_tensor = isinstance(fact, values.Reshaped) and isinstance(fact.subject, str)
    return is_named_tensor or isinstance(fact, parts.Ops | parts.Swapped)
