"""Compare the idioms of two graphs. They claim their changes before any region is formed."""

from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.fallback import attempt
from graphdiff.edits.idiom_edits import dense_or_routed, fused_weights, paired


def idiom_edits(context: Context) -> list[EditDraft]:
    drafts: list[EditDraft] = []
    if not context.comparison.shows.ops:
        return drafts
    for recognise in (dense_or_routed.recognise, fused_weights.recognise, paired.recognise):
        drafts += attempt(recognise, context) or []
        context.claimed = {number for draft in drafts for number in draft.changes + draft.effects}
    return drafts
