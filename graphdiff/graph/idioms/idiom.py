"""What an idiom is, and the walks that its patterns are written with."""

from collections.abc import Callable, Container, Iterable, Mapping
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from graphdiff.graph import ops
from graphdiff.graph.model import INPUT, STATE_ROLES, Graph
from graphdiff.graph.operands import Dependents

Value = str | int | float | bool | None

SHAPING = ops.SHAPING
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
    anchor: int  # the op that identifies the idiom in another version
    members: frozenset[int]  # the ops that compute it
    settings: Mapping[str, Value]  # only those that the graph shows
    is_fused: bool = False  # it is one call
    around: frozenset[int] = frozenset()  # its helpers: reshapes, projections, the ops that make a mask


class Walker:
    """Follows the edges of a graph. Its upward walks need no index, so they also work while a graph is being built."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, graph.nodes

    @cached_property
    def users(self) -> list[list[int]]:
        return self.graph.consumers()

    @cached_property
    def _by_op(self) -> dict[str | None, list[int]]:
        found: dict[str | None, list[int]] = {}
        for index, node in enumerate(self.nodes):
            found.setdefault(node.op, []).append(index)
        return found

    @cached_property
    def carries_data(self) -> Dependents:
        """In a graph that may lack inputs or weights, any node may carry data."""
        can_tell = self.graph.shows.inputs and not self.graph.shows.omissions
        return Dependents(self.nodes) if can_tell else Dependents(self.nodes, lambda node: True)

    def calls(self, names: Container[str]) -> list[int]:
        """Return the nodes that call one of these ops, in order."""
        return sorted(index for op, indices in self._by_op.items() if op and op in names for index in indices)

    def op(self, index: int) -> str | None:
        return self.nodes[index].op

    def data(self, index: int) -> list[int]:
        """Return the operands that come from earlier layers."""
        return [s for s in self.nodes[index].inputs if self.nodes[s].role not in STATE_ROLES and self.carries_data[s]]

    def state(self, index: int) -> list[int]:
        """Return the operands that are parameters or buffers."""
        return [source for source in self.nodes[index].inputs if self.nodes[source].role in STATE_ROLES]

    def state_of_all(self, indices: Iterable[int]) -> frozenset[int]:
        return frozenset(tensor for index in indices for tensor in self.state(index))

    def weight_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of a linear layer's or convolution's weight, output width first, or () for any other op."""
        if self.op(index) not in ops.LINEAR_MAPS:
            return ()
        shapes = (self.nodes[s].shape or () for s in self.state(index))
        shape = next((shape for shape in shapes if len(shape) > 1), ())
        return shape[::-1] if self.nodes[index].attr("weight_transposed") == "False" else shape

    def up(self, index: int, through: Container[str | None] = SHAPING) -> list[int]:
        """Return the chain of first operands from a node up to the first op that is not in `through`, inclusive."""
        chain = [index]
        while self.op(chain[-1]) in through and self.nodes[chain[-1]].inputs and len(chain) < _LONGEST_WALK:
            chain.append(self.nodes[chain[-1]].inputs[0])
        return chain

    def above(self, index: int, through: Container[str | None]) -> list[int]:
        """Return `up` from the node's first operand, or [] if it has none."""
        sources = self.nodes[index].inputs
        return self.up(sources[0], through) if sources else []

    def source(self, index: int, through: Container[str | None] = SHAPING) -> int:
        """Return the last node of `up`."""
        return self.up(index, through)[-1]

    def down(self, index: int, through: Container[str | None] = SHAPING) -> list[int]:
        """Return the chain of sole readers below a node, down to the first op that is not in `through`, inclusive."""
        chain = [index]
        while len(users := set(self.users[chain[-1]])) == 1 and len(chain) < _LONGEST_WALK:
            chain.append(users.pop())
            if self.op(chain[-1]) not in through:
                break
        return chain[1:]

    def path(
        self, start: int, step: Callable[[int], list[int]], through: Container[str | None], goal: Container[str | None]
    ) -> list[int]:
        """Return the shortest path from `start` to an op in `goal`, with both ends, or [] if there is none."""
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
        """Return these nodes and their ancestors, stopping at those that `follows` rejects."""
        found = {index for index in indices if follows(index)}
        todo = sorted(found)
        for index in todo:
            fresh = [s for s in self.nodes[index].inputs if s not in found and len(found) < most and follows(s)]
            found.update(fresh)
            todo += fresh
        return found

    def tables_of(self, indices: list[int]) -> set[int]:
        """Return the masks, angles and other constants that these ops read, with the ops that make them."""
        operands = [s for index in indices for s in self.nodes[index].inputs]
        return self.ancestors(operands, lambda i: not self.carries_data[i] and self.nodes[i].role != INPUT)

    def number(self, index: int, key: str = "constant") -> float | None:
        """Return a setting as a number, or None if it is absent or no number."""
        try:
            return float(self.nodes[index].attr(key) or "")
        except ValueError:
            return None
