"""Tell the edits that only arrange values otherwise together with their cause, or as one."""

from msgspec.structs import replace

from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit, merged
from graphdiff.edits.facts.parts import ModuleRewritten
from graphdiff.edits.facts.values import Transposed
from graphdiff.edits.steps import traded_ops
from graphdiff.graph import ops

_READING = ops.REARRANGING | set(ops.MULTIPLY_ADDS)
_ARRANGING = ops.REARRANGING | ops.SPLITS | {ops.SLICE, ops.ITEM}


def explain_transposition(context: Context, edits: list[Edit]) -> list[Edit]:
    """Return the edits, with the ops that read a transposed weight accordingly as effects of that edit."""
    by_reader: dict[tuple[bool, int], Edit] = {}  # by whether the reader is in the new graph, and its index
    for edit in edits:
        if isinstance(edit.fact, Transposed):
            change = context.changes[edit.changes[0]]
            by_reader |= {(False, a): edit for a in context.old.consumers[change.old]}
            by_reader |= {(True, b): edit for b in context.new.consumers[change.new]}
    if not by_reader:
        return edits
    joined: dict[Edit, tuple[int, ...]] = {}  # the changes that each transposition takes in
    rest = []
    for edit in edits:
        changes = context.changes_at(edit.changes)
        owners = (by_reader.get((True, change.new)) or by_reader.get((False, change.old)) for change in changes)
        owner = next(filter(None, owners), None)
        nodes = (node for change in changes for node in context.comparison.nodes_of(change) if node)
        if owner and all(node.op in _READING for node in nodes):
            joined[owner] = joined.get(owner, ()) + edit.all_changes
        else:
            rest.append(edit)
    return [replace(edit, effects=edit.effects + joined[edit]) if edit in joined else edit for edit in rest]


def explain_layout_ops(context: Context, edits: list[Edit]) -> list[Edit]:
    """Return the edits, with a port's many added and removed reshapes and slices as one."""
    if not context.comparison.results.is_converted:
        return edits
    open_edits = (edit for edit in edits if not edit.keeps_results)
    arranging = [edit for edit in open_edits if all(node.op in _ARRANGING for node in context.nodes_at(edit.changes))]
    if len({edit.fact.group_key() for edit in arranging}) < 2:
        return edits
    traded = traded_ops(context.comparison, context.changes_at(n for edit in arranging for n in edit.changes))
    return [*(edit for edit in edits if edit not in arranging), merged(ModuleRewritten(None, *traded), arranging)]
