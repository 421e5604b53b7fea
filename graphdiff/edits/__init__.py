"""Changes to typed edits: one for each thing that a person did.

1. Conversions of an exported model claim their own changes (`conversions`), and so do idioms that both versions have,
   such as attention (`idiom_edits`).
2. Other changes of structure that touch each other are a region (`regions`), which a recogniser reads (`recognisers`).
3. Names, settings and shapes of kept nodes join the edit that caused them, or are edits of their own (`kept_nodes`).
4. Edits that leave the results as they were fold into one (`rewrites`), and so do scraps in one module (`by_module`,
   `by_setting`).
5. The same edit in several places is one group (`edit`).
"""

from collections.abc import Iterator
from dataclasses import replace

from graphdiff.compare.comparison import ADDED, Comparison
from graphdiff.edits.by_module import with_authors_words
from graphdiff.edits.by_setting import with_settings_named
from graphdiff.edits.context import Context
from graphdiff.edits.conversions import conversion_edits
from graphdiff.edits.edit import Edit, Group, grouped
from graphdiff.edits.facts.base import OtherModel, WholeModel
from graphdiff.edits.fallback import attempt, unclaimed
from graphdiff.edits.idiom_edits import idiom_edits
from graphdiff.edits.kept_nodes import kept_node_edits
from graphdiff.edits.norm_placement import with_norms_placed
from graphdiff.edits.place import Fixed
from graphdiff.edits.recognisers import structural_edits
from graphdiff.edits.rewrites import with_rewrites_folded
from graphdiff.progress import announce

_MOST_BETWEEN_STRANGERS = 8  # groups; more than these between unrelated models are noise


def find_edits(comparison: Comparison) -> list[Group]:
    """Each change is in exactly one edit."""
    if not comparison.changes:
        return []
    everything = tuple(range(len(comparison.changes)))
    if not comparison.parameters_only and not (comparison.old.nodes and comparison.new.nodes):
        return grouped([Edit(WholeModel(comparison.changes[0].kind == ADDED), (Fixed.MODEL,), everything)])
    announce("grouping the changes")
    conversions = attempt(conversion_edits, Context(comparison)) if comparison.shows.conversions else None
    groups = grouped(_beside(comparison, conversions) if conversions else _edits(comparison))
    if comparison.shares_little and len(groups) > _MOST_BETWEEN_STRANGERS:
        return grouped([Edit(OtherModel(), (Fixed.MODEL,), everything)])
    return groups


def _beside(comparison: Comparison, conversions: list[Edit]) -> Iterator[Edit]:
    """The other changes are read as if the conversions had not happened."""
    yield from conversions
    claimed = {number for edit in conversions for number in edit.changes}
    rest = [number for number in range(len(comparison.changes)) if number not in claimed]
    for edit in _edits(replace(comparison, changes=[comparison.changes[number] for number in rest])):
        changes, effects = (tuple(rest[number] for number in part) for part in (edit.changes, edit.effects))
        yield Edit(edit.fact, edit.where, changes, effects, edit.remarks)


def _edits(comparison: Comparison) -> list[Edit]:
    if not comparison.changes:
        return []
    context = Context(comparison)
    structural = idiom_edits(context) + structural_edits(context)
    drafts = structural + (attempt(kept_node_edits, context, structural) or [])
    drafts += unclaimed(context, drafts)
    for retell in (with_norms_placed, with_settings_named, with_rewrites_folded, with_authors_words):
        drafts = attempt(retell, context, drafts) or drafts
    return [draft.frozen() for draft in drafts]
