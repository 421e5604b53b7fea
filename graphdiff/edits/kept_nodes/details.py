"""Other values in a constant, another dtype or form of what is returned, or other results for no reason in sight."""

from graphdiff.compare.comparison import RESULTS, Change, Comparison
from graphdiff.compare.outcomes import Answer, Different
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts import values
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.place import Fixed, Module, Place
from graphdiff.edits.steps import op_at
from graphdiff.graph import details
from graphdiff.graph.names import last, parent
from graphdiff.graph.ops import CAST


def detail_edits(context: Context, others: list[EditDraft]) -> list[EditDraft]:
    drafts = []
    for number, change in context.open_changes():
        if not change.is_detail:
            continue
        is_dtype = all(setting.key in (details.DTYPE, details.AUTOCAST_DTYPE) for setting in change.settings)
        if is_dtype and (cause := next((draft for draft in reversed(others) if _casts(context, draft)), None)):
            cause.effects.append(number)
        else:
            drafts.append(EditDraft(*_told(context, change), [number]))
    return drafts


def _casts(context: Context, draft: EditDraft) -> bool:
    changes = (context.changes[number] for number in draft.changes)
    return any(context.comparison.node_of(c).op == CAST or any(s.key == "dtype" for s in c.settings) for c in changes)


def _told(context: Context, change: Change) -> tuple[Fact, list[Place]]:
    node, (key, old, new) = context.new.nodes[change.new], change.settings[0]
    place, op = context.new_places.of(change.new), op_at(context.new.graph, change.new)
    if key == RESULTS:
        return _other_results(context.comparison)
    if key == details.VALUES:
        name = node.name or node.details.attribute
        owner = parent(name or "")
        return values.Values(name and last(name), *((old, new) if old != new else ("", ""))), [
            Module(owner) if owner else place
        ]
    if key == details.LISTS:
        return values.Values(op, "", ""), [place]
    if key == details.NUMPY:
        return values.OtherNumpyCode(), [place]
    if key == details.RETURNS:
        return values.ReturnForm(old, new), [Fixed.OUTPUTS]
    return values.SettingsChanged(op if node.op else None, change.settings), [place]


def _other_results(comparison: Comparison) -> tuple[Fact, list[Place]]:
    """Return the fact and the place of the first check that differs."""
    fact, module = values.OtherResults(), comparison.results.diverges_at
    differing = [(name, each) for name, each in comparison.scenarios.items() if isinstance(each, Different)]
    if differing and comparison.results.answer is not Answer.DIFFERENT:
        name, outcome = min(differing, key=lambda pair: pair[1].is_mending)
        fact, module = values.OtherResults(name, outcome.is_mending), outcome.diverges_at
    return fact, [Module(module) if module else Fixed.MODEL]
