"""Read two models alike: at the sizes that one has fixed, and without what the other cannot show."""

import re

from graphdiff.formats.onnx.loading import ParsedModel
from graphdiff.formats.onnx.reading import Reading
from graphdiff.formats.onnx.translate import translate
from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import INPUT, Graph, Shape
from graphdiff.graph.ops import OPEN_SIZES


def read_alike(old: Graph, new: Graph) -> tuple[Graph, Graph]:
    """Return both graphs. One that was stored, or is of another format, stays as it is."""
    models = {graph: graph.parsed for graph in (old, new) if isinstance(graph.parsed, ParsedModel)}
    hidden = frozenset(form for model in models.values() for form in model.forms(is_external=True))
    most_open = max(models, key=lambda graph: len(models[graph].open_sizes))
    read = []
    for graph, other in ((old, new), (new, old)):
        if model := models.get(graph):
            follows = graph is most_open and model.open_sizes and _input_shapes(graph) != _input_shapes(other)
            reading = Reading(
                shapes=_input_shapes(other) if follows else {},
                hidden=hidden if hidden & model.forms(is_external=False) else frozenset(),
                finds_size_limits=not model.open_sizes or _open_axes(graph) == _open_axes(other),
                writes_out_fused_ops=not _was_stored_fused(other, graph.facts.fused_ops),
                file_details=other.shows.file_details or not other.shows.own_weights or other.shows.omissions,
            )
            if reading != Reading():
                graph = assign_keys(translate(model, graph.source, reading))
        read.append(graph)
    return read[0], read[1]


def _was_stored_fused(graph: Graph, fused_ops: tuple[str, ...]) -> bool:
    """Return True if an earlier release stored the graph, with a node for one of these fused ops."""
    return not graph.parsed and not graph.facts.fused_ops and any(node.spelling in fused_ops for node in graph.nodes)


def _input_shapes(graph: Graph) -> dict[str, Shape]:
    return {node.name: node.shape for node in graph.nodes if node.role == INPUT and node.name and node.shape}


def _open_axes(graph: Graph) -> list[list[str]]:
    return [re.findall(r"\(axis \d+\)", graph.nodes[index].attr(OPEN_SIZES) or "") for index in graph.having(INPUT)]
