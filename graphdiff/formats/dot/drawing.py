"""What the readers of other tools' drawings share: boxes by their DOT ids, and a graph from those."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from graphdiff.formats.dot.statements import Dot
from graphdiff.graph.facts import GraphFacts
from graphdiff.graph.model import INPUT, OUTPUT, Graph, Node, Shape, post_order
from graphdiff.graph.visibility import Visibility

SIZES = r"\(((?: ?(?:[0-9]{1,18}|None)(?:,|(?=\))))*)\)"

_CELL = re.compile(r"<td\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"</?(?:table|tr|td|br|font|b)\b[^<>]*>", re.IGNORECASE)


# Settings of a box that stand for further nodes; see `formats.unboxing`.
ACTIVATION, INPUT_SHAPES = "followed by", "input shapes"


class Boxes:
    """Collects one node for each box of a drawing."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.index: dict[str, int] = {}  # by DOT id

    def add(self, node: Node, name: str) -> None:
        self.index[name] = len(self.nodes)
        self.nodes.append(node)

    def __getitem__(self, name: str) -> Node:
        return self.nodes[self.index[name]]

    def connect(self, sources: Mapping[str, list[str]]) -> None:
        for name, own in sources.items():
            self[name].inputs += [self.index[source] for source in own]

    def graph(self, origin: str, shows: Visibility, ordered: bool, channel_axis: int = 1) -> Graph:
        return Graph(self.nodes, origin, shows, ordered, GraphFacts(channel_axis=channel_axis)).keeping(
            in_forward_order(self.nodes)
        )


def in_forward_order(nodes: list[Node]) -> list[int]:
    """Return the nodes after their sources, with inputs first and outputs last in their given order."""
    roots = sorted(range(len(nodes)), key=lambda i: (nodes[i].role != INPUT, nodes[i].role == OUTPUT))
    return post_order(roots, lambda index: nodes[index].inputs, len(nodes))


def input_node(shape: str, dtype: str | None, name: str | None, lines: tuple[int, ...]) -> Node:
    attrs = {"dtype": dtype} if dtype else {}
    if sizes := re.search(SIZES, shape):
        axes = [str(axis) for axis, size in enumerate(sizes[1].split(",")) if "None" in size]
        attrs["open axes"] = ", ".join(axes) or "none"
    return Node(INPUT, None, name, shape_of(sizes[1]) if sizes else None, attrs or None, lines)


def most_are_true(understood: Iterable[object]) -> bool:
    """Return True for a majority, so that one box added by hand does not hide which tool drew the rest."""
    flags = list(map(bool, understood))
    return sum(flags) * 2 > len(flags)


def sources_of(dot: Dot) -> dict[str, list[str]]:
    """Return the tails of the edges into each box, in the file's order."""
    found: dict[str, list[str]] = {name: [] for name in dot.nodes}
    for tail, head, _, _ in dot.edges:
        found[head].append(tail)
    return found


def cells_of(label: str) -> list[str]:
    """Return the text of each cell of an HTML table, after any text that stands before the first."""
    texts = (" ".join(html.unescape(_TAG.sub(" ", cell)).split()) for cell in _CELL.split(label))
    return [text for text in texts if text]


def shape_of(sizes: str) -> Shape:
    """Return the shape that `SIZES` matched. An open size counts as 1."""
    return tuple(1 if size == "None" else int(size) for size in sizes.replace(",", " ").split())


def with_unread(op: str, texts: Iterable[str]) -> str:
    """Return the op's name with any text of unknown meaning, so that this text is compared too."""
    return " ".join([op, *texts]).strip()


def cluster_paths(dot: Dot, own_name: Callable[[str], str] = str) -> dict[str, str]:
    """Return the dotted labels of the clusters around each node. Siblings with one label are numbered."""
    clusters = [(own_name(label), members) for label, members in dot.clusters if members]
    innermost: dict[str, int] = {}
    parents = [-1] * len(clusters)
    for number in reversed(range(len(clusters))):
        members = clusters[number][1]
        parents[number] = innermost.get(next(iter(members)), -1)
        innermost.update(dict.fromkeys(members, number))
    kinds = [(parent, label) for parent, (label, _) in zip(parents, clusters, strict=True)]
    totals, left, paths = Counter(kinds), Counter(kinds), {-1: ""}
    for number in reversed(range(len(clusters))):
        parent, label = kind = kinds[number]
        left[kind] -= 1
        own = f"{label}.{left[kind]}" if totals[kind] > 1 else label
        paths[number] = f"{paths[parent]}.{own}".lstrip(".")
    return {name: paths[number] for name, number in innermost.items()}
