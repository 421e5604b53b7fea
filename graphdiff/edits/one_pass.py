"""Mark an edit that keeps the results of one pass, where a scenario first differs at that very edit."""

from collections.abc import Iterable

from msgspec.structs import replace

from graphdiff.compare.comparison import Comparison
from graphdiff.edits.edit import Edit
from graphdiff.edits.facts.remarks import SameResults
from graphdiff.graph.names import is_within


def with_scenario_doubts(comparison: Comparison, edits: Iterable[Edit]) -> list[Edit]:
    """Return the edits. One that equals a marked edit is marked too, since a scenario names only the first place."""
    edits, places = list(edits), {each.diverges_at or "" for each in comparison.regressions.values()}

    def is_at_fault(edit: Edit) -> bool:
        modules = {comparison.node_of(comparison.changes[number]).module or "" for number in edit.changes}
        return any(is_within(module, place) or is_within(place, module) for module in modules for place in places)

    def marked(edit: Edit) -> Edit:
        remarks = (replace(r, is_only_in_one_pass=True) if isinstance(r, SameResults) else r for r in edit.remarks)
        return replace(edit, remarks=tuple(remarks))

    at_fault = {edit.group_key() for edit in edits if places and edit.keeps_results and is_at_fault(edit)}
    return [marked(edit) if at_fault and edit.group_key() in at_fault else edit for edit in edits]
