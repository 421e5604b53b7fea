"""Merge the edits that keep the results into one rewrite, and keep apart those that the probe may not have reached."""

from msgspec.structs import replace

from graphdiff.compare.comparison import MODIFIED, RESHAPED, REWIRED, Change
from graphdiff.compare.outcomes import Answer
from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit, merged
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.idioms import IdiomChanged
from graphdiff.edits.facts.parts import Rewritten
from graphdiff.edits.facts.remarks import SameResults
from graphdiff.edits.facts.wiring import OutputsReordered
from graphdiff.edits.guards import Guards, is_guard_setting, traded_guards
from graphdiff.edits.steps import traded_ops
from graphdiff.graph.idioms.idiom import Kind
from graphdiff.graph.model import BUFFER, OP, OUTPUT
from graphdiff.graph.names import common_module, prefixes, stem
from graphdiff.graph.ops import DETACH


def explain(context: Context, edits: list[Edit]) -> list[Edit]:
    guards = Guards(context.old), Guards(context.new)
    marked, rewrites = {}, []
    for edit in _harmless_edits(context, edits):
        if all(node.op == DETACH for node in context.nodes_at(edit.changes)):
            continue  # a detach is about gradients, not results
        if _changes_formula(edit.fact) or all(_is_guard(c, *guards) for c in context.changes_at(edit.changes)):
            marked[edit] = replace(edit, remarks=(*edit.remarks, SameResults(is_in_doubt=True)))
        else:
            rewrites.append(edit)
    numbers = [number for edit in rewrites for number in edit.changes]
    remarks = (SameResults(False, *traded_guards(context.changes_at(numbers), *guards)),)
    facts = tuple(dict.fromkeys(edit.fact.group_key() for edit in rewrites))
    if len(facts) < 2:
        marked |= {edit: replace(edit, remarks=remarks) for edit in rewrites}
        return [marked.get(edit, edit) for edit in edits]
    kind = context.new.graph.glossary.modules.get(
        _rewritten_module([n.module or "" for n in context.nodes_at(numbers)])
    )
    fact = Rewritten(facts, kind.name if kind else None, *traded_ops(context.comparison, context.changes_at(numbers)))
    rewrite, taken = replace(merged(fact, rewrites), remarks=remarks), set(rewrites)
    return [*(marked.get(edit, edit) for edit in edits if edit not in taken), rewrite]


def _rewritten_module(modules: list[str]) -> str:
    """Return the module around these, or if they lie in several blocks of a list, the one around those of the first."""
    depth = len(prefixes(shared)) if (shared := common_module(map(stem, modules))) else 0
    return ".".join(modules[0].split(".")[:depth]) if modules else ""


def _changes_formula(fact: Fact) -> bool:
    """Return True if a setting such as a norm's eps differs, which may matter at scales that the probe did not meet."""
    return isinstance(fact, IdiomChanged) and fact.new.kind is not Kind.ATTENTION and bool(fact.differing)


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


def _is_guard(change: Change, old: Guards, new: Guards) -> bool:
    if change.kind == MODIFIED:
        return any(map(is_guard_setting, change.settings)) or bool(old.at(change.old) or new.at(change.new))
    if change.kind in (RESHAPED, REWIRED):
        return False
    return bool((change.old >= 0 and old.at(change.old)) or (change.new >= 0 and new.at(change.new)))
