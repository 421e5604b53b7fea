"""List changes plainly where they cannot be read as an edit, so that a report never fails for want of a title."""

import os
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.base import PlainChanges
from graphdiff.edits.steps import op_at

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def attempt(read: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result | None:
    """Return what `read` returns, or None if it fails on an odd graph, such as a convolution with no kernel."""
    try:
        return read(*args, **kwargs)
    except (ArithmeticError, LookupError, ValueError, StopIteration):
        if os.environ.get("GRAPHDIFF_DEBUG"):
            raise
        return None


def plain_draft(context: Context, numbers: Iterable[int]) -> EditDraft:
    """Return a draft that only lists these changes, by their kind and op."""
    changes = {number: context.changes[number] for number in numbers}
    nodes = [(context.new, c.new) if c.new >= 0 else (context.old, c.old) for c in changes.values()]
    told = ((change.kind, op_at(side.graph, i)) for change, (side, i) in zip(changes.values(), nodes, strict=True))
    return EditDraft(
        PlainChanges(tuple(dict.fromkeys(told))), [context.places(nodes[0][0]).of(nodes[0][1])], list(changes)
    )


def unclaimed_drafts(context: Context, drafts: list[EditDraft]) -> list[EditDraft]:
    """Return a plain draft for each change that is in none of the given drafts."""
    claimed = {number for draft in drafts for number in draft.changes + draft.effects}
    return [plain_draft(context, [number]) for number in range(len(context.changes)) if number not in claimed]
