"""The one function from a fact to its words. The files beside this one register a sentence for each fact."""

from functools import singledispatch

from graphdiff.edits.facts.base import Fact, Presence


@singledispatch
def sentence(fact: Fact) -> str:
    """Return the words for a fact. A fact with no sentence of its own is told by its kind."""
    return fact.kind.replace("-", " ")


def added_or_removed(fact: Presence) -> str:
    return "added" if fact.added else "removed"
