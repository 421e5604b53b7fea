"""Layers or plain ops were added or removed, from the most particular reading to the most general."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Head, Layers, NamedModule, Ops
from graphdiff.edits.part import RegionPart
from graphdiff.edits.place import Module
from graphdiff.edits.steps import Steps, steps_of
from graphdiff.graph.model import OUTPUT
from graphdiff.graph.ops import ADD, MUL, NO_LAYERS


def recognise_idiom(part: RegionPart) -> EditDraft | None:
    """Return the edit if the ops are one idiom, such as squeeze-and-excitation or a rotary embedding."""
    if not part.ops or part.ends:
        return None
    steps = steps_of(part.graph, part.ops)
    if not steps or not all(layer.idiom for layer in steps.layers) or len(set(steps.layers)) > 1:
        return None
    return EditDraft(Layers(part.is_new, Steps(steps.layers[:1])), part.where())


def recognise_module(part: RegionPart) -> EditDraft | None:
    """Return the edit if the ops are one small module whose class says more than they do, such as a LayerScale."""
    homes = {part.nodes[index].module for index in part.ops}
    module = homes.pop() if len(homes) == 1 else None
    if not module or part.ends or part.modules.covering(part.state) not in ([], [module]):
        return None
    own = part.graph.glossary.modules.get(module)
    other_glossary = part.other.graph.glossary
    other_may_have_it = other_glossary.modules.get(module) or not other_glossary.kinds
    is_in_both = other_may_have_it and module in part.context.modules_with_ops[part.other]
    is_one_layer = len(part.ops) == 1 and part.nodes[part.ops[0]].op not in NO_LAYERS
    if not own or is_in_both or is_one_layer or (part.state and part.modules.lookalike(module)):
        return None
    return EditDraft(NamedModule(part.is_new, own.name, steps_of(part.graph, part.ops)), [Module(module)])


def recognise_head(part: RegionPart) -> EditDraft | None:
    """Return the edit if the layers lead to an output of their own."""
    if not part.layers or not any(part.nodes[index].role == OUTPUT for index in part.ends):
        return None
    return EditDraft(Head(part.is_new, steps_of(part.graph, part.ops)), part.where())


def recognise_layers(part: RegionPart) -> EditDraft | None:
    """Return the edit if there are any layers, in line or as a residual branch."""
    if not part.layers:
        return None
    is_residual = part.is_residual()
    steps = steps_of(part.graph, part.ops[:-1] if is_residual else part.ops)
    return EditDraft(Layers(part.is_new, steps, is_residual), part.where())


def recognise_ops(part: RegionPart) -> EditDraft | None:
    """Return the edit if there are any ops."""
    if not part.ops:
        return None
    end = part.nodes[part.ends[0]].role if part.ends else None
    only = part.nodes[part.ops[0]] if len(part.ops) == 1 else None
    constant = only.attr("constant") if only and only.op in (ADD, MUL) and not end else None
    is_unseen = bool(only and only.op == ADD and len(only.inputs) == 1 and part.graph.shows.only_gradient_paths)
    return EditDraft(Ops(part.is_new, steps_of(part.graph, part.ops), end, constant, is_unseen), part.where())
