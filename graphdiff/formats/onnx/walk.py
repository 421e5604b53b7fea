"""Go through a graph and the graphs inside it, each node after those that it reads."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any

import onnx

from graphdiff.errors import GraphdiffError
from graphdiff.formats.onnx import inference, lowering, quantisation
from graphdiff.formats.onnx.builder import NodeBuilder, Operand
from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.modules import module_of
from graphdiff.formats.onnx.settings import defaults_of, schema_of, settings_of
from graphdiff.formats.onnx.tensors import Form, Tensor, computed, form_of, tensor_of

MOST_NESTING = 32

Scope = ChainMap[str, Value | None]


class GraphWalk:
    def __init__(self, model: Any, hidden: frozenset[Form]) -> None:
        self._hidden = hidden
        self.builder, self._imports = NodeBuilder(), list(model.opset_import)
        self.opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
        self.plumbing = Counter[str]()  # the ops that were set aside
        self._modules: set[str] = set()
        self.defaults: dict[str, str] = {}

    def run(self, graph: Any, scope: Scope) -> list[Value]:
        """Add the nodes of a graph or subgraph, and return the values of its outputs."""
        if len(scope.maps) > MOST_NESTING + 1:
            raise GraphdiffError(f"nests graphs deeper than the limit of {MOST_NESTING}")
        scope.update(
            {proto.name: tensor_of(proto, is_hidden=form_of(proto) in self._hidden) for proto in graph.initializer}
        )
        scope.update({s.values.name: Tensor(tuple(s.dims), s.values.data_type) for s in graph.sparse_initializer})
        declared = {info.name: inference.type_of(info) for info in (*graph.value_info, *graph.output)}
        for node in _topologically_sorted(graph.node):
            scope.update(zip(node.output, self._results(node, scope, declared), strict=False))
        return [_looked_up(scope, output.name) for output in graph.output]

    def _results(self, node: Any, scope: Scope, declared: dict[str, TensorType]) -> Sequence[Value | None]:
        """Return a node's results: worked out from constants, passed through, or given by new canonical nodes."""
        builder, call = self.builder, self._call(node, scope, declared)
        if call.op == "If" and isinstance(call.first, Tensor) and call.first.number is not None:
            self.plumbing[call.op] += 1
            return self.run(call.attributes["then_branch" if call.first.number else "else_branch"], scope.new_child())
        bodies = self._read_subgraphs(call, scope)
        builder.module, builder.spelling = module_of(node, self._modules), node.op_type
        results: Sequence[Value | None] | None = [_constant(call)] if call.op == "Constant" else None
        results = results or quantisation.without_quantising(builder, call) or inference.folded(node, call)
        if not results and (value := lowering.passed_through(builder, call)):
            results = [value]
        if results:
            self.plumbing[call.op] += 1
            return results
        views = lowering.lowered(builder, call, settings_of(call, self.defaults), bodies)
        if node.op_type in quantisation.INTEGER_OPS:
            builder.unscaled.add(views[0].source)
        return views

    def _call(self, node: Any, scope: Scope, declared: dict[str, TensorType]) -> OnnxCall:
        """Return the node with its operands, its opset's defaults and the types of its results."""
        operands = [_looked_up(scope, name) if name else None for name in node.input]
        domain = _domain(node.domain)
        if plain := not domain and quantisation.INTEGER_OPS.get(node.op_type):
            node, original = onnx.helper.make_node(plain, node.input[:2], node.output), node
            node.attribute.extend(original.attribute)
            operands = list(map(quantisation.dequantised, operands[:2]))
        opset = self.opsets.get(domain, 1)
        schema = schema_of(node.op_type, opset, domain)
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        formal = [slot.name for slot in schema.inputs] if schema else []
        slots = [formal[place] if place < len(formal) else f"operand {place}" for place in range(len(operands))]
        is_flat = schema and not any(isinstance(value, onnx.GraphProto) for value in attributes.values())
        if is_flat and node.op_type != "Constant":
            results = inference.result_types(node, schema, operands, self._imports)
            if results and results[0].shape is None and schema.has_function:  # older versions leave it to their bodies
                newest = schema_of(node.op_type, onnx.defs.onnx_opset_version(), domain)
                results = inference.result_types(node, newest, operands, self._imports)
        else:  # other declared types are not trusted, since only some exporters write them
            results = [declared.get(name, TensorType()) for name in node.output]
        while len(results) > 1 and not node.output[len(results) - 1]:
            results.pop()
        op = f"{domain}.{node.op_type}" if domain else node.op_type
        return OnnxCall(
            op, opset, operands, slots, defaults_of(node.op_type, opset, domain) | attributes, results or [TensorType()]
        )

    def _read_subgraphs(self, call: OnnxCall, scope: Scope) -> list[Operand]:
        """Add the ops of a branch or a loop beside the others, and return their results for the call to read."""
        found: list[Operand] = []
        for name in sorted(call.attributes):
            if isinstance(body := call.attributes[name], onnx.GraphProto):
                inner = scope.new_child()
                for place, given in enumerate(body.input):
                    result = inference.type_of(given)
                    inner[given.name] = self.builder.op("loop_variable", [], result, {"index": str(place)}, fresh=True)
                found += map(self.builder.index, self.run(call.attributes.pop(name), inner))
        return found


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _looked_up(scope: Scope, name: str) -> Value:
    if (value := scope.get(name)) is None:
        raise GraphdiffError(f"is damaged: nothing gives the value {name!r}")
    return value


def _constant(call: OnnxCall) -> Tensor:
    (value,) = call.attributes.values()
    if isinstance(value, onnx.SparseTensorProto):
        return Tensor(tuple(value.dims), value.values.data_type)
    if isinstance(value, onnx.TensorProto):
        return tensor_of(value, is_computed=True)
    tensor = computed(value)
    return computed(tensor.values.astype("float32")) if tensor.is_float else tensor


def _topologically_sorted(nodes: Sequence[Any]) -> Sequence[Any]:
    givers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    needs = {place: [givers[name] for name in _names_read(node) if name in givers] for place, node in enumerate(nodes)}
    if all(source < place for place, sources in needs.items() for source in sources):
        return nodes
    return [nodes[place] for place in TopologicalSorter(needs).static_order()]


def _names_read(node: Any) -> Iterator[str]:
    """Yield the names that a node reads, with those that its subgraphs take from outside."""
    yield from node.input
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        names = {
            *(name for inner in body.node for name in _names_read(inner)),
            *(output.name for output in body.output),
        }
        yield from names - {*(name for inner in body.node for name in inner.output), *(i.name for i in body.input)}
