"""Turn a tape into a graph: drop what no output depends on, and say what became of each parameter."""

from dataclasses import replace

from graphdiff.graph.model import INPUT, LOST, OP, OUTPUT, SNAPSHOT, STATE_ROLES, Graph, Node
from graphdiff.graph.names import parent
from graphdiff.graph.operands import Dependents
from graphdiff.graph.ops import CONSTANT, OPAQUE
from graphdiff.graph.visibility import FORWARD_PASS
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.tracing.tape import Tape

SHOWS = replace(FORWARD_PASS, details=True)


def assemble(tape: Tape) -> Graph:
    graph = Graph(tape.nodes + tape.late_buffers, SNAPSHOT, SHOWS, ordered=True)
    live = _live(graph.nodes)
    _note_escapes(tape, live[: len(tape.nodes)])
    if tape.unseen:
        graph.add_facts(unseen="; ".join(tape.unseen))
    return graph.keeping(_order(graph, live))


def _live(nodes: list[Node]) -> list[bool]:
    """Return for each node whether an output depends on it. Checks and logging differ by device, and are left out."""
    live = [node.role == OUTPUT for node in nodes]
    for index in reversed(range(len(live))):
        if live[index]:
            for source in nodes[index].inputs:
                live[source] = True
    return live


def mark_state(tape: Tape, inventory: Inventory) -> None:
    """Mark each parameter and buffer that is unused, or that is used and gets no gradient."""
    live = _live(tape.nodes)
    read = {source for node in tape.nodes if node.op != OPAQUE for source in node.inputs}
    for key, index in tape.state_nodes.items():
        node = tape.nodes[index]
        if node.trainable and index in read and id(inventory.state[key].tensor) not in tape.reached:
            node.attrs = {**(node.attrs or {}), "gradient": LOST}
        elif not live[index]:
            node.attrs = {**(node.attrs or {}), "unused": "True"}


def _note_escapes(tape: Tape, live: list[bool]) -> None:
    """Note where values left torch, so that the graph does not show what became of them."""
    carries_data = Dependents(tape.nodes)
    deciding = []
    for module, how, nodes in tape.value_reads:
        if how in ("numpy", "array"):
            tape.unseen[f"what NumPy does in {module or 'the model'}"] = None
        elif how != "nonzero" and any(carries_data[index] for index in nodes):
            deciding.append(module)
    if deciding:
        tape.unseen[f"what Python would do with other values in {deciding[0] or 'the model'}"] = None
    for index, node in enumerate(tape.nodes):
        if node.op == "empty" and live[index] and node.elements and index in tape.unwritten.values():
            tape.unseen[f"what fills an empty tensor in {node.module or 'the model'}"] = None
    constants = [node for node, is_live in zip(tape.nodes, live, strict=True) if is_live and node.op == CONSTANT]
    if constants and not any(is_live and node.role == INPUT for node, is_live in zip(tape.nodes, live, strict=True)):
        tape.unseen[f"how the input reaches {constants[0].module or 'the output'}"] = None


def _order(graph: Graph, live: list[bool]) -> list[int]:
    """Return the order of execution, with a module's parameters, used or not, before the first op that reads one."""
    nodes = graph.nodes
    idle: dict[str, list[int]] = {}
    for index, node in enumerate(nodes):
        if node.role in STATE_ROLES and not live[index]:
            idle.setdefault(parent(node.name or ""), []).append(index)
    order = dict.fromkeys(graph.having(INPUT))
    for index, node in enumerate(nodes):
        if live[index] and node.role in (OP, OUTPUT):
            state = [source for source in node.inputs if nodes[source].role in STATE_ROLES]
            beside = [other for source in state for other in idle.pop(parent(nodes[source].name or ""), ())]
            order.update(dict.fromkeys([*state, *beside, index]))
    return [*order, *(index for indices in idle.values() for index in indices)]
