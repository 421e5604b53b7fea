"""A group of edits in the words of a report."""

from dataclasses import dataclass

from graphdiff.compare.comparison import Comparison
from graphdiff.compare.runs.caveats import OLD_UNKNOWN
from graphdiff.edits.edit import Edit, Group
from graphdiff.edits.facts.base import Presence
from graphdiff.edits.facts.remarks import SameResults
from graphdiff.edits.facts.wiring import SkipRewired
from graphdiff.graph.costs import Cost
from graphdiff.graph.lines import SourceLine
from graphdiff.wording import titles
from graphdiff.wording.costs import cost_change_text
from graphdiff.wording.places import fold_places


@dataclass(frozen=True)
class Finding:
    kind: str
    sign: str  # +, -, ~, or = for a rewrite with the same results
    title: str
    where: str
    changes: tuple[int, ...]
    growth: int  # in trainable elements
    edits: tuple[Edit, ...]
    cost: Cost | None = None  # what was gained; negative if lost
    source: SourceLine | None = None
    variant: str = ""  # if only that shows the edit as it is told

    @property
    def keeps_results(self) -> bool:
        return self.sign == "=" if self.variant else self.edits[0].keeps_results

    def one_line(self) -> str:
        cost = cost_change_text(self.cost)
        return f"{self.where}: {self.title}" + (f" ({cost})" if cost else "")


def sign_of(group: Group) -> str:
    fact = group.edits[0].fact
    shared = fact.group_key() if isinstance(fact, SkipRewired) else fact
    sign = "~" if not isinstance(shared, Presence) else "+" if shared.added else "-"
    is_at_fault = any(isinstance(each, SameResults) and each.is_only_in_one_pass for each in group.edits[0].remarks)
    return "=" if group.edits[0].keeps_results and not is_at_fault else sign


def finding_of(comparison: Comparison, group: Group, cost: Cost | None, source: SourceLine | None) -> Finding:
    fact, sign = group.edits[0].fact, sign_of(group)
    growth = sum(comparison.growth(comparison.changes[number]) for number in group.changes)
    title, where = titles.title(group), fold_places(group.where)
    if any(note.caveat in OLD_UNKNOWN for note in comparison.notes):
        sign, title = "~", "any part may have changed"
    return Finding(fact.kind, sign, title, where, group.changes, growth, group.edits, cost, source)
