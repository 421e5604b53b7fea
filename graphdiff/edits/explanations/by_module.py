"""Tell the edits inside one module by what its author named: an attribute of the module, or else its class."""

from msgspec.structs import replace

from graphdiff.compare.comparison import Setting
from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit, merged
from graphdiff.edits.explanations.by_setting import changed_settings, modules_of
from graphdiff.edits.facts import parts, values, wiring
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.idioms import IdiomChanged, ModuleSettings
from graphdiff.edits.place import Module
from graphdiff.edits.steps import traded_ops
from graphdiff.graph.model import STATE_ROLES
from graphdiff.graph.ops import REARRANGING

# A low-level fact says little by itself, so it is merged with the other plain facts of its module.
_LOW_LEVEL_FACTS = (
    wiring.Reordered | wiring.OtherInputs | wiring.Rewired | wiring.Operands | values.Reshaped | values.PickedResults
)
_PLAIN_FACTS = (
    _LOW_LEVEL_FACTS | parts.Ops | parts.Swapped | parts.Tensors | values.SettingsChanged | values.LayerResized
)
_SWITCH_VALUES = ("True", "False", "None")


def explain(context: Context, edits: list[Edit]) -> list[Edit]:
    if not context.comparison.shows.modules:
        return edits
    by_module: dict[str | None, list[Edit]] = {}
    for edit in edits:
        homes = modules_of(context, edit)
        by_module.setdefault(homes[0] if len(homes) == 1 and not edit.keeps_results else None, []).append(edit)
    explained = (own if module is None else _explain_module(context, module, own) for module, own in by_module.items())
    return [edit for own in explained for edit in own]


def _explain_module(context: Context, module: str, edits: list[Edit]) -> list[Edit]:
    """Return one module's edits, with the plain ones merged under a changed switch, or else as a rewrite."""
    kind, settings = context.new.graph.glossary.modules.get(module), changed_settings(context, module)
    owner, where = kind.name if kind else "", [Module(module)] if module else []
    edits = [_with_attribute_names(edit, owner, settings) for edit in edits]
    plain = [edit for edit in edits if isinstance(edit.fact, _PLAIN_FACTS) and not edit.remarks]
    facts = list(dict.fromkeys(edit.fact.group_key() for edit in plain))

    if switches := tuple(s for s in settings if s.old in _SWITCH_VALUES or s.new in _SWITCH_VALUES):
        if len(facts) > 1:
            effects = tuple(fact for fact in facts if not _only_repeats(fact, switches))
            by_switch = merged(ModuleSettings(owner, switches, effects), plain, where)
            return [*(edit for edit in edits if edit not in plain), by_switch]
        if facts and not isinstance(facts[0], values.SettingsChanged | parts.Tensors):
            remarks = (ModuleSettings(owner, switches),)
            return [replace(edit, remarks=remarks) if edit in plain else edit for edit in edits]

    of_ops = [edit for edit in plain if all(node.role not in STATE_ROLES for node in context.nodes_at(edit.changes))]
    if len({edit.fact.group_key() for edit in of_ops}) > 1 and any(_is_low_level(context, edit) for edit in of_ops):
        traded = traded_ops(context.comparison, context.changes_at(n for edit in of_ops for n in edit.changes))
        rewrite = merged(parts.ModuleRewritten(owner or None, *traded), of_ops, where)
        return [*(edit for edit in edits if edit not in of_ops), rewrite]
    return edits


def _with_attribute_names(edit: Edit, owner: str, attributes: tuple[Setting, ...]) -> Edit:
    """Return the edit under the author's names, if each number that it changed is an attribute that changed alike."""
    fact = edit.fact
    if isinstance(fact, IdiomChanged) and fact.differing == ["eps"] and fact.old.is_fused == fact.new.is_fused:
        changed = [Setting("", *(f"{dict(side.settings)['eps']:.8g}" for side in (fact.old, fact.new)))]
    elif isinstance(fact, values.SettingsChanged) and fact.op:
        changed = list(fact.settings)
    else:
        return edit
    named = []
    for setting in changed:
        equal = [own for own in attributes if own[1:] == setting[1:] and own.old not in _SWITCH_VALUES]
        if not equal:
            return edit
        named.append(setting if setting in equal else equal[0])
    if named == changed:
        return edit
    return replace(edit, fact=ModuleSettings(owner, tuple(named), () if isinstance(fact, IdiomChanged) else (fact,)))


def _only_repeats(fact: Fact, switches: tuple[Setting, ...]) -> bool:
    """Return True if the fact says nothing beyond the switches."""
    return isinstance(fact, values.SettingsChanged) and set(fact.settings) <= set(switches)


def _is_low_level(context: Context, edit: Edit) -> bool:
    nodes = (node for change in context.changes_at(edit.changes) for node in context.comparison.nodes_of(change))
    return isinstance(edit.fact, _LOW_LEVEL_FACTS) or all(node.op in REARRANGING for node in nodes if node)
