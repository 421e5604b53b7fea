"""Tell from two snapshots whether old checkpoints load, and whether looking for a conversion is worth its time."""

import math
from collections import Counter

from graphdiff.graph import ops, tolerances
from graphdiff.graph.distance import gap
from graphdiff.graph.model import STATE_ROLES, Graph, Node, Shape
from graphdiff.graph.probe import Probe, Trace

LAYOUT_OPS = ops.REARRANGING | ops.CONCATENATIONS | ops.SPLITS | {ops.SLICE, "neg"}


def checkpoint_names(node: Node) -> list[str]:
    """Return the keys that a checkpoint saves this tensor under. A tied tensor has several."""
    if node.role not in STATE_ROLES or not node.name or node.attr("persistent") == "False":
        return []
    return [node.name, *filter(None, (node.attr("tied") or "").split(", "))]


def loads_as_it_is(old: Graph, new: Graph) -> bool:
    return _shapes(old) == _shapes(new)


def may_need_converting(old: Graph, new: Graph) -> bool:
    """Return True if a conversion could tell more than the two probes do."""
    if not (old.probe and new.probe and has_runs(old) and has_runs(new)):
        return False
    before, after = _shapes(old), _shapes(new)
    if before == after:
        return _is_untied(old, new) or (not give_the_same(old.probe, new.probe) and has_other_layout(old, new))
    return not any(_is_resized(before[key], after[key]) for key in before.keys() & after)


def has_other_layout(old: Graph, new: Graph) -> bool:
    """Return True if the models arrange values otherwise, or compute otherwise from a weight alone."""
    return _layout(old) != _layout(new)


def _layout(graph: Graph) -> Counter[tuple[object, ...]]:
    nodes, found = graph.nodes, Counter[tuple[object, ...]]()
    for node in nodes:
        sources = [nodes[source] for source in node.inputs]
        is_on_weight = len(sources) == 1 and (sources[0].role in STATE_ROLES or sources[0].op in ops.LOOK_UPS)
        if node.op in LAYOUT_OPS or (node.op and is_on_weight):
            found[node.op, str(node.attrs), *(source.shape for source in sources)] += 1
        elif any(source.role in STATE_ROLES and _is_square(source.shape) for source in sources):
            found[node.op, node.attr("weight_transposed")] += 1
    return found


def _is_square(shape: Shape | None) -> bool:
    """Return True for a matrix whose shape does not show that it is transposed."""
    return shape is not None and len(shape) == 2 and shape[0] == shape[1]


def _shapes(graph: Graph) -> dict[str, Shape]:
    return {key: node.shape or () for node in graph.nodes for key in checkpoint_names(node)}


def _is_untied(old: Graph, new: Graph) -> bool:
    before, after = (sum(len(checkpoint_names(node)[1:]) for node in graph.nodes) for graph in (old, new))
    return after < before


def _is_resized(old: Shape, new: Shape) -> bool:
    """Return True if a layer reads another number of features, which no layout explains."""
    return len(old) == len(new) > 1 and old[1:] != new[1:] and math.prod(old) != math.prod(new)


def has_runs(graph: Graph) -> bool:
    probe = graph.probe
    return bool(probe and probe.by_name and not probe.obstacle and not probe.has_only_first_run)


def give_the_same(old: Probe, new: Probe) -> bool:
    """Return True if the outputs of the first runs look alike. It only tells whether further work is worth its time."""
    return look_alike(old.by_name, new.by_name)


def look_alike(old: Trace | None, new: Trace | None) -> bool:
    before, after = ([sketch for _, sketch in each.outputs] if each else [] for each in (old, new))
    return len(before) == len(after) and max(map(gap, before, after), default=0) < tolerances.FIRST_RUN_IN_FLOAT32
