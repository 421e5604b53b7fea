"""Read from an ONNX graph what its inputs are used for, and which tables it holds."""

from typing import Any

from graphdiff.formats.onnx.interface import declared_shape, type_text
from graphdiff.formats.onnx.walk import names_read
from graphdiff.record.shipped.trials import InputForm

_PASSING_IDS = frozenset(("Reshape", "Cast", "Squeeze", "Unsqueeze", "Identity", "Slice", "Expand", "Flatten"))
_TABLES_AND_IDS = {  # the place of each table among an op's inputs, and that of its ids
    "Gather": ((0, 1),),
    "GatherBlockQuantized": ((0, 1),),
    "EmbedLayerNormalization": ((2, 0), (4, 1), (3, 8)),
}
_PASSING_TABLES = frozenset(("DequantizeLinear", "Cast", "Identity"))
_SCATTERS = frozenset(("Scatter", "ScatterElements", "ScatterND"))
OF_SIZES = frozenset(("Shape", "Size"))


def input_forms(graph: Any) -> list[InputForm]:
    stored = {tensor.name for tensor in graph.initializer}
    return [_form(graph, given) for given in graph.input if given.name not in stored]


def tables_of(graph: Any) -> list[Any]:
    """Return the stored tensors of which a run may read only some rows."""
    read: set[str] = set()
    for node in graph.node:
        places = [0] if node.op_type == "Slice" else [table for table, _ in _TABLES_AND_IDS.get(node.op_type, ())]
        read.update(node.input[place] for place in places if place < len(node.input))
    for node in reversed(graph.node):
        if node.op_type in _PASSING_TABLES and node.output[0] in read:
            read.add(node.input[0])
    return [tensor for tensor in graph.initializer if tensor.name in read and len(tensor.dims) > 1]


def _form(graph: Any, given: Any) -> InputForm:
    shape = tuple(
        f"{given.name} {axis}" if size == "" else size for axis, size in enumerate(declared_shape(given) or ())
    )
    reached = _reached(graph, {given.name})
    is_scattered = any(node.op_type in _SCATTERS and node.input[1] in reached for node in graph.node)
    choices = _choices(graph, given.name)
    is_mask = not choices and _is_attended(graph, reached)
    return InputForm(given.name, type_text(given.type), shape, choices, is_scattered, is_mask)


def _reached(graph: Any, names: set[str]) -> set[str]:
    """Return these values, and all that depend on more of them than their sizes."""
    reached = set(names)
    for node in graph.node:
        if node.op_type not in OF_SIZES and not reached.isdisjoint(names_read(node)):
            reached.update(node.output)
    return reached


def _is_attended(graph: Any, values: set[str]) -> bool:
    """Return True if attention reads one of these values: a fused op, or a softmax that leads to a product."""
    readers = [node for node in graph.node if not values.isdisjoint(node.input)]
    weights = _reached(graph, {node.output[0] for node in readers if node.op_type == "Softmax"})
    is_weighted = any(node.op_type in ("MatMul", "Einsum") and not weights.isdisjoint(node.input) for node in readers)
    return is_weighted or any(node.op_type.endswith("Attention") for node in readers)


def _choices(graph: Any, name: str) -> int:
    """Return the rows of the smallest table that an input indexes, or 0 if it holds no ids."""
    ids, shapes, sizes = {name}, {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}, []
    for node in graph.node:
        if node.op_type in _PASSING_IDS and node.input[0] in ids:
            ids.update(node.output)
        if node.op_type in _PASSING_TABLES and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
        for table, index in _TABLES_AND_IDS.get(node.op_type, ()):
            if index < len(node.input) and node.input[index] in ids and shapes.get(node.input[table]):
                sizes.append(shapes[node.input[table]][0])
    return min(sizes, default=0)
