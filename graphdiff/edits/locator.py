"""Find where a node is: its module path, or the nearest landmark where there are no names."""

from functools import cached_property

from graphdiff.edits.place import After, End, Fixed, Mention, Module, NthLayer, Place
from graphdiff.edits.steps import op_at
from graphdiff.graph.model import INPUT, OP, OUTPUT, STATE_ROLES, Graph
from graphdiff.graph.names import parent
from graphdiff.graph.operands import state_of
from graphdiff.graph.ops import may_have_weights


class Locator:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, graph.nodes

    @cached_property
    def layers(self) -> list[int]:
        """The ops that have parameters, drawn or not, in forward order."""
        is_state = [node.role in STATE_ROLES for node in self.nodes]
        hides_weights = self.graph.shows.omissions and not any(is_state)
        return [
            index
            for index, node in enumerate(self.nodes)
            if node.role == OP
            and (may_have_weights(node.op or "") if hides_weights else any(map(is_state.__getitem__, node.inputs)))
        ]

    @cached_property
    def _landmarks(self) -> list[int]:
        """For each node, the latest layer that feeds it, or -1."""
        found = [-1] * len(self.nodes)
        for index in self.layers:
            found[index] = index
        for index, node in enumerate(self.nodes):
            if found[index] < 0 and node.inputs:
                found[index] = max(map(found.__getitem__, node.inputs))
        return found

    @cached_property
    def _next_layers(self) -> list[int]:
        """For each node, the earliest layer that it feeds, or the number of nodes."""
        found, layers = [len(self.nodes)] * len(self.nodes), set(self.layers)
        for index in reversed(range(len(self.nodes))):
            for source in self.nodes[index].inputs:
                found[source] = min(found[source], index if index in layers else found[index])
        return found

    def is_layer(self, index: int) -> bool:
        return self._landmarks[index] == index

    def layers_around(self, index: int) -> list[int]:
        """Return the layer before a node and the layer after it, where they exist."""
        return [layer for layer in (self._landmarks[index], self._next_layers[index]) if 0 <= layer < len(self.nodes)]

    @cached_property
    def _layer_numbers(self) -> dict[int, int]:
        """Each layer's number among those of its kind, from 1. A layer that runs again keeps its number."""
        known: dict[str | None, dict[tuple[int, ...], int]] = {}
        counts = {}
        for index in self.layers:
            node = self.nodes[index]
            state = tuple(s for s in node.inputs if self.nodes[s].role in STATE_ROLES)
            seen = known.setdefault(node.op, {})
            counts[index] = seen.setdefault(state or (index,), len(seen) + 1)
        return counts

    @cached_property
    def _first_users(self) -> dict[int, int]:
        return {
            s: index
            for index, node in reversed(list(enumerate(self.nodes)))
            if node.role not in STATE_ROLES
            for s in node.inputs
        }

    def module(self, index: int) -> str | None:
        """Return the module path of an op or a parameter, or None if the graph does not show it."""
        node = self.nodes[index]
        if node.role in STATE_ROLES:
            return node.name and (parent(node.name) or node.name)
        names = [parent(tensor.name) or tensor.name for tensor in state_of(self.graph, index) if tensor.name]
        if node.module and (not names or not names[0].startswith(f"{node.module}.")):
            return node.module
        return names[-1] if names else None  # the last, since a tied weight has its other owner's name

    def of(self, index: int) -> Place:
        """Return the place of a node."""
        node = self.nodes[index]
        if not self.graph.shows.ops:
            return op_at(self.graph, index)
        if module := self.module(index):
            return Module(module)
        if node.role in (OUTPUT, INPUT):
            return End(node.key, node.role == INPUT)
        if node.role in STATE_ROLES:
            return self.of(self._first_users[index]) if index in self._first_users else Fixed.UNUSED
        if self.is_layer(index):
            return NthLayer(self._layer_numbers[index], node.op or "")
        return self.after(index)

    def after(self, index: int) -> Place:
        """Return the place just after a node."""
        landmark = self._landmarks[index] if self.graph.shows.ops else index
        return After(self.of(landmark)) if landmark >= 0 else Fixed.START

    def mention(self, index: int) -> Mention:
        """Return how a sentence refers to a node: by its place, and by its op too if the place is ambiguous."""
        node, place = self.nodes[index], self.of(index)
        is_inside = node.role == OP and place == Module(node.module or "") and not state_of(self.graph, index)
        is_vague = is_inside or isinstance(place, After) or place is Fixed.START
        return Mention(place, op_at(self.graph, index) if is_vague else None)
