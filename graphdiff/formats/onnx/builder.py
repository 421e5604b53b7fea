"""Collect canonical nodes. An op that is computed twice is one node, since optimisers merge such ops anyway."""

from collections.abc import Hashable, Mapping, Sequence

from msgspec.structs import replace

from graphdiff.formats.onnx.call import TensorType, Value
from graphdiff.formats.onnx.summaries import text
from graphdiff.formats.onnx.tensors import Tensor
from graphdiff.formats.onnx.views import View
from graphdiff.graph.idioms.idiom import Walker
from graphdiff.graph.model import OP, Graph, Node
from graphdiff.graph.names import parent
from graphdiff.graph.ops import PERMUTE, RESHAPE, is_commutative
from graphdiff.graph.visibility import FORWARD_PASS

Operand = Value | int

_LARGEST_WHOLE = 2**53  # a larger float is whole only because it has no digits left


class NodeBuilder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.walker = Walker(Graph(self.nodes, "onnx", FORWARD_PASS, ordered=True))
        self.module = ""  # of the ONNX node that is being read
        self.spelling = ""
        self.unscaled: set[int] = set()  # products of whole numbers that still await their scale
        self.paddings: dict[int, list[int]] = {}  # by node: before each axis, and then after each
        self.tensors: dict[int, Tensor] = {}  # by node
        self._known: dict[Hashable, int] = {}
        self._constant_nodes: dict[Hashable, Node] = {}

    def append(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def op(
        self,
        name: str,
        operands: Sequence[Operand],
        result: TensorType,
        attrs: Mapping[str, str] | None = None,
        fresh: bool = False,
    ) -> View:
        """Return the result of an op. An equal op is reused, unless `fresh` is set."""
        inputs = [self.index(operand) for operand in operands]
        node = Node(OP, name, None, result.shape, attrs or None, (), inputs, None, self.spelling, self.module)
        key = name, result, tuple(sorted(inputs) if is_commutative(node) else inputs), frozenset((attrs or {}).items())
        if fresh or key not in self._known:
            self._known[key] = self.append(node)
        return View(self._known[key], *result)

    def with_exact_numbers(self, view: View, numbers: Mapping[str, float]) -> View:
        """Return the view, after recording in full each whole number that its setting's six digits have rounded."""
        for key, number in numbers.items():
            if number % 1 == 0 and abs(number) < _LARGEST_WHOLE and float(text(float(number))) != number:
                self.nodes[view.source].add_file_settings({key: str(int(number))})
        return view

    def index(self, operand: Operand) -> int:
        """Return an operand's node, adding the tensor or the pending reshapes that it stands for."""
        if isinstance(operand, Tensor):  # a node for each use, since exporters merge tensors that happen to be equal
            return self._add_tensor(operand, operand.name or None, is_weight=False)
        if isinstance(operand, int):
            return operand
        index, start = operand.source, self.nodes[operand.source].shape
        if start is not None and operand.shape is not None:
            for shape, axes in operand.steps(start):
                attrs = None if axes is None else {"dims": text(axes)}
                index = self.op(
                    RESHAPE if axes is None else PERMUTE, [index], TensorType(shape, operand.dtype), attrs
                ).source
                self.nodes[index].spelling = None
        return index

    def weight(self, value: Value, role: str, module: str | None = None) -> int:
        """Add a layer's weight and return its node. Exporters rename what they fold, so it is named after the layer."""
        if isinstance(value, View):
            return self.index(value)
        module = (self.module if module is None else module) or parent(value.name)
        is_named_well = parent(value.name) == module or not module or parent(value.name).startswith(f"{module}.")
        name = value.name if is_named_well and value.name else f"{module}.{role}" if module else None
        return self._add_tensor(value, name, is_weight=True)

    def _add_tensor(self, tensor: Tensor, name: str | None, is_weight: bool) -> int:
        self.tensors[len(self.nodes)] = tensor
        if not tensor.is_constant:
            return self.append(tensor.node(name, is_weight))
        # Every layer may read one table, such as the rotary angles, and summarising its values takes time.
        if (key := (tensor, name, is_weight)) not in self._constant_nodes:
            self._constant_nodes[key] = tensor.node(name, is_weight)
        return self.append(self._constant_nodes[key].reading([]))

    def producer(self, value: Value | None, *names: str) -> Node | None:
        """Return the op that gives this value, apart from reshapes, if it has one of these names."""
        if isinstance(value, View) and not value.order and self.nodes[value.source].op in names:
            return self.nodes[value.source]
        return None

    def with_weight(self, value: View, tensor: Tensor, role: str) -> View:
        """Return the result of a copy of the layer that gives `value`, with one more weight."""
        layer = self.nodes[value.source]
        own = self.weight(tensor, role, layer.module)
        copy = layer.reading([*layer.inputs, own])
        copy.spelling = f"{layer.spelling}, {self.spelling}"
        return replace(value, source=self.append(copy))
