"""Take a product and an addition apart again where reading them as one layer was a guess that failed.

`x @ W + c` looks just like a linear layer with a frozen bias. Only the other version tells which it is.
"""

from dataclasses import replace

from msgspec import structs

from graphdiff.graph.model import OP, Graph, Node
from graphdiff.graph.ops import ADD, BMM, LINEAR


def unfold_biases(graph: Graph, other: Graph, partner: list[int]) -> Graph:
    """Split each linear layer whose partner has no bias into a product and an addition. Else return the graph."""
    wrong = {
        index
        for index, node in enumerate(graph.nodes)
        if node.op == LINEAR and "+" in (node.spelling or "") and partner[index] >= 0
        if _stands_for_product_alone(other.nodes[partner[index]], node)
    }
    if not wrong:
        return graph
    nodes, order = list(graph.nodes), []
    for index, node in enumerate(graph.nodes):
        if index in wrong:
            product, _, addition = (node.spelling or "").partition("+")
            operands = len(node.inputs) - (node.attr("bias") != "constant")
            inputs = [len(nodes), *node.inputs[operands:]]
            order.append(len(nodes))
            nodes[index] = Node(OP, ADD, lines=node.lines[-1:], inputs=inputs, spelling=addition, key=f"{node.key}+")
            attrs = {**(node.attrs or {}), "bias": "none"}
            nodes.append(
                structs.replace(
                    node, attrs=attrs, lines=node.lines[:1], inputs=node.inputs[:operands], spelling=product
                )
            )
        order.append(index)
    return replace(graph, nodes=nodes).keeping(order)


def _stands_for_product_alone(partner: Node, node: Node) -> bool:
    # With a frozen weight, PyTorch may run a linear layer as a batched product and an addition.
    return partner.op == BMM or (node.attr("bias") == "constant" and partner.attr("bias") == "none")
