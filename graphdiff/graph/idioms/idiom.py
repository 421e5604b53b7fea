"""What an idiom is, and the walks that its patterns are written with."""

from collections.abc import Callable, Container, Mapping
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from graphdiff.graph import ops
from graphdiff.graph.model import INPUT, PARAMETER, STATE_ROLES, Graph

Value = str | int | float | bool | None

# Between the steps of any pattern, these may stand.
SHAPING = ops.LAYOUT | {"transpose", "T", "mT", "permute", ops.RESHAPE, ops.CAST}
_LONGEST_WALK = 16


class Kind(StrEnum):
    ATTENTION = "attention"
    NORM = "norm"
    ACTIVATION = "activation"
    ROTARY = "rotary"
    MLP = "mlp"
    SQUEEZE_EXCITE = "squeeze-excite"
    EXPERTS = "experts"
    LORA = "lora"
    PATCHES = "patches"


class Idiom(NamedTuple):
    kind: Kind
    anchor: int  # the op by which it is found again in another version
    members: frozenset[int]  # the ops that spell it
    settings: Mapping[str, Value]  # what the graph cannot show is left out
    is_fused: bool = False  # it is one call
    around: frozenset[int] = frozenset()  # what only serves it: reshapes, projections, the making of a mask


class Walker:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes, self.users = graph, graph.nodes, graph.consumers()
        self._by_op: dict[str | None, list[int]] = {}
        for index, node in enumerate(self.nodes):
            self._by_op.setdefault(node.op, []).append(index)

    @cached_property
    def carries_data(self) -> list[bool]:
        """False for masks, positions and other values that neither a weight nor a float input goes into."""
        found = [n.role == PARAMETER or (n.role == INPUT and "float" in (n.attr("dtype") or "")) for n in self.nodes]
        can_tell = self.graph.shows.inputs and not self.graph.shows.omissions
        for index, node in enumerate(self.nodes):
            found[index] = found[index] or any(map(found.__getitem__, node.inputs)) or not can_tell
        return found

    def calls(self, names: Container[str]) -> list[int]:
        return sorted(index for op, indices in self._by_op.items() if op and op in names for index in indices)

    def op(self, index: int) -> str | None:
        return self.nodes[index].op

    def data(self, index: int) -> list[int]:
        """The operands that come from the layers before."""
        return [s for s in self.nodes[index].inputs if self.nodes[s].role not in STATE_ROLES and self.carries_data[s]]

    def state(self, index: int) -> list[int]:
        return [source for source in self.nodes[index].inputs if self.nodes[source].role in STATE_ROLES]

    def weight_shape(self, index: int) -> tuple[int, ...]:
        """Of a linear layer or convolution, with the width that goes out first. Empty for any other op."""
        shapes = (self.nodes[s].shape or () for s in self.state(index) if self.op(index) in ops.LINEAR_MAPS)
        shape = next((shape for shape in shapes if len(shape) > 1), ())
        return shape[::-1] if self.nodes[index].attr("weight_transposed") == "False" else shape

    def up(self, index: int, through: Container[str | None] = SHAPING) -> list[int]:
        """A node and its first operands, up to and with the first that is none of these ops."""
        chain = [index]
        while self.op(chain[-1]) in through and self.nodes[chain[-1]].inputs and len(chain) < _LONGEST_WALK:
            chain.append(self.nodes[chain[-1]].inputs[0])
        return chain

    def source(self, index: int, through: Container[str | None] = SHAPING) -> int:
        return self.up(index, through)[-1]

    def down(self, index: int, through: Container[str | None] = SHAPING) -> list[int]:
        """The only readers behind a node, up to and with the first that is none of these ops."""
        chain = [index]
        while len(users := set(self.users[chain[-1]])) == 1 and len(chain) < _LONGEST_WALK:
            chain.append(users.pop())
            if self.op(chain[-1]) not in through:
                break
        return chain[1:]

    def path(
        self, start: int, step: Callable[[int], list[int]], through: Container[str | None], goal: Container[str | None]
    ) -> list[int]:
        """The shortest way from a node to one of the goal's ops, with both ends. Empty if there is none."""
        paths, seen = [[start]], {start}
        for path in paths:
            for index in step(path[-1])[:_LONGEST_WALK]:
                if self.op(index) in goal:
                    return [*path, index]
                if self.op(index) in through and index not in seen and len(path) < _LONGEST_WALK:
                    seen.add(index)
                    paths.append([*path, index])
        return []

    def ancestors(self, indices: list[int], follows: Callable[[int], bool], most: int = 256) -> set[int]:
        """These nodes and all above them, as far as `follows` allows."""
        found = {index for index in indices if follows(index)}
        todo = sorted(found)
        for index in todo:
            fresh = [s for s in self.nodes[index].inputs if s not in found and len(found) < most and follows(s)]
            found.update(fresh)
            todo += fresh
        return found

    def tables_of(self, indices: list[int]) -> set[int]:
        """The masks, angles and other constants that these ops read, with the ops that make them."""
        operands = [s for index in indices for s in self.nodes[index].inputs]
        return self.ancestors(operands, lambda i: not self.carries_data[i] and self.nodes[i].role != INPUT)

    def number(self, index: int, key: str = "constant") -> float | None:
        try:
            return float(self.nodes[index].attr(key) or "")
        except ValueError:
            return None
