"""Tell a weight that is stored transposed, and the op that reads it accordingly, as one edit."""

from msgspec.structs import replace

from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit
from graphdiff.edits.facts.values import Transposed
from graphdiff.graph import ops

_READING = ops.REARRANGING | set(ops.MULTIPLY_ADDS)


def explain(context: Context, edits: list[Edit]) -> list[Edit]:
    by_reader: dict[tuple[bool, int], Edit] = {}  # by whether the reader is in the new graph, and its index
    for edit in edits:
        if isinstance(edit.fact, Transposed):
            change = context.changes[edit.changes[0]]
            by_reader |= {(False, a): edit for a in context.old.consumers[change.old]}
            by_reader |= {(True, b): edit for b in context.new.consumers[change.new]}
    joined: dict[Edit, tuple[int, ...]] = {}
    rest = []
    for edit in edits:
        changes = context.changes_at(edit.changes) if by_reader else []
        owners = (by_reader.get((True, c.new)) or by_reader.get((False, c.old)) for c in changes)
        nodes = (node for change in changes for node in context.comparison.nodes_of(change) if node)
        if (owner := next(filter(None, owners), None)) and all(node.op in _READING for node in nodes):
            joined[owner] = joined.get(owner, ()) + edit.all_changes
        else:
            rest.append(edit)
    return [replace(edit, effects=edit.effects + joined[edit]) if edit in joined else edit for edit in rest]
