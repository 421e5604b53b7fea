"""Bring snapshots of different formats to what both could record, so that the two can be compared."""

from dataclasses import replace

from msgspec import structs

from graphdiff.graph.model import INPUT, OP, Graph, Node
from graphdiff.graph.probe import PROBE_VERSION, Probe


def upgraded(probe: Probe | None) -> Probe | None:
    """Return a stored probe in the present version. What it lacks becomes a fact of its own."""
    if not probe or probe.version >= PROBE_VERSION:
        return probe
    return structs.replace(probe, version=PROBE_VERSION, is_upgraded=True, has_only_first_run=probe.version == 1)


def shareable(graph: Graph) -> Graph:
    """Return the graph without what could give an input back, such as the runs that saw a small one's own values."""
    if not graph.probe or not (graph.probe.shareable or graph.probe.kept_inputs):
        return graph
    return replace(graph, probe=structs.replace(graph.probe.shareable or graph.probe, kept_inputs={}))


def probed_alike(old: Graph, new: Graph) -> tuple[Graph, Graph]:
    """Return both graphs with their runs on surrogates, if one of them has no others."""
    if any(graph.probe and graph.probe.has_surrogates for graph in (old, new)):
        return shareable(old), shareable(new)
    return old, new


def is_current(graph: Graph) -> bool:
    """Return True for a snapshot of format 3 or later."""
    return bool(graph.probe and not graph.probe.has_only_first_run)


def in_one_format(old: Graph, new: Graph) -> tuple[Graph, Graph]:
    """Return both graphs as the older one's format recorded them."""
    if is_current(old) != is_current(new):
        has_duplicates = any(node.details.same_as is not None for graph in (old, new) for node in graph.nodes)
        old, new = as_format_2(old), as_format_2(new)
        if has_duplicates:
            old, new = _without_repeated_calls(old), _without_repeated_calls(new)
    if old.shows.details and new.shows.details:
        return old, new
    return without_late_buffers(old), without_late_buffers(new)


def as_format_2(graph: Graph) -> Graph:
    """Return the graph as format 2 recorded it, where one tensor that was given twice was one input."""
    if not is_current(graph):
        return graph
    graph = replace(graph, nodes=[_node_as_format_2(node) for node in graph.nodes])
    inputs = graph.having(INPUT)
    duplicates = {index: inputs[first] for index in inputs if (first := graph.nodes[index].details.same_as) is not None}
    for duplicate, first in duplicates.items():  # format 2 kept the last keyword
        graph.nodes[first] = graph.nodes[first].reading([])
        graph.nodes[first].name = graph.nodes[duplicate].name or graph.nodes[first].name
    return (
        graph.keeping([i for i in range(len(graph.nodes)) if i not in duplicates], duplicates) if duplicates else graph
    )


def without_late_buffers(graph: Graph) -> Graph:
    """Return the graph without the buffers that only `forward` fills, which format 1 lacks."""
    kept = [index for index, node in enumerate(graph.nodes) if not node.details.late]
    return graph if len(kept) == len(graph.nodes) else graph.keeping(kept)


def _without_repeated_calls(graph: Graph) -> Graph:
    """Return the graph with equal calls on an input made once. Code may skip one if it gets the same tensor twice."""
    first: dict[object, int] = {}
    duplicates = {}
    for index, node in enumerate(graph.nodes):
        if node.role == OP and len(node.inputs) == 1 and graph.nodes[node.inputs[0]].role == INPUT:
            duplicate = first.setdefault((node.op, node.module, node.shape, str(node.attrs), *node.inputs), index)
            if duplicate != index:
                duplicates[index] = duplicate
    return (
        graph.keeping([i for i in range(len(graph.nodes)) if i not in duplicates], duplicates) if duplicates else graph
    )


def _node_as_format_2(node: Node) -> Node:
    if not (node.details.call or node.details.overwritten or node.op == "tile"):
        return node
    node = node.reading(node.inputs)
    node.add_details(call="", overwritten=False)
    if node.op == "tile" and node.shape and (dims := node.attr("dims")):  # format 2 took these for axes
        axes = [str(int(count) % len(node.shape)) for count in dims.strip("()").split(", ")]
        node.attrs = {"dims": axes[0] if len(axes) == 1 else f"({', '.join(axes)})"}
    return node
