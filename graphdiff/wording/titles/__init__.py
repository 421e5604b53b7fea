"""The title of an edit, and of a group of edits."""

from collections.abc import Iterable

from graphdiff.edits.edit import Edit, Group
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.idioms import IdiomChanged, NormMoved
from graphdiff.edits.facts.remarks import BaseFrozen, GradientCut, SameResults
from graphdiff.edits.facts.values import Scaled
from graphdiff.edits.facts.wiring import SkipRewired
from graphdiff.wording.counts import listing
from graphdiff.wording.places import fold_places
from graphdiff.wording.titles import idioms, parts, transforms, values, wiring  # noqa: F401  (they register)
from graphdiff.wording.titles.sentence import sentence

_JOINED_BY: dict[type[Fact], str] = {BaseFrozen: ", ", GradientCut: ": "}


def title(group: Group) -> str:
    """Return the title of a finding: what was edited, in how many places, and whether the results stayed."""
    first = group.edits[0]
    verdict = "".join(f"; {sentence(remark)}" for remark in first.remarks if isinstance(remark, SameResults))
    return _title_without_results(group) + verdict


def _title_without_results(group: Group) -> str:
    first = group.edits[0]
    titles = {_with_remarks(edit.fact, edit.remarks) for edit in group.edits}
    if len(group.edits) == 1 and not isinstance(first.fact, IdiomChanged | SkipRewired):
        return titles.pop()
    shared, remarks = first.group_key()
    if total := first.fact.total([edit.fact for edit in group.edits]):
        return _with_remarks(total, remarks)
    if isinstance(first.fact, SkipRewired):
        count = len(group.where)
    elif isinstance(shared, IdiomChanged | NormMoved | Scaled):
        count = len(set(group.where))
    else:
        count = len(group.edits)
    text = titles.pop() if len(titles) == 1 else _with_remarks(shared, remarks)
    return f"{text}, in {count:,} places" if count > 1 else text


def shared_title(groups: Iterable[Group]) -> str:
    """Return the title of an edit that several models have, with no count of places."""
    edits = [edit for group in groups for edit in group.edits]
    if len(titles := {_with_remarks(edit.fact, edit.remarks) for edit in edits}) == 1:
        return titles.pop()
    first = edits[0]
    remarks = [remark for remark in first.remarks if all(remark in edit.remarks for edit in edits)]
    shared = first.fact.total([edit.fact for edit in edits]) or first.fact.group_key()
    return _with_remarks(first.fact if all(edit.fact == first.fact for edit in edits) else shared, remarks)


def quoted(edits: Iterable[Edit], with_remarks: bool = True) -> str:
    """Return edits with their places, for the message of a rule."""
    told = (f"{fold_places(e.where)}: {_with_remarks(e.fact, e.remarks if with_remarks else ())}" for e in edits)
    return listing(told, 2)


def _with_remarks(fact: Fact, remarks: Iterable[Fact]) -> str:
    """Return a fact's sentence with its remarks, except for those on results."""
    return sentence(fact) + "".join(
        _JOINED_BY.get(type(remark), "; ") + sentence(remark)
        for remark in remarks
        if not isinstance(remark, SameResults)
    )
