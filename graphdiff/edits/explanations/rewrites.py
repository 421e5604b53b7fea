"""Merge the edits that keep the results into one rewrite."""

from collections import Counter

from msgspec.structs import replace

from graphdiff.compare.comparison import MODIFIED, RESHAPED, REWIRED, Change
from graphdiff.compare.outcomes import Answer
from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit, merged
from graphdiff.edits.facts.parts import Rewritten
from graphdiff.edits.facts.remarks import SameResults
from graphdiff.edits.facts.wiring import OutputsReordered
from graphdiff.edits.steps import traded_ops
from graphdiff.graph.model import BUFFER, OP, OUTPUT
from graphdiff.graph.names import common_module, prefixes, stem
from graphdiff.graph.ops import TRAINING_SETTINGS, effect_in_training
from graphdiff.graph.scenarios import Scenario


def explain(context: Context, edits: list[Edit]) -> list[Edit]:
    # A forward pass says nothing about a dropout or a detach, so each stays a finding of its own.
    rewrites = [edit for edit in _harmless_edits(context, edits) if not _is_about_training(context, edit)]
    numbers = [number for edit in rewrites for number in edit.changes]
    remarks = (SameResults(_is_training_unchecked(context, numbers)),)
    facts = tuple(dict.fromkeys(edit.fact.group_key() for edit in rewrites))
    if len(facts) < 2:
        marked = {edit: replace(edit, remarks=remarks) for edit in rewrites}
        return [marked.get(edit, edit) for edit in edits]
    kind = context.new.graph.glossary.modules.get(
        _rewritten_module([n.module or "" for n in context.nodes_at(numbers)])
    )
    fact = Rewritten(facts, kind.name if kind else None, *traded_ops(context.comparison, context.changes_at(numbers)))
    rewrite, taken = replace(merged(fact, rewrites), remarks=remarks), set(rewrites)
    return [*(edit for edit in edits if edit not in taken), rewrite]


def _rewritten_module(modules: list[str]) -> str:
    """Return the module around these, or if they lie in several blocks of a list, the one around those of the first."""
    depth = len(prefixes(shared)) if (shared := common_module(map(stem, modules))) else 0
    return ".".join(modules[0].split(".")[:depth]) if modules else ""


def _harmless_edits(context: Context, edits: list[Edit]) -> list[Edit]:
    """Return the edits that keep the results.

    After the first divergence, modules cannot be compared. An edit there counts if an equal one was verified earlier.
    """
    results = context.comparison.results
    if results.answer is not Answer.SAME and not results.agreeing:
        return []
    edits = [edit for edit in edits if _is_only_computation(context, edit)]
    if results.answer is Answer.SAME:
        return edits
    verified, refuted = set(), set()
    for edit in edits:
        modules = {node.module or "" for node in context.nodes_at(edit.changes) if node.role == OP} or {""}
        if all(module and not results.agreeing.isdisjoint(prefixes(module)) for module in modules):
            verified.add(edit.fact.group_key())
        elif not results.differing.isdisjoint(modules):
            refuted.add(edit.fact.group_key())
    verified -= refuted
    return [edit for edit in edits if edit.fact.group_key() in verified]


def _is_only_computation(context: Context, edit: Edit) -> bool:
    """Return True if checkpoints, training and callers cannot notice the edit, as long as the results are the same."""

    def is_inner(change: Change) -> bool:
        nodes = list(filter(None, context.comparison.nodes_of(change)))
        if change.is_detail:
            return False
        if nodes[0].role == BUFFER:
            is_only_idle = change.kind == MODIFIED and all(setting.key == "unused" for setting in change.settings)
            return is_only_idle or all(node.attr("persistent") == "False" for node in nodes)
        return nodes[0].role == OP or (nodes[0].role == OUTPUT and change.kind == REWIRED)

    return not isinstance(edit.fact, OutputsReordered) and all(map(is_inner, context.changes_at(edit.all_changes)))


def _is_about_training(context: Context, edit: Edit) -> bool:
    def acts_in_training(change: Change) -> bool:
        if change.kind == MODIFIED:
            return any(setting.key in TRAINING_SETTINGS for setting in change.settings)
        nodes = filter(None, context.comparison.nodes_of(change))
        return change.kind not in (RESHAPED, REWIRED) and any(map(effect_in_training, nodes))

    return all(map(acts_in_training, context.changes_at(edit.changes)))


def _is_training_unchecked(context: Context, numbers: list[int]) -> bool:
    """Return True if these changes trade a dropout or a detach, and no training step was compared."""
    pairs = [context.comparison.nodes_of(change) for change in context.changes_at(numbers)]
    before = Counter(effect_in_training(old) for old, _ in pairs if old)
    after = Counter(effect_in_training(new) for _, new in pairs if new)
    del before[""], after[""]
    outcomes = map(context.comparison.scenarios.get, (Scenario.TRAINING, Scenario.GRADIENTS))
    return before != after and not all(outcome and outcome.answer is Answer.SAME for outcome in outcomes)
