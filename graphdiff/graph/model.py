"""The canonical graph in the flat form that the pipeline works on.

Users get a networkx DiGraph (see `digraph`). The pipeline numbers its nodes instead, because
lists of integers are several times quicker and smaller, and spare the command networkx's import.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import Struct, structs

from graphdiff.graph.anchors import Anchor, ModuleAnchors, Uses, tabulated
from graphdiff.graph.code import ModelCode
from graphdiff.graph.details import NO_DETAILS, Details
from graphdiff.graph.facts import GraphFacts
from graphdiff.graph.file_details import FileDetails
from graphdiff.graph.glossary import Glossary
from graphdiff.graph.probe import Probe
from graphdiff.graph.stored_values import StoredValues
from graphdiff.graph.tensor_values import OwnWeights
from graphdiff.graph.visibility import Visibility

Shape = tuple[int, ...]

OP, PARAMETER, OUTPUT, INPUT, BUFFER = "op", "parameter", "output", "input", "buffer"
STATE_ROLES = frozenset({PARAMETER, BUFFER})
TORCHVIZ, SNAPSHOT, PLAIN_DOT = "torchviz", "snapshot", "dot"
LOST = "lost"  # the `gradient` of a snapshot's parameter that is trainable and used, yet gets none


class Node(Struct, eq=False):
    role: str
    op: str | None = None
    name: str | None = None
    shape: Shape | None = None
    attrs: Mapping[str, str] | None = None  # settings; shared between nodes, so never changed in place
    lines: tuple[int, ...] = ()
    inputs: list[int] = []  # in operand order, so x * x lists x twice
    sizes: Mapping[str, str] | None = None  # attributes that only repeat tensor sizes
    spelling: str | None = None  # the op as the dump wrote it
    module: str | None = None
    key: str = ""
    details: Details = NO_DETAILS
    anchor: Anchor | None = None  # the call of an op, or the assignment of a tensor
    stored: StoredValues | None = None

    def attr(self, key: str) -> str | None:
        return self.attrs.get(key) if self.attrs else None

    def add_details(self, **details: Any) -> None:
        self.details = structs.replace(self.details, **details)

    @property
    def file_settings(self) -> Mapping[str, str]:
        return self.details.of_file.settings if self.details.of_file else {}

    def add_file_details(self, **details: Any) -> None:
        self.add_details(of_file=structs.replace(self.details.of_file or FileDetails(), **details))

    def add_file_settings(self, settings: Mapping[str, str]) -> None:
        if settings:
            self.add_file_details(settings={**self.file_settings, **settings})

    def reading(self, inputs: list[int]) -> Node:
        """Return a copy with other inputs."""
        return structs.replace(self, inputs=inputs)

    @property
    def elements(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    @property
    def parameters(self) -> int:
        """The values that this tensor adds to the model's count: none if it is a constant, or is counted elsewhere."""
        counted = self.details.of_file.parameters if self.details.of_file else None
        return self.elements if counted is None else counted

    @property
    def trainable(self) -> bool:
        return self.role == PARAMETER and self.attr("frozen") != "True"

    @property
    def learns(self) -> bool:
        """True for a trainable parameter that the model uses and that gets a gradient."""
        return self.trainable and not self.attr("gradient") and not self.attr("unused")


@dataclass(eq=False)
class Graph:
    nodes: list[Node]  # outputs stand in the order that the model returns them
    origin: str  # only to tell people; code asks `shows`
    shows: Visibility
    ordered: bool  # whether operand and output order can be trusted
    facts: GraphFacts = field(default_factory=GraphFacts)
    source: str = "<graph>"
    probe: Probe | None = None
    glossary: Glossary = field(default_factory=Glossary)
    module_anchors: ModuleAnchors = field(default_factory=ModuleAnchors)
    code: ModelCode | None = None
    parsed: object = None  # the file as its reader parsed it, which only `formats.read_alike` looks into
    weights: OwnWeights | None = None  # those of a file or a live model; a snapshot has none

    def add_facts(self, **facts: Any) -> None:
        self.facts = structs.replace(self.facts, **facts)

    def anchors(self) -> set[Anchor]:
        modules = self.module_anchors
        return {*(node.anchor for node in self.nodes if node.anchor), *modules.built.values(), *modules.called.values()}

    def anchor_table(self) -> list[Uses]:
        return tabulated({node.key: node.anchor for node in self.nodes if node.anchor}, self.module_anchors)

    def consumers(self) -> list[list[int]]:
        """Return the nodes that read each node."""
        found: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for source in node.inputs:
                found[source].append(index)
        return found

    def having(self, role: str) -> list[int]:
        """Return the nodes of this role."""
        return [index for index, node in enumerate(self.nodes) if node.role == role]

    def trainable_elements(self) -> int:
        return sum(node.parameters for node in self.nodes if node.trainable)

    def shows_parameter_count(self) -> bool:
        """Return True if `trainable_elements` is the model's count. A drawing may omit weights or their shapes."""
        shapes = [node.shape for node in self.nodes if node.role == PARAMETER] if self.shows.omissions else [()]
        return self.shows.ops and bool(shapes) and None not in shapes

    def has_names(self) -> bool:
        return any(node.name for node in self.nodes if node.role == PARAMETER)

    def is_blank(self) -> bool:
        """Return True if the graph shows no operation, as when it was dumped under no_grad."""
        return not self.shows.only_tensors and not any(node.role == OP for node in self.nodes)

    def forward_order(self, operands: Callable[[int], Sequence[int]] | None = None) -> list[int]:
        """Return every node after its inputs, depth first from the outputs: close to the order of `forward`."""
        nodes = self.nodes
        used = {source for node in nodes for source in node.inputs}
        sinks = [index for index in range(len(nodes)) if index not in used]
        roots = [*self.having(OUTPUT), *sinks, *range(len(nodes))]  # the last reach closed cycles
        return post_order(roots, operands or (lambda index: nodes[index].inputs), len(nodes))

    def inputs_first(self) -> Sequence[int]:
        """Return every node after its inputs, in any such order. Most readers list the nodes in one."""
        for index, node in enumerate(self.nodes):
            for source in node.inputs:
                if source >= index:
                    return self.forward_order()
        return range(len(self.nodes))

    def keeping(self, order: Sequence[int], stand_in: Mapping[int, int] | None = None) -> Graph:
        """Return a graph of the nodes in `order`. An edge from a dropped node starts at its stand-in, or is dropped."""
        position = [-1] * len(self.nodes)
        for new, old in enumerate(order):
            position[old] = new
        for dropped, kept in (stand_in or {}).items():
            position[dropped] = position[kept]
        nodes = [
            node.reading([position[source] for source in node.inputs if position[source] >= 0])
            for node in map(self.nodes.__getitem__, order)
        ]
        return replace(self, nodes=nodes)


def post_order(roots: Iterable[int], operands: Callable[[int], Sequence[int]], count: int) -> list[int]:
    """Return the nodes that the roots depend on, each after its operands."""
    seen, order = bytearray(count), []
    for root in roots:
        if seen[root]:
            continue
        stack = [root]
        while stack:
            index = stack.pop()
            if index < 0:
                order.append(~index)
            elif not seen[index]:
                seen[index] = 1
                stack.append(~index)
                stack += reversed(operands(index))
    return order


def stand_ins(nodes: Sequence[Node], skipped: Iterable[int]) -> dict[int, int]:
    """Return, for each skipped one-input node, the nearest node above it that is not skipped."""
    pending = dict.fromkeys(skipped)
    found: dict[int, int] = {}
    for start in list(pending):
        chain, index = [], start
        while index in pending:
            del pending[index]
            chain.append(index)
            index = nodes[index].inputs[0]
        target = found.get(index, index)
        found.update((link, target) for link in chain if link != target)  # a cycle keeps one node
    return found


def show_shape(shape: Shape | None) -> str:
    return "?" if shape is None else f"({', '.join(map(str, shape))})"
