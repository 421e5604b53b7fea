"""Whether samples are kept apart, and whether an output reads later positions."""

from collections.abc import Iterator

from graphdiff.behaviour.traits import Fact, Status, Trait
from graphdiff.graph import ops
from graphdiff.graph.idioms import idioms_of
from graphdiff.graph.idioms.idiom import Idiom, Kind
from graphdiff.graph.model import INPUT, OUTPUT, Graph, Node, Shape, post_order
from graphdiff.graph.operands import Dependents, is_float
from graphdiff.graph.probe import Flow, Probe, Reach


def inputs_by_name(graph: Graph) -> dict[str, int]:
    """Return the node of each input, by the name that flows give it."""
    return {graph.nodes[index].name or f"#{place}": index for place, index in enumerate(graph.having(INPUT))}


def _flows_of(probe: Probe, name: str) -> dict[int, Flow]:
    """Return by axis how an input reaches the first output that shares an axis with it."""
    flows = [flow for flow in probe.flows if flow.input == name]
    outputs = [output for output, _ in probe.by_name.outputs] if probe.by_name else []
    first = next((output for output in outputs if any(flow.output == output for flow in flows)), None)
    return {flow.axis: flow for flow in flows if flow.output == first}


def _output_shape(graph: Graph, probe: Probe, flow: Flow) -> Shape:
    assert probe.by_name
    shapes = probe.by_name.shapes or [graph.nodes[index].shape or () for index in graph.having(OUTPUT)]
    by_name = dict(zip((name for name, _ in probe.by_name.outputs), shapes, strict=False))
    return by_name.get(flow.output, ())


def _rank(node: Node) -> int:
    """Return the number of an input's axes, with one for the features that ids stand for."""
    return len(node.shape or ()) + (not is_float(node.attr("dtype")))


def samples_apart(graph: Graph, probe: Probe) -> Iterator[Fact]:
    """Yield whether the first or the second axis is a batch. A sequence may come first."""
    inputs = {name: graph.nodes[index] for name, index in inputs_by_name(graph).items()}
    name = next((name for name in inputs if _flows_of(probe, name) or (name, 0) in probe.single_axes), None)
    if name is None or graph.facts.mode != "eval":  # in training, a batch norm rightly mixes them
        return
    flows, shape = _flows_of(probe, name), inputs[name].shape or ()
    apart = [axis for axis in (0, 1) if axis in flows and flows[axis].reach is Reach.OWN]
    if shape[:1] == (1,):
        yield Fact(Trait.SAMPLES_APART, Status.UNKNOWN)
    elif apart:
        yield Fact(Trait.SAMPLES_APART, Status.HOLDS, names=(name,), axis=apart[0])
    elif 0 in flows:
        is_batch = _is_meant_as_batch(graph, inputs[name], _output_shape(graph, probe, flows[0]))
        yield Fact(
            Trait.SAMPLES_APART, Status.CONTRADICTED if is_batch else Status.LACKING, flows[0].module, (name,), 0
        )


def _is_meant_as_batch(graph: Graph, given: Node, returned: Shape) -> bool:
    """Return False if the rows of an input may be the positions of one sequence, or the nodes of one graph."""
    shape = given.shape or ()
    if returned[:1] != shape[:1] or (_rank(given) == 3 and shape[1] == 1):
        return False
    if any(_convolves_one_sample(graph, node) for node in graph.nodes):
        return False
    if _rank(given) > 2:
        return True
    return len(graph.having(INPUT)) == 1 and not _relates_positions(graph)


def _convolves_one_sample(graph: Graph, node: Node) -> bool:
    if node.op not in ops.CONVOLUTIONS or len(node.inputs) < 2:
        return False
    return len(node.shape or ()) < len(graph.nodes[node.inputs[1]].shape or ())


def _relates_positions(graph: Graph) -> bool:
    return bool(_attentions(graph)) or any(node.op in ops.RECURRENT for node in graph.nodes)


def _attentions(graph: Graph) -> list[Idiom]:
    return [idiom for idiom in idioms_of(graph) if idiom.kind is Kind.ATTENTION]


def has_causal_attention(graph: Graph) -> bool:
    return any(each.settings.get("causal") for each in _attentions(graph))


def causal(graph: Graph, probe: Probe) -> Iterator[Fact]:
    """Yield whether the model is causal. Only one that has causal attention is meant to be."""
    inputs = inputs_by_name(graph)
    flows = {name: _flows_of(probe, name) for name in inputs}
    for name, index in inputs.items():
        if leak := _leak(graph, probe, index, flows[name]):
            yield Fact(Trait.CAUSAL, Status.CONTRADICTED, leak.module, (name,), leak.axis)
            return
    every = [flow for by_axis in flows.values() for flow in by_axis.values()]
    earlier = [flow for flow in every if flow.reach is Reach.EARLIER]
    sequences = (flows[name] for name, index in inputs.items() if _rank(graph.nodes[index]) == 3)
    later = [flow for by_axis in sequences if (flow := _along_positions(by_axis)) and flow.reach is Reach.LATER]
    if earlier:
        yield Fact(Trait.CAUSAL, Status.HOLDS, names=(earlier[0].input,), axis=earlier[0].axis)
    elif later and _relates_positions(graph):
        yield Fact(Trait.CAUSAL, Status.LACKING, later[0].module, (later[0].input,), later[0].axis)


def _along_positions(flows: dict[int, Flow]) -> Flow | None:
    """Return the flow along that of a sequence's first two axes which is not the batch."""
    batch = next((axis for axis in (0, 1) if axis in flows and flows[axis].reach is Reach.OWN), None)
    return None if batch is None else flows.get(1 - batch)


def _leak(graph: Graph, probe: Probe, given: int, flows: dict[int, Flow]) -> Flow | None:
    """Return the flow by which later positions of an input get past the causal attention that reads it."""
    reads = Dependents(graph.nodes, lambda node: node is graph.nodes[given])
    attentions = _attentions(graph)
    first = next((each.anchor for each in attentions if each.settings.get("causal")), None)
    if first is None or not reads[first]:
        return None
    before = set(post_order([first], lambda index: graph.nodes[index].inputs, len(graph.nodes)))
    after = Dependents(graph.nodes, lambda node: node is graph.nodes[first])
    beside = [
        each for each in attentions if reads[each.anchor] and each.anchor not in before and not after[each.anchor]
    ]
    if not all(each.settings.get("causal") for each in beside):  # an encoder reads the same input
        return None
    shape, length = graph.nodes[given].shape or (), _query_length(graph, first)
    along = [flow for flow in flows.values() if shape[flow.axis] == length]
    if any(flow.reach is Reach.EARLIER for flow in along):
        return None
    leaks = (flow for flow in along if flow.reach is Reach.LATER)
    # A pooled output has no positions, although it may have as many features.
    return next((flow for flow in leaks if len(_output_shape(graph, probe, flow)) >= min(len(shape) + 1, 3)), None)


def _query_length(graph: Graph, attention: int) -> int | None:
    node = graph.nodes[attention]
    if node.op == ops.ATTENTION_LAYER:  # it takes the sequence first
        return (graph.nodes[node.inputs[0]].shape or (None,))[0]
    return node.shape[-2] if node.shape and len(node.shape) > 1 else None
