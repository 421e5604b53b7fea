"""An ONNX model to a canonical graph. docs/onnx.md says what counts as a change."""

import os
from dataclasses import replace
from graphlib import CycleError

import onnx
import onnx.inliner

from graphdiff.errors import GraphdiffError
from graphdiff.formats.fusing import with_activations_fused
from graphdiff.formats.onnx import functions, fused_ops, interface, quantisation
from graphdiff.formats.onnx.counting import count_parameters
from graphdiff.formats.onnx.inference import type_of
from graphdiff.formats.onnx.loading import ParsedModel
from graphdiff.formats.onnx.modules import module_kinds
from graphdiff.formats.onnx.reading import Reading
from graphdiff.formats.onnx.size_limits import SizeLimits, add_limits
from graphdiff.formats.onnx.views import View
from graphdiff.formats.onnx.walk import GraphWalk, Scope
from graphdiff.formats.onnx.weights import OnnxWeights
from graphdiff.graph.facts import GraphFacts
from graphdiff.graph.glossary import Glossary
from graphdiff.graph.model import INPUT, OUTPUT, Graph, Node, post_order
from graphdiff.graph.visibility import FORWARD_PASS

SHOWS = replace(FORWARD_PASS, details=True, file_details=True, exporter_names=True, conversions=True, own_weights=True)
_DAMAGE = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


def translate(model: ParsedModel, source: str, reading: Reading | None = None) -> Graph:
    try:
        return replace(_graph(model, reading or Reading()), source=source, parsed=model, weights=OnnxWeights(model))
    except GraphdiffError as error:
        raise GraphdiffError(error.cause, source) from None
    except CycleError:
        raise GraphdiffError("is damaged: its nodes read each other in a circle", source) from None
    except (*_DAMAGE, onnx.checker.ValidationError) as error:
        if os.environ.get("GRAPHDIFF_DEBUG"):
            raise
        raise GraphdiffError(f"is no valid ONNX model ({type(error).__name__}: {error})", source) from None


def _graph(parsed: ParsedModel, reading: Reading) -> Graph:
    model = parsed.proto
    if model.functions:
        model = functions.inlined(model) if reading.file_details else onnx.inliner.inline_local_functions(model)
    writes_out = reading.file_details and reading.simplifies
    model, fused = fused_ops.written_out(model) if writes_out else (model, set[str]())
    shapes = interface.sample_shapes(parsed.inputs, reading.shapes)
    open_axes = [(given.name, *entry) for given in parsed.inputs for entry in interface.symbols(given).items()]
    samples = {symbol: (shapes[name] or ())[axis] for name, axis, symbol in open_axes}
    finds_limits = samples and reading.finds_size_limits and reading.file_details
    limits = SizeLimits(model) if finds_limits else None
    walk, scope = GraphWalk(model, parsed, reading, limits), Scope()
    builder = walk.builder
    for given in parsed.inputs:
        shape, attrs = shapes[given.name], {"dtype": interface.type_text(given.type), **interface.open_sizes(given)}
        index = builder.append(Node(INPUT, name=given.name, shape=shape, attrs=attrs))
        scope[given.name] = View(index, shape, given.type.tensor_type.elem_type)
    for output, value in zip(model.graph.output, walk.run(model.graph, scope), strict=True):
        shape = value.shape if value.shape is not None else type_of(output).shape
        node = Node(OUTPUT, None, output.name, shape, interface.open_sizes(output, samples) or None)
        node.inputs = [builder.index(value)]
        node.add_details(dtype=interface.type_text(output.type))
        add_limits(node, limits.limits_of(output.name) if limits else ())
        builder.append(node)
    facts = GraphFacts(
        opset=", ".join(f"{domain} {version}".strip() for domain, version in sorted(walk.opsets.items())),
        plumbing=", ".join(f"{count} {op}" for op, count in sorted(walk.plumbing.items())) or "none",
        fused_ops=tuple(sorted(fused)),
        sample_sizes=tuple(f"{name} = {size}" for name, size in samples.items()),
    )
    shows, glossary = (
        replace(SHOWS, file_details=reading.file_details),
        Glossary(module_kinds(model.graph), walk.defaults),
    )
    graph = Graph(builder.nodes, "onnx", shows, True, facts, glossary=glossary)
    needed = _needed(graph)
    if reading.file_details:
        count_parameters((graph.nodes[i], builder.tensors[i]) for i in needed if i in builder.tensors)
    graph = _only(graph, needed)
    inputs = [node.inputs for node in graph.nodes]
    graph = with_activations_fused(graph)
    if inputs != [node.inputs for node in graph.nodes]:
        graph = _only(graph, _needed(graph))
    return quantisation.with_quantised_settings(graph)


def _needed(graph: Graph) -> list[int]:
    """Return the nodes that the outputs depend on, in an order that does not depend on the file's."""
    roots = graph.having(INPUT) + graph.having(OUTPUT)
    return post_order(roots, lambda index: graph.nodes[index].inputs, len(graph.nodes))


def _only(graph: Graph, needed: list[int]) -> Graph:
    return graph.keeping(sorted(needed, key=lambda index: graph.nodes[index].role == OUTPUT))
