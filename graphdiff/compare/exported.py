"""What two exported models need before and after they are compared."""

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import MODIFIED, Change, Comparison, Setting
from graphdiff.graph import ops
from graphdiff.graph.model import INPUT, OUTPUT, STATE_ROLES, Form, Graph, Shape, stand_ins


def read_alike(old: Graph, new: Graph) -> tuple[Graph, Graph, list[Note]]:
    """Both at the sizes that one has fixed, and without the values that one keeps in another file."""
    hidden = frozenset[Form]().union(*(graph.rereading.outside for graph in (old, new) if graph.rereading))
    follows = None if _input_shapes(old) == _input_shapes(new) else max(old, new, key=_open_sizes)
    read = []
    for graph, other in ((old, new), (new, old)):
        shapes = _input_shapes(other) if graph is follows and _open_sizes(graph) else {}
        if graph.rereading and (shapes or hidden & graph.rereading.inside):
            graph = graph.rereading.read(shapes, hidden)
        read.append(graph)
    is_lost = hidden and _tables(old) + _tables(new) > sum(map(_tables, read))
    return read[0], read[1], [Note(Caveat.TABLES_OUTSIDE)] if is_lost else []


def _tables(graph: Graph) -> int:
    return sum(bool(node.details.values) for node in graph.nodes)


def _input_shapes(graph: Graph) -> dict[str, Shape]:
    return {node.name: node.shape for node in graph.nodes if node.role == INPUT and node.name and node.shape}


def _open_sizes(graph: Graph) -> int:
    return len(graph.facts.sample_sizes) if graph.rereading else 0


def without_folded_factors(graph: Graph, other: Graph, partner: list[int]) -> Graph:
    """Less each factor that the other file says it has folded into the layer before. Else the graph itself."""
    nodes, folded = graph.nodes, []
    for index, node in enumerate(nodes):
        factors = [source for source in node.inputs[1:] if nodes[source].role in STATE_ROLES]
        if node.op != ops.MUL or partner[index] >= 0 or len(node.inputs) != 1 + len(factors):
            continue
        layer = node.inputs[0]
        layer = nodes[layer].inputs[0] if nodes[layer].op == ops.RESHAPE else layer
        operands = other.nodes[partner[layer]].inputs if partner[layer] >= 0 else []
        if any(other.nodes[source].details.rescaled for source in operands):
            folded.append(index)
    gone = {*folded, *(source for index in folded for source in nodes[index].inputs[1:])}
    kept = [index for index in range(len(nodes)) if index not in gone]
    return graph.keeping(kept, stand_ins(nodes, folded)) if folded else graph


def tell_what_was_set_aside(comparison: Comparison, strict: bool) -> None:
    old, new = comparison.old, comparison.new
    facts = ((key, *(getattr(side.graph.facts, key) for side in (old, new))) for key in ("opset", "plumbing"))
    differing = tuple(Setting(*fact) for fact in facts if fact[1] != fact[2])
    ends = [b for b in new.graph.having(OUTPUT) if not new.is_alone(b)]
    if strict and differing and ends:
        comparison.changes.append(Change(MODIFIED, new.partner[ends[0]], ends[0], differing))
    for setting in () if strict else differing:
        caveat = Caveat.OTHER_OPSET if setting.key == "opset" else Caveat.OTHER_PLUMBING
        comparison.notes.append(Note(caveat, (setting.old, setting.new)))
    if sizes := new.graph.facts.sample_sizes or old.graph.facts.sample_sizes:
        comparison.notes.append(Note(Caveat.SAMPLE_SIZES, (", ".join(sizes),)))
