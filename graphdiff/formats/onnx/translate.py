"""An ONNX model to a canonical graph. docs/onnx.md says what counts as a change."""

import os
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from graphlib import CycleError
from typing import Any

import onnx
import onnx.inliner

from graphdiff.errors import GraphdiffError
from graphdiff.formats.fusing import with_activations_fused
from graphdiff.formats.onnx import interface, quantisation
from graphdiff.formats.onnx.inference import type_of
from graphdiff.formats.onnx.modules import module_kinds
from graphdiff.formats.onnx.tensors import form_of
from graphdiff.formats.onnx.views import View
from graphdiff.formats.onnx.walk import Scope, Walk
from graphdiff.graph.facts import GraphFacts
from graphdiff.graph.glossary import Glossary
from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import INPUT, OUTPUT, Form, Graph, Node, Rereading, Shape, post_order
from graphdiff.graph.visibility import FORWARD_PASS

SHOWS = replace(FORWARD_PASS, details=True, exporter_names=True, conversions=True, own_weights=True)


def translate(model: Any, source: str) -> Graph:
    graph, tensors = _translated(model, source, {}, frozenset()), model.graph.initializer
    inside = frozenset(form_of(tensor) for tensor in tensors if tensor.data_location != onnx.TensorProto.EXTERNAL)
    outside = frozenset(form_of(tensor) for tensor in tensors if tensor.external_data)
    graph.rereading = Rereading(partial(_reread, model, source), inside, outside)
    return graph


def _reread(model: Any, source: str, shapes: Mapping[str, Shape], hidden: frozenset[Form]) -> Graph:
    return assign_keys(replace(_translated(model, source, shapes, hidden), source=source))


def _translated(model: Any, source: str, shapes: Mapping[str, Shape], hidden: frozenset[Form]) -> Graph:
    try:
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        return _graph(model, shapes, hidden)
    except GraphdiffError as error:
        raise GraphdiffError(error.cause, source) from None
    except CycleError:
        raise GraphdiffError("is damaged: its nodes read each other in a circle", source) from None
    except (
        ArithmeticError,
        AssertionError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
        onnx.checker.ValidationError,
    ) as error:
        if os.environ.get("GRAPHDIFF_DEBUG"):
            raise
        raise GraphdiffError(f"is no valid ONNX model ({type(error).__name__}: {error})", source) from None


def _graph(model: Any, wanted: Mapping[str, Shape], hidden: frozenset[Form]) -> Graph:
    walk, scope = Walk(model, hidden), Scope(ChainMap())
    builder, stored = walk.builder, {tensor.name for tensor in model.graph.initializer}
    inputs = [given for given in model.graph.input if given.name not in stored]
    shapes, samples = interface.sample_shapes(inputs, wanted), dict[str, int]()
    for given in inputs:
        shape, attrs = shapes[given.name], {"dtype": interface.type_text(given.type), **interface.open_sizes(given)}
        index = builder.append(Node(INPUT, name=given.name, shape=shape, attrs=attrs))
        scope[given.name] = View(index, shape, given.type.tensor_type.elem_type)
        samples |= {name: (shape or ())[axis] for axis, name in interface.symbols(given).items()}
    ends = []
    for output, value in zip(model.graph.output, walk.run(model.graph, scope), strict=True):
        shape = value.shape if value.shape is not None else type_of(output.type).shape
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
    return quantisation.marked(_reachable(with_activations_fused(_reachable(graph))))


def _reachable(graph: Graph) -> Graph:
    """In an order that does not depend on the file's."""
    roots = graph.having(INPUT) + graph.having(OUTPUT)
    order = post_order(roots, lambda index: graph.nodes[index].inputs, len(graph.nodes))
    return graph.keeping(sorted(order, key=lambda index: graph.nodes[index].role == OUTPUT))
