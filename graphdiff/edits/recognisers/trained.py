"""Layers that only one backward pass shows. They may have been removed, frozen or detached."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Trained
from graphdiff.edits.part import RegionPart
from graphdiff.edits.place import Module, Place, Span, modules
from graphdiff.edits.regions import Region
from graphdiff.edits.steps import layer_at
from graphdiff.graph.names import stem
from graphdiff.graph.operands import state_of
from graphdiff.graph.ops import BMM, CONCATENATIONS


def recognise(part: RegionPart) -> EditDraft | None:
    if not part.graph.shows.only_gradient_paths or not part.state or part.context.comparison.parameters_only:
        return None
    # Layers that nothing kept feeds are the front of the model, or of one of its branches.
    is_front = not part.is_new and (not part.entries() or part.holders() or _is_cut_off(part))
    return _trained_edit(part) if not part.ops or is_front else None


def recognise_frozen_linear(region: Region) -> EditDraft | None:
    """Recognise a frozen linear layer, which PyTorch may run as a batched product."""
    gone, come = region.removed, region.added
    if not gone.graph.shows.only_gradient_paths or not region.replaced or not gone.state or come:
        return None
    return _trained_edit(gone) if all(come.nodes[change.new].op == BMM for change in region.replaced) else None


def _is_cut_off(part: RegionPart) -> bool:
    """Return True if a branch is gone although the op that it led to is still there, as after detach()."""
    users = (user for user in part.kept_readers(part.ops) if part.nodes[user].op not in CONCATENATIONS)
    return any(len(part.other.nodes[part.version.partner[u]].inputs) < len(part.nodes[u].inputs) for u in users)


def _trained_edit(part: RegionPart) -> EditDraft | None:
    layers = sorted({*part.holders(), *part.layers})
    distinct = sorted({tuple(map(id, state_of(part.graph, index))): index for index in layers[::-1]}.values())
    if not distinct:
        return None
    only = layer_at(part.graph, distinct[0]) if len(distinct) == 1 else None
    return EditDraft(
        Trained(part.is_new, len(distinct), only, ops_stay=not part.ops), _places_of_layers(part, distinct)
    )


def _places_of_layers(part: RegionPart, layers: list[int]) -> list[Place]:
    named = part.modules.covering(part.state)
    if not named:
        first, final = part.places.of(layers[0]), part.places.of(layers[-1])
        return [Span(first, final) if len(layers) > 1 else first]
    if len(named) > 3 and len(set(map(stem, named))) > 1:
        return [Span(Module(named[0]), Module(named[-1]))]
    return modules(named)
