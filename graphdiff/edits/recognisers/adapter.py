"""Two layers through a narrow middle, beside or behind a kept layer: LoRA, or an adapter."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Adapter
from graphdiff.edits.facts.remarks import BaseFrozen
from graphdiff.edits.part import RegionPart
from graphdiff.edits.place import Place, modules
from graphdiff.edits.regions import Region
from graphdiff.graph.operands import weight_of
from graphdiff.graph.ops import ACTIVATIONS, ADD, LINEAR_MAPS, NORMS


def recognise(region: Region) -> EditDraft | None:
    draft = _adapter_edit(region.added)
    if not draft:
        return _adapter_edit(region.removed)
    if region.removed.state:
        draft.remark(BaseFrozen())
    return draft


def _adapter_edit(part: RegionPart) -> EditDraft | None:
    rank = _rank(part)
    if rank is None:
        return None
    ops = {part.nodes[index].op for index in part.ops}
    if ADD not in ops or ops & NORMS:
        return None
    is_lora = not ops & ACTIVATIONS
    if not is_lora and len(part.entries()) < 2 and part.modules.repeats(part.ops)[1]:
        return None  # it is one more residual block in a run of equal ones
    return EditDraft(Adapter(part.is_new, is_lora, rank), _adapted_layers(part, is_lora) or part.where())


def _rank(part: RegionPart) -> int | None:
    """Return the width of the middle if the layers are pairs that narrow the data to it and widen it again."""
    layers = {index: weight for index in part.ops if (weight := weight_of(part.graph, index))}
    shapes = list({id(weight): weight.shape or () for weight in layers.values()}.values())  # a shared weight once
    if not shapes or len(shapes) % 2 or any(part.nodes[index].op not in LINEAR_MAPS for index in layers):
        return None
    ranks = set()
    for down, up in zip(shapes[::2], shapes[1::2], strict=True):
        if down[0] != up[1] or down[0] >= max(down[1], up[0]):
            return None
        ranks.add(down[0])
    return ranks.pop() if len(ranks) == 1 else None


def _adapted_layers(part: RegionPart, is_lora: bool) -> list[Place]:
    """Return the places of the layers that the adapter is attached to."""
    names = [name for index in part.state if (name := part.nodes[index].name)]
    before_lora = [name.partition("lora")[0].rstrip(".") for name in names if "lora" in name]
    named = [module for module in before_lora if module] or part.modules.covering(part.state)
    if named or not is_lora:
        return modules(named)
    joins = [index for index in part.ops if part.nodes[index].op == ADD]
    bases = [s for index in joins for s in part.nodes[index].inputs if not part.version.is_alone(s)]
    return [part.context.places(part.other).of(part.version.partner[base]) for base in bases]
