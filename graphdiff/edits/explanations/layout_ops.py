"""In a port, tell the many edits that only arrange values otherwise as one."""

from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit, merged
from graphdiff.edits.facts.parts import ModuleRewritten
from graphdiff.edits.steps import traded_ops
from graphdiff.graph import ops

_ARRANGING = ops.REARRANGING | ops.SPLITS | {ops.SLICE, ops.ITEM}


def explain(context: Context, edits: list[Edit]) -> list[Edit]:
    if not context.comparison.results.is_converted:
        return edits
    open_edits = (edit for edit in edits if not edit.keeps_results)
    arranging = [edit for edit in open_edits if all(node.op in _ARRANGING for node in context.nodes_at(edit.changes))]
    if len({edit.fact.group_key() for edit in arranging}) < 2:
        return edits
    traded = traded_ops(context.comparison, context.changes_at(n for edit in arranging for n in edit.changes))
    return [*(edit for edit in edits if edit not in arranging), merged(ModuleRewritten(None, *traded), arranging)]
