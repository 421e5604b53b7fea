"""What torchview's `draw_graph` writes: a table for each module, function and tensor."""

import re

from graphdiff.formats.dot.drawing import SIZES, Boxes, cells_of, cluster_paths, most_are_true, shape_of, with_unread
from graphdiff.formats.dot.statements import Dot
from graphdiff.formats.dot.torch_names import op_name
from graphdiff.graph.model import INPUT, OP, OUTPUT, Graph, Node
from graphdiff.graph.ops import CONSTANT, IDENTITY
from graphdiff.graph.visibility import Visibility

SHOWS = Visibility(ops=True, inputs=True, layer_boxes=True, omissions=True)

_TITLE = re.compile(r"(.+) depth:-?[0-9]+")
_RESULT = re.compile(rf"(?:([0-9]+) x )?{SIZES}")
_REPEATS = re.compile(r"x([1-9][0-9]{0,3})")
_ROLES = {"input-tensor": INPUT, "output-tensor": OUTPUT}
_INNER_TENSORS = ("hidden-tensor", "auxiliary-tensor")


def read(dot: Dot) -> Graph | None:
    declared = dot.merged()
    if not most_are_true(
        "depth:" in (label := attrs.get("label", "")) and "<TD" in label for attrs, _ in declared.values()
    ):
        return None
    boxes, modules = Boxes(), cluster_paths(dot)
    for name, (attrs, lines) in declared.items():
        node = _node(cells_of(attrs.get("label", "")) or [name])
        node.lines, node.module = lines, modules.get(name) if node.role == OP else None
        boxes.add(node, name)
    for tail, head, attrs, _ in dot.edges:
        node, label = boxes[head], attrs.get("label", "").strip()
        repeats = _REPEATS.fullmatch(label)  # the graph is strict, so `x * x` is one edge with a count
        node.inputs += [boxes.index[tail]] * (int(repeats[1]) if repeats else 1)
    for node in boxes.nodes:
        if node.op in _INNER_TENSORS and len(set(node.inputs)) < 2:
            node.op = IDENTITY if node.inputs else CONSTANT
    # Edges stand in the order that their tensors were made, whichever operand each is.
    return boxes.graph("torchview", SHOWS, ordered=False)


def _node(cells: list[str]) -> Node:
    if not (title := _TITLE.fullmatch(cells[0])):
        return Node(OP, with_unread("", cells))
    name, rest = title[1], cells[1:]
    if name in _ROLES or name in _INNER_TENSORS:
        sizes = re.fullmatch(SIZES, rest[0]) if rest else None
        unread = rest[bool(sizes) :]
        role = OP if unread else _ROLES.get(name, OP)
        return Node(
            role, with_unread(name, unread) if role == OP else None, shape=shape_of(sizes[1]) if sizes else None
        )
    node = Node(OP)
    if rest[:1] == ["input:"] and "output:" in rest:  # the inputs' shapes are those of the boxes above
        rest = rest[rest.index("output:") + 1 :]
        if rest and (first := _RESULT.match(rest[0])):
            is_uniform, results = first.end() == len(rest[0]), rest.pop(0)
            node.shape = shape_of(first[2])
            if first[1] or not is_uniform:
                node.attrs = {"results": first[1] if is_uniform else results}
    node.op = with_unread(op_name(name), rest)
    return node
