"""Bring two graphs down to the facts that both of them show."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.structure import details
from graphdiff.graph import ops
from graphdiff.graph.model import OP, OUTPUT, PARAMETER, Graph, Node, stand_ins
from graphdiff.graph.ops import is_layout

_WHOLE_SLICE = {"start": "0", "end": str(2**63 - 1), "step": "1"}


@dataclass
class CommonGround:
    old: Graph
    new: Graph
    notes: list[Note] = field(default_factory=list)
    # For each side, by the key of the node that they read: the layout ops that were set aside.
    layout: tuple[dict[str, list[Node]], dict[str, list[Node]]] = field(default_factory=lambda: ({}, {}))
    parameters_only: bool = False


def common_ground(old: Graph, new: Graph, strict: bool) -> CommonGround:
    if old.shows.ops and new.shows.ops and old.shows.only_gradient_paths != new.shows.only_gradient_paths:
        return _trainable_parameters(old, new)
    ground = CommonGround(*details.comparable(old, new))
    if old.shows.backend_ops and new.shows.backend_ops:
        if not strict:
            _set_layout_aside(ground)
        _note_unshared_facts(ground)
    elif old.origin != new.origin:
        ground.notes.append(Note(Caveat.OTHER_PROGRAMS))
    return ground


def _set_layout_aside(ground: CommonGround) -> None:
    graphs = ground.old, ground.new
    # Old PyTorch spells a cast as a copy, so a cast can be compared only if neither side has copies.
    has_copies = any(node.op == ops.COPY and len(node.inputs) == 1 for graph in graphs for node in graph.nodes)
    has_settings = all(graph.facts.has_settings for graph in graphs)

    def moves_no_numbers(node: Node) -> bool:
        if is_layout(node) or (node.op == ops.CAST and has_copies and len(node.inputs) == 1):
            return True
        return has_settings and node.op == ops.SLICE and all(node.attr(k) == v for k, v in _WHOLE_SLICE.items())

    ground.old, ground.new = (
        _without(graph, moves_no_numbers, aside) for graph, aside in zip(graphs, ground.layout, strict=True)
    )


def _without(graph: Graph, is_skipped: Callable[[Node], bool], aside: dict[str, list[Node]]) -> Graph:
    """Return the graph without the skipped nodes, and record those in `aside`."""
    nodes = graph.nodes
    skipped = stand_ins(nodes, (i for i, node in enumerate(nodes) if len(node.inputs) == 1 and is_skipped(node)))
    for index in sorted(skipped):
        aside.setdefault(nodes[skipped[index]].key, []).append(nodes[index])
    return graph.keeping([i for i in range(len(nodes)) if i not in skipped], skipped) if skipped else graph


def _note_unshared_facts(ground: CommonGround) -> None:
    old, new, notes = ground.old, ground.new, ground.notes

    def lacking(has: Callable[[Graph], bool]) -> str | None:
        """Return the side that lacks something which the other has, or None."""
        if has(old) == has(new):
            return None
        return "old" if has(new) else "new"

    if (side := lacking(Graph.has_names)) and all(graph.having(PARAMETER) for graph in (old, new)):
        notes.append(Note(Caveat.NO_NAMES, (side,)))
    if side := lacking(lambda graph: graph.facts.has_settings):
        notes.append(Note(Caveat.NO_SETTINGS, (side,)))
    if side := lacking(lambda graph: any(n.role == OUTPUT and n.shape is not None for n in graph.nodes)):
        notes.append(Note(Caveat.NO_OUTPUT_SHAPES, (side,)))
    for side, graph in (("old", old), ("new", new)):
        if not graph.ordered:
            notes.append(Note(Caveat.NO_OPERAND_ORDER, (side,)))
        if graph.is_blank():
            notes.append(Note(Caveat.NO_OPERATIONS, (side,)))


def _trainable_parameters(old: Graph, new: Graph) -> CommonGround:
    """Reduce a snapshot and a torchviz dump to their trainable parameters, which is all that both show."""
    dump = old if old.shows.only_gradient_paths else new
    named = dump.has_names()

    def reduced(graph: Graph) -> Graph:
        # Among named parameters, one without a name is an input that needs a gradient.
        kept = [n for n in graph.nodes if n.learns and (n.name or not named)]
        nodes = [Node(PARAMETER, name=n.name if named else None, shape=n.shape, lines=n.lines, key=n.key) for n in kept]
        return replace(graph, nodes=nodes, ordered=False)

    note = Note(Caveat.PARAMETERS_BY_NAME if named else Caveat.PARAMETERS_BY_SHAPE)
    return CommonGround(reduced(old), reduced(new), [note], parameters_only=True)


def ambiguous_spellings(old: Graph, new: Graph) -> Callable[[Node, Node], Caveat | None]:
    """Return a function that gives a caveat for two ops that may be one op on two devices or versions."""
    fused = [Counter(n.op for n in graph.nodes if n.role == OP)[ops.DROPOUT] for graph in (old, new)]

    def why(a: Node, b: Node) -> Caveat | None:
        if not (old.shows.backend_ops and new.shows.backend_ops):
            return None
        both = {a.op, b.op}
        if both == {ops.MUL, ops.DROPOUT} and len(a.inputs) == len(b.inputs) == 1 and not all(fused):
            return Caveat.DROPOUT_AS_MULTIPLICATION
        if both == {ops.ELU, ops.CELU} and "EluBackward" in (a.spelling, b.spelling):
            return Caveat.CELU_AS_ELU
        return None

    return why
