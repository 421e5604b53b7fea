"""One small module was added or removed whose class says more than its ops, such as a LayerScale."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import NamedModule
from graphdiff.edits.part import RegionPart
from graphdiff.edits.place import Module
from graphdiff.edits.steps import steps_of
from graphdiff.graph.ops import NO_LAYERS


def recognise(part: RegionPart) -> EditDraft | None:
    homes = {part.nodes[index].module for index in part.ops}
    module = homes.pop() if len(homes) == 1 else None
    if not module or part.ends or part.modules.covering(part.state) not in ([], [module]):
        return None
    own, other = (graph.glossary.modules.get(module) for graph in (part.graph, part.other.graph))
    is_in_both = (other or not part.other.graph.glossary.kinds) and module in part.context.modules_with_ops[part.other]
    is_one_layer = len(part.ops) == 1 and part.nodes[part.ops[0]].op not in NO_LAYERS
    if not own or is_in_both or is_one_layer or (part.state and part.modules.lookalike(module)):
        return None
    return EditDraft(NamedModule(part.is_new, own.name, steps_of(part.graph, part.ops)), [Module(module)])
