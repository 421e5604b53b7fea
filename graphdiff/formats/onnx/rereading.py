"""Read two models alike: at the sizes that one has fixed, and without the values that one keeps in another file."""

from graphdiff.formats.onnx.translate import ParsedModel, translate
from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import INPUT, Graph, Shape


def read_alike(old: Graph, new: Graph) -> tuple[Graph, Graph]:
    """Return both graphs. One that was stored, or is of another format, stays as it is."""
    models = {graph: graph.parsed for graph in (old, new) if isinstance(graph.parsed, ParsedModel)}
    hidden = frozenset(form for model in models.values() for form in model.forms(is_external=True))
    most_open = max(models, key=lambda graph: len(models[graph].open_sizes))
    read = []
    for graph, other in ((old, new), (new, old)):
        if model := models.get(graph):
            follows = graph is most_open and model.open_sizes and _input_shapes(graph) != _input_shapes(other)
            shapes = _input_shapes(other) if follows else {}
            if shapes or hidden & model.forms(is_external=False):
                again = assign_keys(translate(model, graph.source, shapes, hidden))
                again.add_facts(has_hidden_tables=bool(hidden) and _table_count(again) < _table_count(graph))
                graph = again
        read.append(graph)
    return read[0], read[1]


def _table_count(graph: Graph) -> int:
    return sum(bool(node.details.values) for node in graph.nodes)


def _input_shapes(graph: Graph) -> dict[str, Shape]:
    return {node.name: node.shape for node in graph.nodes if node.role == INPUT and node.name and node.shape}
