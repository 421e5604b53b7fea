"""Find transforms, such as exporting or quantising, which touch most nodes of a model and are still one edit each."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from graphdiff.compare.comparison import (
    ADDED,
    MODIFIED,
    REMOVED,
    REPLACED,
    REWIRED,
    Change,
    Comparison,
    Setting,
    Version,
)
from graphdiff.compare.weights.stored_values import kept_its_weight
from graphdiff.edits import packing
from graphdiff.edits.context import Context
from graphdiff.edits.edit import Edit, merged
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.transforms import Exported, NormsFolded, OpenSizes, Optimised, Precision, Transform
from graphdiff.edits.place import Fixed
from graphdiff.edits.tree_ensembles import ensemble_edits
from graphdiff.graph import details, ops, tolerances
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.model import INPUT, PARAMETER, STATE_ROLES, Node
from graphdiff.graph.names import parent

_OF_PRECISION = ("dtype", ops.QUANTIZED, ops.SCALES, ops.MASK_VALUES, ops.CAST_THROUGH, "accuracy_level", ops.QUANTISER)
_KEPT_BY_EXPORTERS = (ops.WEIGHTED | ops.ATTENTION | ops.ACTIVATION_STEPS | ops.NO_LAYERS | ops.COMPARISONS) - {ops.GLU}
_KEPT_BY_EXPORTERS |= {ops.MATMUL, ops.MEAN, ops.SQRT, ops.INTERPOLATE}
_KEPT_BY_EXPORTERS |= {"sum", "abs", "log", "sin", "cos", "log_softmax"}
_Found = tuple[Fact, list[int]] | None  # a transform, and the numbers of its changes


def transform_edits(context: Context) -> list[Edit]:
    """Return the transforms between two versions of which one or both are exported, and claim their changes."""
    has_one_export = not context.comparison.shows.conversions
    recognisers = [_precision, _exported] if has_one_export else [_precision, _folded_norms, _open_sizes, _optimised]
    found = (recognise(context) for recognise in recognisers)
    edits = []
    for fact, numbers in filter(None, found):
        if own := set(numbers) - context.claimed:
            edits.append(Edit(fact, (Fixed.MODEL,), tuple(sorted(own))))
        context.claimed.update(numbers)
    return [*edits, *ensemble_edits(context)]


def module_transform_edits(context: Context) -> list[Edit]:
    """Return the one edit of a PyTorch model that was quantised or fused, or none."""
    old, new = context.old, context.new
    is_quantised = any(
        b >= 0 and packing.is_quantised(x, new.nodes[b]) for x, b in zip(old.nodes, old.partner, strict=True)
    )
    lone_norms = (
        (side, index)
        for side in (old, new)
        for index, node in enumerate(side.nodes)
        if node.op == ops.BATCH_NORM and side.is_alone(index)
    )
    is_fused = any(packing.was_fused(side, context.other(side), index) for side, index in lone_norms)
    is_packed = is_quantised and any(node.attr(ops.QUANTISER) == ops.PACKED for node in (*old.nodes, *new.nodes))
    found: list[_Found] = []
    if is_quantised:
        found.append(_precision(context))
    if is_fused or is_packed:
        found.append(_folded_norms(context))
    transforms = list(filter(None, found))
    if not transforms:
        return []
    numbers = {number for _, own in transforms for number in own}
    numbers.update(packing.packing_changes(context))
    first_fact, _ = transforms[0]
    return [Edit(first_fact, (Fixed.MODEL,), tuple(sorted(numbers)))]


def _modified(context: Context, fits: Callable[[Setting], bool]) -> list[int]:
    """Return the numbers of the unclaimed changes that only alter settings which fit."""
    return [n for n, change in context.open_changes() if change.kind == MODIFIED and all(map(fits, change.settings))]


def _optimised(context: Context) -> _Found:
    old, new = context.old.graph.facts, context.new.graph.facts
    numbers = _modified(context, lambda setting: setting.key == ops.FUSED_OPS) + _spelling(context)
    return Optimised((), (), old.is_optimised, new.is_optimised, new.fused_ops), numbers


def _exported(context: Context) -> _Found:
    return Exported((), (), context.new.graph.shows.conversions), _spelling(context)


def with_decompositions_joined(comparison: Comparison, edits: list[Edit]) -> list[Edit]:
    """Return the edits, with those that only write an op as simpler ones as a part of the export."""
    if not comparison.data_paths or comparison.shows.conversions:
        return edits
    is_new_the_export, paths = comparison.new.graph.shows.conversions, comparison.data_paths

    def is_spelling(edit: Edit) -> bool:
        if isinstance(edit.fact, Transform):
            return isinstance(edit.fact, Exported)
        changes = [paths.changes[number] for number in edit.all_changes if number < len(paths.changes)]
        removed = {paths.old.nodes[change.old].op for change in changes if change.kind in (REMOVED, REPLACED)}
        added = {paths.new.nodes[change.new].op for change in changes if change.kind in (ADDED, REPLACED)}
        whole, steps = (removed, added) if is_new_the_export else (added, removed)
        return bool(whole and steps) and all(map(_is_composite, whole)) and all(map(_is_plain_step, steps))

    spelling = [edit for edit in edits if is_spelling(edit)]
    joined = [merged(Exported((), (), is_new_the_export), spelling, [Fixed.MODEL])] if spelling else []
    return [edit for edit in edits if edit not in spelling] + joined


def _is_composite(op: str | None) -> bool:
    """Return True unless exporters are known to keep this op as one."""
    return bool(op) and op not in _KEPT_BY_EXPORTERS and ops.family(op) != ops.Family.POOLING and not ops.is_dropout(op)


def _is_plain_step(op: str | None) -> bool:
    return bool(op) and op not in ops.WEIGHTED and not ops.is_dropout(op)


def _spelling(context: Context) -> list[int]:
    """Return the changes that are off the data paths, if those were compared."""
    paths = context.comparison.data_paths
    return list(range(len(paths.changes), len(context.changes))) if paths else []


def _precision(context: Context) -> _Found:
    """Return the change to another number type and its changes, or None."""
    old, new = context.old, context.new
    pairs = ((old.nodes[a], new.nodes[b]) for a, b in enumerate(old.partner) if b >= 0)
    weights = [(x, y) for x, y in pairs if y.role == PARAMETER and x.role in STATE_ROLES]
    of_layers = {new.nodes[source] for node in new.nodes if node.op in ops.WEIGHTED for source in node.inputs}
    matrices = [(x, y) for x, y in weights if len(y.shape or ()) > 1 and y in of_layers] or weights
    kinds = Counter(
        (_unsigned_as_signed(x), _unsigned_as_signed(y)) for x, y in matrices if x.attr("dtype") != y.attr("dtype")
    )
    if not kinds:
        return None
    (before, after), _ = kinds.most_common(1)[0]
    numbers = _modified(context, lambda s: s.key in _OF_PRECISION or _is_rounded(s))
    lone = {
        side: {i for i in range(len(side.nodes)) if side.is_alone(i) and _is_implied(context, side, i)}
        for side in (old, new)
    }
    numbers += _with_rewirings(context, lone[old], lone[new])
    modules = {new.nodes[source]: node.module for node in new.nodes for source in node.inputs}
    layers: dict[str, bool] = {}
    for x, y in matrices:
        name = modules.get(y) if y.attr(ops.QUANTISER) else parent(y.name or "") or modules.get(y)
        layers[name or y.key] = layers.get(name or y.key) or x.attr("dtype") != y.attr("dtype")
    has_activations = any(node.attr(ops.QUANTIZED) or _is_quantising(node) for node in new.nodes)
    return Precision(*_left_out_or_reached(layers), before, after, has_activations), numbers


def _is_quantising(node: Node) -> bool:
    return node.op == ops.CAST and (node.attr("dtype") or "").startswith(("qint", "quint"))


def _unsigned_as_signed(node: Node) -> str:
    return (node.attr("dtype") or "").removeprefix("u")


def _is_rounded(setting: Setting) -> bool:
    """Return True if a setting's numbers differ only as half precision would round them."""
    before, after = (text.strip("[]…, ").split(", ") for text in (setting.old, setting.new))
    try:
        close = (
            math.isclose(float(x), float(y), rel_tol=tolerances.HALF_PRECISION, abs_tol=1e-7)
            or max(float(x), float(y)) < MASKED_BELOW
            for x, y in zip(before, after, strict=True)
        )
        return all(close) and setting.key in ("constant", "value", "other", "eps", "min", "max", details.VALUES)
    except ValueError:
        return False


def _is_implied(context: Context, side: Version, index: int) -> bool:
    """Return True for a cast, or for a limit that the other side gets from its quantised range."""
    node = side.nodes[index]
    if node.op not in (ops.RELU, ops.RELU6, ops.CLAMP) or (source := side.partner[node.inputs[0]]) < 0:
        return _is_quantising(node) or (node.op == ops.CAST and "float" in (node.attr("dtype") or ""))
    quantised = context.other(side).nodes[source].attr(ops.QUANTIZED) or ""
    return bool(quantised) if node.op == ops.CLAMP else quantised.endswith(ops.FROM_ZERO)


def _folded_norms(context: Context) -> _Found:
    """Return the folding of batch norms into the layers before them, or its undoing, with its changes."""
    for side in (context.old, context.new):
        other = context.other(side)
        norms = {index: node for index, node in enumerate(side.nodes) if node.op == ops.BATCH_NORM}
        hosts = {}  # by each folded norm, the other side's layer that took it in
        for index, norm in norms.items():
            if not side.is_alone(index):
                continue
            layer = side.partner[norm.inputs[0]]
            if layer >= 0 and _has_bias(other.nodes[layer]) and not kept_its_weight(context.comparison, other, layer):
                hosts[index] = other.nodes[layer]
        if not hosts:
            continue
        tensors = {s for index in hosts for s in norms[index].inputs if side.nodes[s].role in STATE_ROLES}
        own = tensors.union(hosts)
        biases = {layer.inputs[2] for layer in hosts.values() if other.is_alone(layer.inputs[2])}
        reach = _left_out_or_reached({norm.module or norm.key: index in hosts for index, norm in norms.items()})
        if side is context.old:
            return NormsFolded(*reach, is_folded=True), _with_rewirings(context, own, biases)
        return NormsFolded(*reach, is_folded=False), _with_rewirings(context, biases, own)
    return None


def _has_bias(layer: Node) -> bool:
    return layer.op in ops.LINEAR_MAPS and len(layer.inputs) == 3


def _open_sizes(context: Context) -> _Found:
    numbers = _modified(context, lambda setting: setting.key == ops.OPEN_SIZES)
    pairs = [context.comparison.nodes_of(context.changes[number]) for number in numbers]
    ends = [pair for pair in pairs if pair[1] and pair[1].role == INPUT] or pairs
    before, after = (_sizes(pair[side] for pair in ends) for side in (0, 1))
    return (OpenSizes(before, after), numbers) if numbers else None


def _sizes(nodes: Iterable[Node | None]) -> tuple[str, ...]:
    texts = (node.attr(ops.OPEN_SIZES) or "" for node in nodes if node)
    return tuple(dict.fromkeys(size for text in texts for size in text.split(", ") if size))


def _left_out_or_reached(layers: dict[str, bool]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the layers that a transform left out and those that it reached, with the longer list empty."""
    left_out = tuple(name for name, is_done in layers.items() if not is_done)
    reached = tuple(name for name, is_done in layers.items() if is_done)
    return (left_out, ()) if len(left_out) <= len(reached) else ((), reached)


def _with_rewirings(context: Context, removed: Collection[int], added: Collection[int]) -> list[int]:
    """Return the changes of these nodes, and of each reader that has the same sources once they are skipped."""

    def sources(side: Version, index: int, skipped: Collection[int]) -> list[int]:
        found = []
        for source in side.nodes[index].inputs:
            while source in skipped and side.nodes[source].inputs:
                source = side.nodes[source].inputs[0]
            if source not in skipped:
                found.append(source)
        return found

    def follows(change: Change) -> bool:
        if change.kind != REWIRED:
            return (change.kind == REMOVED and change.old in removed) or (change.kind == ADDED and change.new in added)
        before = [context.old.partner[source] for source in sources(context.old, change.old, removed)]
        after = sources(context.new, change.new, added)
        return before == after or (ops.is_commutative(context.new.nodes[change.new]) and before[::-1] == after)

    return [number for number, change in context.open_changes() if follows(change)]
