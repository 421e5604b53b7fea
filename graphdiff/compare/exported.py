"""What two exported models need before and after they are compared."""

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import MODIFIED, Change, Comparison, Setting
from graphdiff.graph import ops
from graphdiff.graph.model import OUTPUT, STATE_ROLES, Graph, stand_ins
from graphdiff.match import Matching, match


def match_nodes(old: Graph, new: Graph) -> Matching:
    return match(old, new)


def without_folded_factors(graph: Graph, other: Graph, partner: list[int]) -> Graph:
    """Remove the multiplications that the other model's optimiser folded into a weight."""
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
    """Add a note for each difference between two exports that is no change. With `strict` it is a change."""
    old, new = comparison.old, comparison.new
    facts = ((key, *(getattr(side.graph.facts, key) for side in (old, new))) for key in ("opset", "plumbing"))
    differing = tuple(Setting(*fact) for fact in facts if fact[1] != fact[2])
    ends = [b for b in new.graph.having(OUTPUT) if not new.is_alone(b)]
    if strict and differing and ends:
        comparison.changes.append(Change(MODIFIED, new.partner[ends[0]], ends[0], differing))
    for setting in () if strict else differing:
        caveat = Caveat.OTHER_OPSET if setting.key == "opset" else Caveat.OTHER_PLUMBING
        comparison.notes.append(Note(caveat, (setting.old, setting.new)))
    if old.graph.facts.has_hidden_tables or new.graph.facts.has_hidden_tables:
        comparison.notes.insert(0, Note(Caveat.TABLES_OUTSIDE))
    if sizes := new.graph.facts.sample_sizes or old.graph.facts.sample_sizes:
        comparison.notes.append(Note(Caveat.SAMPLE_SIZES, (", ".join(sizes),)))
