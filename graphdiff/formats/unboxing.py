"""A drawing's boxes to the model's steps.

A drawing is read with one node for each box, and that is what `load` gives. But a box may stand for two steps, as a
layer with its activation does, or for none, as a tensor between two ops does.

    [dense, activation=relu] → [identity] → [dense]      becomes      input → linear → relu → linear → output
"""

import re
from collections import Counter
from dataclasses import replace

from graphdiff.formats.dot.drawing import ACTIVATION, INPUT_SHAPES, SIZES, in_forward_order, input_node
from graphdiff.formats.fusing import with_activations_fused
from graphdiff.graph import ops
from graphdiff.graph.keys import key_the_rest
from graphdiff.graph.model import INPUT, OP, OUTPUT, STATE_ROLES, Graph, Node, Shape, stand_ins


def steps_of_boxes(graph: Graph) -> Graph:
    """Return the graph of steps. Doing this twice changes nothing, so a stored result is read like any drawing."""
    nodes = [node.reading(list(node.inputs)) for node in graph.nodes]
    _merge_tensors(nodes)
    _add_inputs(nodes)
    _add_outputs(nodes)
    _split_activations(nodes)
    additions = _fold_biases(nodes) if graph.shows.conversions else []
    skipped = stand_ins(nodes, [*(index for index, node in enumerate(nodes) if _is_identity(node)), *additions])
    if graph.shows.conversions:
        _drop_constants(nodes, skipped)
    used = {skipped.get(source, source) for i, node in enumerate(nodes) if i not in skipped for source in node.inputs}
    drawn_as_used = {source for node in graph.nodes for source in node.inputs}
    spare = {index for index in drawn_as_used - used if nodes[index].role != INPUT and not nodes[index].inputs}
    order = [index for index in in_forward_order(nodes) if index not in skipped and index not in spare]
    steps = replace(graph, nodes=nodes).keeping(order, skipped)
    return key_the_rest(with_activations_fused(steps) if graph.shows.conversions else steps)


def _is_identity(node: Node) -> bool:
    return node.op == ops.IDENTITY and len(set(node.inputs)) == 1 and not node.attrs


def _merge_tensors(nodes: list[Node]) -> None:
    """Merge the boxes of a weight that is drawn for each use, and cut the edges into a copied weight."""
    first: dict[tuple[str, Shape | None], int] = {}
    for index, node in enumerate(nodes):
        if node.role in STATE_ROLES:
            node.inputs = []
            if node.name and first.setdefault((node.name, node.shape), index) != index:
                nodes[index] = Node(OP, ops.IDENTITY, inputs=[first[node.name, node.shape]])


def _add_inputs(nodes: list[Node]) -> None:
    """Add the inputs that a drawing shows only as the input shapes of a first layer."""
    for node in list(nodes):
        if shapes := _pop_setting(node, INPUT_SHAPES):
            for sizes in re.findall(SIZES, shapes) or ["?"]:
                node.inputs.append(len(nodes))
                nodes.append(input_node(f"({sizes})", None, None, node.lines))


def _add_outputs(nodes: list[Node]) -> None:
    """Give each returned value an output node. If none is drawn, the model returns what nothing reads."""
    outputs = [node for node in nodes if node.role == OUTPUT]
    used = {source for node in nodes for source in node.inputs}
    returned = [] if outputs else [index for index in range(len(nodes)) if index not in used]
    for node in outputs:
        if len(node.inputs) > 1:
            node.inputs, node.shape, returned = node.inputs[:1], nodes[node.inputs[0]].shape, returned + node.inputs[1:]
    nodes += [Node(OUTPUT, shape=nodes[index].shape, lines=nodes[index].lines, inputs=[index]) for index in returned]


def _split_activations(nodes: list[Node]) -> None:
    for index, node in enumerate(list(nodes)):
        if activation := _pop_setting(node, ACTIVATION):
            nodes[index] = Node(OP, activation, None, node.shape, None, node.lines, [len(nodes)], module=node.module)
            nodes.append(node)


def _fold_biases(nodes: list[Node]) -> list[int]:
    """Move a bias that is added to a linear layer into that layer, and return the additions that are left over."""
    readers, folded = Counter(source for node in nodes for source in node.inputs), []
    for index, node in enumerate(nodes):
        biases = [s for s in node.inputs if nodes[s].role in STATE_ROLES]
        if node.op != ops.ADD or len(node.inputs) != 2 or len(biases) != 1 or node.attrs:
            continue
        data = layer = node.inputs[node.inputs[0] == biases[0]]
        if _is_identity(nodes[data]):
            layer = nodes[data].inputs[0]
        if nodes[layer].op == ops.LINEAR and len(nodes[layer].inputs) == 2 and readers[data] == readers[layer] == 1:
            nodes[layer].inputs += biases
            node.inputs = [data]
            folded.append(index)
    return folded


def _drop_constants(nodes: list[Node], skipped: dict[int, int]) -> None:
    """Remove constant operands. Their values are not drawn, so only the side on which one stood is kept."""
    for node in nodes:
        is_constant = [_is_number(nodes[skipped.get(source, source)]) for source in node.inputs]
        if node.role == OP and any(is_constant) and not all(is_constant):
            node.inputs = [source for source, is_gone in zip(node.inputs, is_constant, strict=True) if not is_gone]
            if is_constant[0] and not ops.is_commutative(node):
                node.attrs = {**(node.attrs or {}), "reversed": "True"}


def _is_number(node: Node) -> bool:
    return node.op == ops.CONSTANT and not node.attrs


def _pop_setting(node: Node, key: str) -> str | None:
    if value := node.attr(key):
        node.attrs = {other: text for other, text in (node.attrs or {}).items() if other != key} or None
    return value
