"""Two layers through a narrow middle, beside or behind a kept layer: LoRA, or an adapter."""

from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.parts import Adapter
from graphdiff.edits.facts.remarks import BaseFrozen
from graphdiff.edits.part import RegionPart
from graphdiff.edits.place import Place, modules
from graphdiff.edits.regions import Region
from graphdiff.graph.names import parent
from graphdiff.graph.operands import weight_of
from graphdiff.graph.ops import ACTIVATIONS, ADD, LINEAR_MAPS, NORMS


def recognise(region: Region) -> EditDraft | None:
    draft = _adapter_edit(region.added)
    if draft and region.removed.state:
        draft.remark(BaseFrozen())
    return draft or _adapter_edit(region.removed)


def _adapter_edit(part: RegionPart) -> EditDraft | None:
    layers = {index: weight for index in part.ops if (weight := weight_of(part.graph, index))}
    weights = list({id(weight): weight.shape or () for weight in layers.values()}.values())
    if len(weights) % 2 or not weights or any(part.nodes[index].op not in LINEAR_MAPS for index in layers):
        return None
    pairs = list(zip(weights[::2], weights[1::2], strict=True))
    ranks = {down[0] for down, _ in pairs}
    if any(down[0] != up[1] or down[0] >= max(down[1], up[0]) for down, up in pairs) or len(ranks) > 1:
        return None
    ops = {part.nodes[index].op for index in part.ops}
    if ADD not in ops or ops & NORMS:
        return None
    is_lora = not ops & ACTIVATIONS
    if not is_lora and len(part.entries()) < 2 and part.modules.repeats(part.ops)[1]:
        return None  # it is one more residual block in a run of equal ones
    return EditDraft(Adapter(part.is_new, is_lora, ranks.pop()), _adapted_layers(part, is_lora) or part.where())


def _adapted_layers(part: RegionPart, is_lora: bool) -> list[Place]:
    """Return the places of the layers that the adapter is attached to."""
    names = [name for index in part.state if (name := part.nodes[index].name)]
    homes = [parent(name.partition("lora")[0].rstrip(".") + ".") if "lora" in name else "" for name in names]
    named = [home for home in homes if home] or part.modules.covering(part.state)
    if named or not is_lora:
        return modules(named)
    joins = [index for index in part.ops if part.nodes[index].op == ADD]
    bases = [s for index in joins for s in part.nodes[index].inputs if not part.version.is_alone(s)]
    return [part.context.places(part.other).of(part.version.partner[base]) for base in bases]
