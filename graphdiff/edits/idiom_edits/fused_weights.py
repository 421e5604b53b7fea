"""Layers that read the same input became one wider layer, as with q, k and v; or one was split."""

from typing import NamedTuple

from graphdiff.compare.comparison import Version
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.idioms import Fused
from graphdiff.edits.idiom_edits.claims import claim
from graphdiff.edits.place import Module
from graphdiff.edits.steps import layer_at
from graphdiff.graph.idioms.idiom import Walker
from graphdiff.graph.model import PARAMETER
from graphdiff.graph.names import last, parent
from graphdiff.graph.ops import REARRANGING, SPLITS

_SPLITTING = REARRANGING | SPLITS
_Siblings = tuple[str, int, tuple[int, ...]]  # the parent module, the input and the fan-in that layers share


class _Layer(NamedTuple):
    node: int
    module: str
    width: int


def recognise(context: Context) -> list[EditDraft]:
    old, new = _unshared_layers(context, context.old), _unshared_layers(context, context.new)
    drafts = []
    for key in sorted(old.keys() & new.keys()):
        is_fused = len(new[key]) == 1
        parts, (whole, *others) = (old[key], new[key]) if is_fused else (new[key], old[key])
        if others or len(parts) < 2 or sum(part.width for part in parts) != whole.width:
            continue
        layer = layer_at((context.new if is_fused else context.old).graph, whole.node)
        fact = Fused(is_fused, tuple(last(part.module) for part in parts), last(whole.module), layer)
        if changes := claim(context, _with_splitting(context.old, old[key]), _with_splitting(context.new, new[key])):
            drafts.append(EditDraft(fact, [Module(key[0] or whole.module)], changes))
    return drafts


def _unshared_layers(context: Context, version: Version) -> dict[_Siblings, list[_Layer]]:
    """Return the linear layers and convolutions with a parameter whose name the other version lacks."""
    known = {node.name for node in context.other(version).nodes if node.role == PARAMETER}
    unshared = [i for i in version.graph.having(PARAMETER) if (name := version.nodes[i].name) and name not in known]
    if not unshared or known == {None}:
        return {}
    found: dict[_Siblings, dict[int, _Layer]] = {}
    walker = Walker(version.graph)
    for weight in unshared:
        for layer in version.consumers[weight][:1]:
            if shape := walker.weight_shape(layer):
                source = next(map(walker.source, walker.data(layer)), -1)
                shared = source if version is context.new or source < 0 else version.partner[source]
                module = parent(version.nodes[weight].name or "")
                found.setdefault((parent(module), shared, shape[1:]), {})[layer] = _Layer(layer, module, shape[0])
    return {key: list(layers.values()) for key, layers in found.items()}


def _with_splitting(version: Version, layers: list[_Layer]) -> list[int]:
    """Return the layers, the ops that split or rearrange their results, and their parameters."""
    found = [layer.node for layer in layers]
    parameters = [s for index in found for s in version.nodes[index].inputs if version.nodes[s].role == PARAMETER]
    for index in found:
        found += [u for u in version.consumers[index] if version.nodes[u].op in _SPLITTING and u not in found]
    return found + parameters
