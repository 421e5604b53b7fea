"""What ONNX's `net_drawer` writes: a box for each op and an octagon for each value, with names and nothing else."""

import re

from graphdiff.formats.dot.drawing import Boxes, most_are_true, sources_of
from graphdiff.formats.dot.statements import Dot, label_lines
from graphdiff.formats.onnx.modules import ModulePaths
from graphdiff.formats.onnx_names import op_name
from graphdiff.graph import ops
from graphdiff.graph.model import BUFFER, INPUT, OP, OUTPUT, PARAMETER, STATE_ROLES, Graph, Node
from graphdiff.graph.visibility import Visibility

SHOWS = Visibility(
    ops=True, inputs=True, exporter_names=True, conversions=True, own_weights=True, layer_boxes=True, omissions=True
)

# The list of operands that follows is of no use: pydot cuts an id at its first colon.
_TITLE = re.compile(r"(?:(.*)/)?(\w+) \(op#[0-9]+\)")
_MADE_UP = re.compile(r"onnx::.*|/.*|(val_)?\d+|[A-Za-z_]\w*\.\d+|\w*\d{3}|_v_\d+")
_TAKE_WEIGHTS = ops.LINEAR_MAPS | ops.NORMS | {"matmul", "prelu", "lstm", "gru", "rnn"}
_TAKE_TENSORS = (ops.ADD, ops.MUL, ops.CAT, "expand")
_NUMBERS = re.compile(r"(val|const|scalar)_.*")  # where other exporters write a Constant node
_STATISTICS = (3, 4)  # among a norm's operands


def read(dot: Dot) -> Graph | None:
    declared = dot.merged()
    values = {
        name: attrs.get("label", name) for name, (attrs, _) in declared.items() if attrs.get("shape") == "octagon"
    }
    titles = {name: next(iter(label_lines(name)), "") for name in declared if name not in values}
    if not values or not most_are_true(map(_TITLE.fullmatch, titles.values())):
        return None
    if any((tail in values) == (head in values) for tail, head, _, _ in dot.edges):
        return None
    reader = _Reader(dot, values, {name: lines for name, (_, lines) in declared.items()})
    for name, title in titles.items():
        reader.add_op(name, title)
    reader.add_values()
    reader.boxes.connect(reader.sources)
    reader.find_layers()
    return reader.boxes.graph("net_drawer", SHOWS, ordered=True)


class _Reader:
    def __init__(self, dot: Dot, values: dict[str, str], lines: dict[str, tuple[int, ...]]) -> None:
        self.boxes, self.values, self.lines = Boxes(), values, lines
        self.sources = sources_of(dot)
        self.users: dict[str, list[str]] = {name: [] for name in dot.nodes}
        for tail, head, _, _ in dot.edges:
            self.users[tail].append(head)
        self.ops: list[str] = []
        self.modules = ModulePaths()

    def add_op(self, name: str, title: str) -> None:
        found = _TITLE.fullmatch(title)
        op, module = (op_name(found[2]), self.modules.in_name(found[1] or "") or None) if found else (title, None)
        self.ops.append(name)
        self.boxes.add(Node(OP, op, lines=self.lines[name], module=module), name)

    def add_values(self) -> None:
        for value in sorted(self.values, key=lambda value: self._name(value) or ""):  # outputs are drawn in no order
            self.boxes.add(self._value(value), value)

    def _value(self, value: str) -> Node:
        """Return the node of an octagon: a leaf, an output, one of several results, or an identity."""
        lines, name = self.lines[value][:1], self._name(value)
        if not self.sources[value]:
            return self._leaf(value)
        maker = self.sources[value][0]
        results, operands, op = self.users[maker], self.sources[maker], self.boxes[maker]
        # Exporters store equal weights once, and copy them to the others' names.
        if op.op == ops.IDENTITY and not any(map(self._is_made, operands)) and self.users[value]:
            if (copy := self._leaf(value)).role in STATE_ROLES:
                return copy
        place = {"index": str(results.index(value))} if len(results) > 1 else None
        # An op's spare results, such as a dropout's mask, are drawn just as the model's outputs are.
        if not self.users[value] and (name or not any(self.users[other] for other in results)):
            return Node(OUTPUT, name=name, attrs=place, lines=lines)
        if place and self.users[value]:
            return Node(OP, ops.ITEM, attrs=place, lines=lines, module=op.module)
        return Node(OP, ops.IDENTITY, lines=lines)

    def _name(self, value: str) -> str | None:
        return None if _MADE_UP.fullmatch(self.values[value]) else self.values[value] or None

    def _leaf(self, value: str) -> Node:
        """Return the node of a value that no op gives. Its name and first use tell an input from a weight."""
        name, lines = self._name(value), self.lines[value][:1]
        if not self.values[value] or not self.users[value]:  # no name: an operand that is left out
            return Node(OP, ops.CONSTANT, attrs={"value": "none"}, lines=lines)
        user = min(self.users[value], key=lambda user: self.boxes[user].op == ops.IDENTITY)
        op, operands = self.boxes[user].op, self.sources[user]
        slot = operands.index(value)
        if (slot > 0 and op in _TAKE_WEIGHTS) or (slot == 0 and op == "gather" and not self._is_made(operands[-1])):
            return Node(BUFFER if op in ops.NORMS and slot in _STATISTICS else PARAMETER, name=name, lines=lines)
        if name:
            return Node(PARAMETER if "." in name else INPUT, name=name, lines=lines)
        is_data = slot == (op == "gather") and not (op in (ops.ADD, ops.MUL) and any(map(self._is_made, operands)))
        if is_data and op not in ("expand", ops.CAT):
            return Node(INPUT, lines=lines)
        is_learned = (
            op in _TAKE_TENSORS and not (op == "expand" and slot) and not _NUMBERS.fullmatch(self.values[value])
        )
        return Node(PARAMETER, lines=lines) if is_learned else Node(OP, ops.CONSTANT, lines=lines)

    def _is_made(self, value: str) -> bool:
        return bool(self.sources[value])

    def find_layers(self) -> None:
        """Rename a product with a weight to a linear layer, and a gather of a weight's rows to an embedding."""
        nodes = self.boxes.nodes
        for node in map(self.boxes.__getitem__, self.ops):
            is_state = [nodes[source].role in STATE_ROLES for source in node.inputs]
            if node.op == "gather" and is_state == [True, False]:
                node.op, node.inputs = ops.EMBEDDING, node.inputs[::-1]
            elif node.op == "matmul" and is_state == [False, True]:
                node.op = ops.LINEAR
