"""Read two models alike: at the sizes that one has fixed, and without what the other cannot show."""

import re

from graphdiff.formats.onnx import interface
from graphdiff.formats.onnx.loading import ParsedModel
from graphdiff.formats.onnx.reading import Reading
from graphdiff.formats.onnx.translate import translate
from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import BUFFER, INPUT, Graph, Node, Shape
from graphdiff.graph.ops import OPEN_SIZES

_OpenSize = tuple[Graph, str]


def read_alike(old: Graph, new: Graph) -> tuple[Graph, Graph]:
    """Return both graphs. One that was stored, or is of another format, stays as it is."""
    models = {graph: graph.parsed for graph in (old, new) if isinstance(graph.parsed, ParsedModel)}
    hidden = frozenset(form for model in models.values() for form in model.forms(is_external=True))
    sizes, read = _shared_sizes(old, new), []
    for graph, other in ((old, new), (new, old)):
        if model := models.get(graph):
            shapes = {node.name or "": _shape_at(sizes, graph, node) for node in _inputs(graph)}
            reading = Reading(
                shapes=shapes if list(shapes.values()) != [node.shape or () for node in _inputs(graph)] else {},
                hidden=hidden if hidden & model.forms(is_external=False) else frozenset(),
                finds_size_limits=not model.open_sizes or _open_axes(graph) == _open_axes(other),
                simplifies=not _was_stored_unsimplified(other, graph.facts.fused_ops),
                file_details=other.shows.file_details or not other.shows.own_weights or other.shows.omissions,
            )
            if reading != Reading():
                graph = assign_keys(translate(model, graph.source, reading))
        read.append(graph)
    return read[0], read[1]


def _shared_sizes(old: Graph, new: Graph) -> dict[_OpenSize, int]:
    """Return a value for each open size, such that the two models' inputs agree wherever they can."""
    axes = [
        sides
        for x, y in _paired_inputs(old, new)
        if len(x.shape or ()) == len(y.shape or ())
        for sides in zip(_axes(old, x), _axes(new, y), strict=True)
    ]
    sizes: dict[_OpenSize, int] = {}
    # Fixed sizes spread first. Each open size that they do not reach then spreads its sample.
    seeds = [(name, size) for sides in axes for (name, _), (other, size) in (sides, sides[::-1]) if name and not other]
    seeds += [(name, size) for sides in axes for name, size in sides if name]
    for seed, size in seeds:
        pending = [seed]
        while pending:
            if (name := pending.pop()) not in sizes:
                sizes[name] = size
                pending += [b for sides in axes for (a, _), (b, _) in (sides, sides[::-1]) if a == name and b]
    return sizes


def _paired_inputs(old: Graph, new: Graph) -> list[tuple[Node, Node]]:
    """Pair the inputs by their names, and the rest by their order."""
    before, after = ({node.name or node.key: node for node in _inputs(graph)} for graph in (old, new))
    rest = (
        [node for name, node in own.items() if name not in other] for own, other in ((before, after), (after, before))
    )
    return [(node, after[name]) for name, node in before.items() if name in after] + list(zip(*rest, strict=False))


def _axes(graph: Graph, node: Node) -> list[tuple[_OpenSize | None, int]]:
    """Return each size of an input, with its name if the model can be read at another."""
    inputs = graph.parsed.inputs if isinstance(graph.parsed, ParsedModel) else ()
    declared = next((interface.declared_shape(given) for given in inputs if given.name == node.name), None) or ()
    names = {axis: size or f"{node.name} {axis}" for axis, size in enumerate(declared) if isinstance(size, str)}
    return [((graph, names[axis]) if axis in names else None, size) for axis, size in enumerate(node.shape or ())]


def _shape_at(sizes: dict[_OpenSize, int], graph: Graph, node: Node) -> Shape:
    return tuple(sizes.get(name, size) if name else size for name, size in _axes(graph, node))


def _was_stored_unsimplified(graph: Graph, fused_ops: tuple[str, ...]) -> bool:
    """Return True if an earlier release stored the graph, with one of these fused ops or a squeeze of a constant."""
    if graph.parsed or graph.facts.fused_ops or not graph.shows.own_weights or graph.shows.omissions:
        return False
    squeezes = (node for node in graph.nodes if node.spelling in ("Squeeze", "Unsqueeze") and node.inputs)
    is_of_constant = any(graph.nodes[node.inputs[0]].role == BUFFER for node in squeezes)
    return is_of_constant or any(node.spelling in fused_ops for node in graph.nodes)


def _inputs(graph: Graph) -> list[Node]:
    return [graph.nodes[index] for index in graph.having(INPUT)]


def _open_axes(graph: Graph) -> list[list[str]]:
    return [re.findall(r"\(axis \d+\)", node.attr(OPEN_SIZES) or "") for node in _inputs(graph)]
