"""Go through a graph and the graphs inside it, each node after those that it reads."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any

import onnx
from msgspec.structs import replace

from graphdiff.errors import GraphdiffError
from graphdiff.formats.onnx import float_forms, functions, inference, integer_ops, lowering, quantisation
from graphdiff.formats.onnx.builder import NodeBuilder, Operand
from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.call_reader import CallReader, PlainNode
from graphdiff.formats.onnx.conventions import apply_conventions
from graphdiff.formats.onnx.known_constants import KnownConstants
from graphdiff.formats.onnx.loading import ParsedModel
from graphdiff.formats.onnx.modules import ModulePaths
from graphdiff.formats.onnx.reading import Reading
from graphdiff.formats.onnx.settings import SETTING_SLOTS, settings_of
from graphdiff.formats.onnx.size_limits import SizeLimits, add_limits
from graphdiff.formats.onnx.tensor_reader import TensorReader
from graphdiff.formats.onnx.tensors import Tensor, is_given_name
from graphdiff.formats.onnx.views import View
from graphdiff.graph import ops

MOST_NESTING = 32
_RESHAPING = (ops.RESHAPE, "squeeze", "unsqueeze")

Scope = ChainMap[str, Value | None]


class GraphWalk:
    def __init__(self, model: Any, parsed: ParsedModel, reading: Reading, limits: SizeLimits | None) -> None:
        self._reading, self._limits, self._tensors = reading, limits, TensorReader(parsed, reading)
        self.builder, self._calls = NodeBuilder(), CallReader(model.opset_import)
        self._has_own_opsets = model is not parsed.proto  # from functions or fused ops that were written out
        self.opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
        self.plumbing = Counter[str]()  # the ops that were set aside
        self._modules = ModulePaths()
        self.defaults: dict[str, str] = {}
        self._settings: dict[OnnxCall, dict[str, str]] = {}
        self._loop_depth = 0
        self._constants = KnownConstants(limits)

    def run(self, graph: Any, scope: Scope) -> list[Value]:
        """Add the nodes of a graph or subgraph, and return the values of its outputs."""
        if len(scope.maps) > MOST_NESTING + 1:
            raise GraphdiffError(f"nests graphs deeper than the limit of {MOST_NESTING}")
        own = scope.maps[0]  # a ChainMap's own look-up is slow
        own.update({proto.name: self._tensors.initialiser(proto) for proto in graph.initializer})
        scope.update({proto.values.name: self._tensors.sparse(proto) for proto in graph.sparse_initializer})
        declared = {info.name: info for info in (*graph.value_info, *graph.output)}
        nodes = topologically_sorted(list(map(PlainNode, graph.node)))
        if self._reading.file_details and any(node.op_type in integer_ops.OP_TYPES for node in nodes):
            nodes = list(_with_integer_steps(nodes, self.opsets.get("", 1)))
        for node in nodes:
            operands = [own.get(name) or _looked_up(scope, name) if name else None for name in node.input]
            key = self._constants.key(node, operands)
            if known := self._constants.recalled(key, node):
                self._modules.of_node(node)  # a later scope may name a second call of this one's module
                self.plumbing[node.op_type] += 1
                own[node.output[0]] = known
                continue
            call, first_new = self._call(node, operands, declared), len(self.builder.nodes)
            results = self._results(node, call, scope)
            if self._limits and (limits := self._limits.follow(node, call, results)):
                self._place_limits(limits, results, first_new)
            if key:
                self._constants.remember(key, node, results[0])
            own.update(zip(node.output, results, strict=False))
        return [_looked_up(scope, output.name) for output in graph.output]

    def _results(self, node: Any, call: OnnxCall, scope: Scope) -> Sequence[Value | None]:
        """Return a node's results: worked out from constants, passed through, or given by new canonical nodes."""
        builder, taken = self.builder, _taken_branch(call)
        if taken and not (self._limits and self._limits.depends_on_size(node.input[0])):
            self.plumbing[call.op] += 1
            return self.run(call.attributes[taken], scope.new_child())
        first_inner, bodies = len(builder.nodes), self._read_subgraphs(call, scope) if call.attributes else {}
        builder.module, builder.spelling = self._modules.of_node(node), node.op_type
        results = bodies[taken] if taken and self._is_choice_of_shape(node, bodies) else self._without_op(node, call)
        if results:
            self.plumbing[call.op] += 1
            return results
        if taken:  # other sizes may take the other branch, so the If stays
            call.results = [TensorType(value.shape, value.dtype) for value in bodies[taken]]
        if call.op == "If" and self._reading.file_details:
            for inner in builder.nodes[first_inner:]:
                inner.add_file_details(is_in_branch=True)
        operands: list[Operand] = [value for values in bodies.values() for value in values]
        views = lowering.lowered(builder, call, self._settings_of(call), operands)
        if node.op_type in quantisation.INTEGER_OPS:
            quantisation.await_scale(builder, views[0].source)
        return views

    def _settings_of(self, call: OnnxCall) -> dict[str, str]:
        """Return the call's settings. Those that its attributes alone give are put into words once."""
        if not call.like or not SETTING_SLOTS.isdisjoint(call.slots) or "." in call.like.op:
            return settings_of(call, self.defaults)
        if call.like not in self._settings:
            self._settings[call.like] = settings_of(call, self.defaults)
        return self._settings[call.like].copy()

    def _without_op(self, node: Any, call: OnnxCall) -> Sequence[Value | None] | None:
        """Return the results of a call that needs no node of its own, and None for any other."""
        if call.op == "Constant":
            return [self._tensors.constant(node, call)]
        if results := quantisation.without_quantising(self.builder, call):
            return results
        if folded := inference.folded(node, call, self._reading):
            return folded
        if value := lowering.passed_through(self.builder, call):
            return [_copied(value, node.output[0]) if call.op == "Identity" and isinstance(value, Tensor) else value]
        return None

    def _is_choice_of_shape(self, node: Any, branches: dict[str, list[Value]]) -> bool:
        """Return True if an If only gives sizes, or one value in two shapes, as exporters write a `squeeze`."""

        def are_alike(first: Value, second: Value) -> bool:
            if isinstance(first, View) and isinstance(second, View):
                return len({self.builder.walker.source(view.source, _RESHAPING) for view in (first, second)}) == 1
            return all(isinstance(v, Tensor) and not v.is_float and len(v.shape) < 2 for v in (first, second))

        has_limit = self._limits and self._limits.limits_of(node.input[0])
        return not has_limit and all(are_alike(*pair) for pair in zip(*branches.values(), strict=True))

    def _place_limits(self, limits: frozenset[str], results: Sequence[Value | None], first_new: int) -> None:
        """Put the limits on the call's result, or on its masked fill if it is an attention that has one."""
        nodes = self.builder.nodes
        fills = [node for node in nodes[first_new:] if node.op == ops.MASKED_FILL]
        for node in fills or [nodes[result.source] for result in results if isinstance(result, View)]:
            add_limits(node, limits)

    def _call(self, node: Any, operands: list[Value | None], declared: dict[str, Any]) -> OnnxCall:
        """Return the node with its operands, its opset's defaults and the types of its results."""
        domain = _domain(node.domain)
        if plain := float_forms.float_form(node, domain, operands, self._reading):
            node, operands, domain = PlainNode(plain[0]), plain[1], ""
        opset = (self._has_own_opsets and functions.own_opset(node)) or self.opsets.get(domain, 1)
        call = self._calls.call(node, domain, opset, operands, declared)
        if self._reading.file_details:
            quantisation.unpack_weight(call)
            apply_conventions(call)
        return call

    def _read_subgraphs(self, call: OnnxCall, scope: Scope) -> dict[str, list[Value]]:
        """Add the ops of each branch or loop body beside the others, and return its results by its attribute."""
        found = {}
        for name in sorted(call.attributes):
            if isinstance(body := call.attributes[name], onnx.GraphProto):
                inner, depth = scope.new_child(), self._loop_depth
                for place, given in enumerate(body.input):
                    variable = self.builder.op(
                        "loop_variable", [], inference.type_of(given), {"index": str(place)}, True
                    )
                    self.builder.nodes[variable.source].add_file_settings({"loop depth": str(depth + 1)})
                    inner[given.name] = variable
                self._loop_depth += bool(body.input)
                found[name] = self.run(call.attributes.pop(name), inner)
                self._loop_depth = depth
        return found


def _with_integer_steps(nodes: Sequence[PlainNode], opset: int) -> Iterator[PlainNode]:
    for node in nodes:
        if steps := integer_ops.as_steps(node, opset):
            yield from map(PlainNode, steps)
        else:
            yield node


def _taken_branch(call: OnnxCall) -> str | None:
    """Return the attribute of the branch that an If takes, if its condition is known."""
    if call.op != "If" or not isinstance(call.first, Tensor) or call.first.number is None:
        return None
    return "then_branch" if call.first.number else "else_branch"


def _copied(tensor: Tensor, name: str) -> Tensor:
    """Return the tensor as a weight of its own. Exporters store equal weights once, and copy them by Identity."""
    is_as_telling = is_given_name(name) and ("." in name or "." not in tensor.name)
    name = name if tensor.name and is_as_telling else tensor.name
    return replace(tensor, name=name, origin=replace(tensor.origin, parts=tuple(map(replace, tensor.origin.parts))))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _looked_up(scope: Scope, name: str) -> Value:
    if (value := scope.get(name)) is None:
        raise GraphdiffError(f"is damaged: nothing gives the value {name!r}")
    return value


def topologically_sorted(nodes: Sequence[Any]) -> Sequence[Any]:
    if _is_flat_and_in_order(nodes):
        return nodes
    givers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    needs = {place: [givers[name] for name in names_read(node) if name in givers] for place, node in enumerate(nodes)}
    if all(source < place for place, sources in needs.items() for source in sources):
        return nodes
    return [nodes[place] for place in TopologicalSorter(needs).static_order()]


def _is_flat_and_in_order(nodes: Sequence[Any]) -> bool:
    """Return True for the usual graph, which has no subgraphs and reads no result before it is given."""
    read: set[str] = set()
    for node in nodes:
        read.update(node.input)
        read.discard("")
        if node.written is None or not read.isdisjoint(node.output):
            return False
    return True


def names_read(node: Any) -> Iterator[str]:
    """Yield the names that a node reads, with those that its subgraphs take from outside."""
    yield from node.input
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        names = {
            *(name for inner in body.node for name in names_read(inner)),
            *(output.name for output in body.output),
        }
        yield from names - {*(name for inner in body.node for name in inner.output), *(i.name for i in body.input)}
