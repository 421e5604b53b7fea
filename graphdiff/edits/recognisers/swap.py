"""Some ops took the place of others."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import ModuleRewritten, Rejoined, Swapped
from graphdiff.edits.place import Module
from graphdiff.edits.regions import Region
from graphdiff.edits.skips import skips_to
from graphdiff.edits.steps import op_at, steps_of, traded_ops
from graphdiff.graph.model import Graph
from graphdiff.graph.names import common_module
from graphdiff.graph.operands import data_of
from graphdiff.graph.ops import BLENDS, CAT, Family, spec


def recognise(region: Region) -> EditDraft | None:
    gone, come = region.removed, region.added
    before, after = region.old_ops, region.new_ops
    if not before or not after:
        return None
    old, new = steps_of(gone.graph, before), steps_of(come.graph, after)
    if len(before) == len(after) == 1:
        where = [come.places.of(after[0])]
        ends = gone.nodes[before[0]], come.nodes[after[0]]
        if CAT in (ends[0].op, ends[1].op) and _joins_skip(gone.graph, before[0]) and _joins_skip(come.graph, after[0]):
            return EditDraft(Rejoined(op_at(gone.graph, before[0]), op_at(come.graph, after[0])), where)
        was, now = (spec(node.op).family for node in ends)
        is_alike = was == now and now in (Family.ACTIVATION, Family.NORMALIZATION)
        return EditDraft(Swapped(old, new, now if is_alike else None), where)
    modules = [module for index in after if (module := come.places.module(index))]
    modules = modules or [module for index in before if (module := gone.places.module(index))]
    place = Module(common_module(modules) or modules[0]) if modules else come.places.of(after[0])
    if (old.is_partial or new.is_partial) and not any(layer.idiom or layer.widths for layer in old.layers + new.layers):
        kind = come.graph.glossary.modules.get(common_module(modules))
        traded = traded_ops(region.context.comparison, region.context.changes_at(region.changes))
        return EditDraft(ModuleRewritten(kind.name if kind else None, *traded), [place])
    return EditDraft(Swapped(old, new), [place])


def _joins_skip(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    return node.op in BLENDS and len(node.inputs) == 2 and any(skips_to(graph, s, index) for s in data_of(graph, index))
