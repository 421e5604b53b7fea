"""Dumps that torchviz wrote, in any of its versions, and home-made variants of them."""

from graphdiff.formats.dot.statements import Attrs, Dot
from graphdiff.formats.dot.torchviz.folding import fold
from graphdiff.formats.dot.torchviz.labels import SAVED, VIEW_BASE, Label, parse_label
from graphdiff.graph.model import OP, OUTPUT, PARAMETER, TORCHVIZ, Graph, Node, show_shape
from graphdiff.graph.visibility import Visibility

SHOWS = Visibility(ops=True, only_gradient_paths=True, backend_ops=True)

# One id can be declared as several things, since a parameter or an output may be saved too.
_RANK = {SAVED: 0, VIEW_BASE: 1, OUTPUT: 2, PARAMETER: 3, OP: 4}
_UNDECLARED = Label(OP, "unknown", is_foreign=True)
_PLUMBING = ("accumulate_grad", "none_type")


def read(dot: Dot) -> Graph | None:
    labels = _labels(dot)
    if not _is_torchviz(dot, labels):
        return None
    dump = _Dump(dot, labels)
    dump.connect()
    graph = Graph(dump.nodes, TORCHVIZ, SHOWS, dump.in_statement_order())
    if dump.shows_saved:
        graph.add_facts(has_saved_tensors=True)
    if any(label.sizes or len(label.attrs or ()) > (label.op == "conv") for label in labels):
        graph.add_facts(has_settings=True)
    dump.mark_outputs()
    return fold(graph)


def _labels(dot: Dot) -> list[Label]:
    """One label for each declaration. Equal attribute lists are one object, and are parsed once."""
    known: dict[tuple[int, int], Label] = {}
    labels = []
    for node, attrs, _ in dot.declarations:
        defaults = dot.nodes[node]
        label = known.get(key := (id(attrs), id(defaults)))
        if label is None:
            label = known[key] = parse_label({**defaults, **attrs})
        labels.append(label)
    return labels


def _is_torchviz(dot: Dot, labels: list[Label]) -> bool:
    ops = [label for label in labels if label.role == OP]
    foreign = sum(label.is_foreign for label in ops) + max(len(dot.nodes) - len(labels), 0)
    if not labels or foreign * 4 > len(labels):
        return False
    if not ops:
        return any(label.role == OUTPUT for label in labels)
    from_autograd = any("Backward" in (label.spelling or "") or label.op in _PLUMBING for label in ops)
    has_marks = len(ops) < len(labels) or any(label.is_last for label in ops)
    has_header = _has_header(next(iter(dot.nodes.values())))
    return from_autograd + has_marks + has_header >= 2


def _has_header(defaults: Attrs) -> bool:
    return defaults.get("align") == "left" and "ranksep" in defaults


class _Dump:
    def __init__(self, dot: Dot, labels: list[Label]) -> None:
        self.dot, self.labels = dot, labels
        self.nodes: list[Node] = []
        self.index: dict[str, int] = {}
        self.declared_at: list[int] = []  # the declaration that gave each node its role
        self.last_ops: list[int] = []
        self.shows_saved = False  # a custom function's saved tensors are always drawn, and point at their op
        for place, ((name, _, line), label) in enumerate(zip(dot.declarations, labels, strict=True)):
            self._declare(name, label, (line,), place)
        if len(self.index) < len(dot.nodes):
            for name in dot.nodes:
                if name not in self.index:
                    self._declare(name, _UNDECLARED, (), -1)

    def _declare(self, name: str, label: Label, lines: tuple[int, ...], place: int) -> None:
        role, op, title, shape, attrs, sizes, spelling, is_last, is_foreign = label
        node = Node(role, op, title, shape, attrs, lines, [], sizes, spelling)
        index = self.index.setdefault(name, len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(node)
            self.declared_at.append(place)
        else:
            known = self.nodes[index]
            if _RANK[role] > _RANK[known.role] and not is_foreign:
                self.nodes[index], self.declared_at[index] = node, place
            self.nodes[index].lines = known.lines + lines
        if is_last:
            self.last_ops.append(index)

    def connect(self) -> None:
        """Keep the edges that carry data, and turn those to saved tensors into sizes."""
        nodes, index = self.nodes, self.index
        accumulates = any(node.op == "accumulate_grad" for node in nodes)
        has_saved = any(label.role == SAVED for label in self.labels)
        for tail, head, attrs, place in self.dot.edges:
            source, target = nodes[index[tail]], nodes[index[head]]
            if attrs.get("dir") == "none" or (has_saved and self._declares_saved(place, tail)):
                op, tensor = (source, target) if source.role == OP and target.role != OP else (target, source)
                self._note_saved(op, tensor)
                self.shows_saved |= op is source
            elif source.role == OP:
                if target.role == SAVED:  # a variant draws its output in orange
                    target.role = OUTPUT
                target.inputs.append(index[tail])
            elif source.role == PARAMETER and target.role == OP:
                # Where AccumulateGrad is drawn, a direct edge only says that the op saved the tensor.
                if not accumulates or target.op == "accumulate_grad":
                    target.inputs.append(index[tail])

    def _declares_saved(self, place: int, name: str) -> bool:
        """Whether the statement after an edge declares its tail as a saved tensor: addresses get reused."""
        return place < len(self.labels) and self.labels[place].role == SAVED and self.dot.declarations[place][0] == name

    @staticmethod
    def _note_saved(op: Node, tensor: Node) -> None:
        if op.role == OP and tensor.shape is not None:
            shapes = sorted([*filter(None, (op.sizes or {}).get(SAVED, "").split("; ")), show_shape(tensor.shape)])
            op.sizes = {**(op.sizes or {}), SAVED: "; ".join(shapes)}

    def in_statement_order(self) -> bool:
        """torchviz declares an op, then draws each edge into it, then declares that edge's source.

        Graphviz and networkx declare both ends first, and sort the edges, which loses operand order.
        """
        nodes, index, declared_at = self.nodes, self.index, self.declared_at
        any_ahead = any_inner = False
        for tail, head, attrs, place in self.dot.edges:
            target = nodes[index[head]]
            if attrs or target.role != OP or target.op == "accumulate_grad":
                continue
            if declared_at[index[head]] >= place:
                return False
            any_inner = True
            any_ahead = any_ahead or declared_at[index[tail]] >= place
        return any_ahead or not any_inner

    def mark_outputs(self) -> None:
        """Give every result an output node, also in dialects that draw none."""
        nodes = self.nodes
        for node in nodes:
            if node.role == OUTPUT:
                node.name = None  # only a saved tensor or a parameter lends it one
        has_outputs = any(node.role == OUTPUT for node in nodes)
        used = {source for node in nodes for source in node.inputs}
        unmarked = [] if has_outputs else [i for i, node in enumerate(nodes) if node.role == OP and i not in used]
        for index in sorted({*self.last_ops, *unmarked}):
            nodes.append(Node(OUTPUT, lines=nodes[index].lines, inputs=[index]))
