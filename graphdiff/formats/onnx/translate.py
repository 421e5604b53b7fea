"""An ONNX model to a canonical graph. docs/onnx.md says what counts as a change."""

import os
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError
from typing import Any

import onnx
import onnx.inliner

from graphdiff.errors import GraphdiffError
from graphdiff.formats.fusing import with_activations_fused
from graphdiff.formats.onnx import interface, quantisation
from graphdiff.formats.onnx.inference import type_of
from graphdiff.formats.onnx.modules import module_kinds
from graphdiff.formats.onnx.tensors import Form, form_of
from graphdiff.formats.onnx.views import View
from graphdiff.formats.onnx.walk import GraphWalk, Scope
from graphdiff.graph.facts import GraphFacts
from graphdiff.graph.glossary import Glossary
from graphdiff.graph.model import INPUT, OUTPUT, Graph, Node, Shape, post_order
from graphdiff.graph.visibility import FORWARD_PASS

SHOWS = replace(FORWARD_PASS, details=True, exporter_names=True, conversions=True, own_weights=True)
_DAMAGE = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


class ParsedModel:
    """An ONNX model without its large tensors. Its graph keeps it, so that it can be translated at other sizes."""

    def __init__(self, proto: Any) -> None:
        self.proto = proto
        stored = {tensor.name for tensor in proto.graph.initializer}
        self.inputs = [given for given in proto.graph.input if given.name not in stored]
        declared = (interface.declared_shape(given) for given in self.inputs)
        self.open_sizes = {size for shape in declared for size in shape or () if isinstance(size, str)}

    def forms(self, is_external: bool) -> set[Form]:
        """Return the shapes and types of the tensors whose values are in other files, or else of those in memory."""
        tensors = self.proto.graph.initializer
        if is_external:
            return {form_of(tensor) for tensor in tensors if tensor.external_data}
        return {form_of(tensor) for tensor in tensors if tensor.data_location != onnx.TensorProto.EXTERNAL}


def translate(
    model: ParsedModel, source: str, shapes: Mapping[str, Shape] | None = None, hidden: frozenset[Form] = frozenset()
) -> Graph:
    """Return the model's graph, with open input sizes as in `shapes`, and no values for tensors of a `hidden` form."""
    try:
        return replace(_graph(model, shapes or {}, hidden), source=source, parsed=model)
    except GraphdiffError as error:
        raise GraphdiffError(error.cause, source) from None
    except CycleError:
        raise GraphdiffError("is damaged: its nodes read each other in a circle", source) from None
    except (*_DAMAGE, onnx.checker.ValidationError) as error:
        if os.environ.get("GRAPHDIFF_DEBUG"):
            raise
        raise GraphdiffError(f"is no valid ONNX model ({type(error).__name__}: {error})", source) from None


def _graph(parsed: ParsedModel, wanted: Mapping[str, Shape], hidden: frozenset[Form]) -> Graph:
    model = onnx.inliner.inline_local_functions(parsed.proto) if parsed.proto.functions else parsed.proto
    walk, scope = GraphWalk(model, hidden), Scope(ChainMap())
    builder, inputs = walk.builder, parsed.inputs
    shapes, samples = interface.sample_shapes(inputs, wanted), dict[str, int]()
    for given in inputs:
        shape, attrs = shapes[given.name], {"dtype": interface.type_text(given.type), **interface.open_sizes(given)}
        index = builder.append(Node(INPUT, name=given.name, shape=shape, attrs=attrs))
        scope[given.name] = View(index, shape, given.type.tensor_type.elem_type)
        samples |= {name: (shape or ())[axis] for axis, name in interface.symbols(given).items()}
    ends = []
    for output, value in zip(model.graph.output, walk.run(model.graph, scope), strict=True):
        shape = value.shape if value.shape is not None else type_of(output).shape
        node = Node(OUTPUT, None, output.name, shape, interface.open_sizes(output, samples) or None)
        node.inputs = [builder.index(value)]
        node.add_details(dtype=interface.type_text(output.type))
        ends.append(builder.append(node))
    facts = GraphFacts(
        opset=", ".join(f"{domain} {version}".strip() for domain, version in sorted(walk.opsets.items())),
        plumbing=", ".join(f"{count} {op}" for op, count in sorted(walk.plumbing.items())) or "none",
        sample_sizes=tuple(f"{name} = {size}" for name, size in samples.items()),
    )
    graph = Graph(
        builder.nodes, "onnx", SHOWS, True, facts, glossary=Glossary(module_kinds(model.graph), walk.defaults)
    )
    return quantisation.with_quantised_settings(_reachable(with_activations_fused(_reachable(graph))))


def _reachable(graph: Graph) -> Graph:
    """Return the nodes that the outputs depend on, in an order that does not depend on the file's."""
    roots = graph.having(INPUT) + graph.having(OUTPUT)
    order = post_order(roots, lambda index: graph.nodes[index].inputs, len(graph.nodes))
    return graph.keeping(sorted(order, key=lambda index: graph.nodes[index].role == OUTPUT))
