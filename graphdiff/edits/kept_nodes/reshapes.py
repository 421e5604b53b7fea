"""The nodes that have another shape, and which of them share a cause.

One width shows in every tensor that has it, so tensors that share an (old, new) size belong together.
"""

from collections import Counter
from collections.abc import Hashable
from fractions import Fraction

from graphdiff.compare.comparison import RESHAPED, Version
from graphdiff.edits.context import Context
from graphdiff.edits.union_find import UnionFind
from graphdiff.graph import ops
from graphdiff.graph.model import OUTPUT, STATE_ROLES, Shape
from graphdiff.graph.sizes import Resize, resizes

_MOST_SHAPING = 4
_AXIS_ORDER = ("weight_transposed", "equation", "argument 0", "dims")  # the settings that say which axis is which


def ratio_of(resize: Resize) -> Fraction:
    return Fraction(resize[1], resize[0] or 1)


def _past_shaping(version: Version, index: int) -> int:
    """Return the op itself, or the first one after it that does more than rearrange axes."""
    for _ in range(_MOST_SHAPING):
        if version.nodes[index].op in ops.REARRANGING and version.consumers[index]:
            index = version.consumers[index][0]
    return index


class Reshapes:
    """The reshaped nodes, each known by its index in the new graph."""

    def __init__(self, context: Context) -> None:
        self.context, self.new = context, context.new
        self.numbers = {change.new: n for n, change in enumerate(context.changes) if change.kind == RESHAPED}
        self.resizes = {b: resizes(*self._shapes_without_kernel(b)) for b in self.numbers}
        self.ratios = Counter(map(ratio_of, {resize for b in self.having(*STATE_ROLES) for resize in self.resizes[b]}))

    def shapes(self, b: int) -> tuple[Shape, Shape]:
        """Return the old and the new shape of a node."""
        return self.context.old.nodes[self.new.partner[b]].shape or (), self.new.nodes[b].shape or ()

    def _shapes_without_kernel(self, b: int) -> tuple[Shape, Shape]:
        before, after = self.shapes(b)
        if self.has_other_kernel(b) and not self.is_kernel(b):
            return before[:2], after[:2]
        return before, after

    def has_other_kernel(self, b: int) -> bool:
        """Return True for a convolution's weight whose kernel size changed, whatever else did."""
        before, after = self.shapes(b)
        layers = (_past_shaping(self.new, user) for user in self.new.consumers[b][:1])
        is_conv = any(self.new.nodes[layer].op in ops.CONVOLUTIONS for layer in layers)
        return (
            is_conv and self.new.nodes[b].role in STATE_ROLES and len(before) == len(after) and before[2:] != after[2:]
        )

    def having(self, *roles: str) -> list[int]:
        """Return the reshaped nodes with these roles that no idiom has claimed."""
        return [b for b, n in self.numbers.items() if self.new.nodes[b].role in roles and n not in self.context.claimed]

    def is_transposed(self, b: int) -> bool:
        """Return True if the tensor has the same sizes in another order, and is used for the same widths."""
        old, new = self.context.old, self.new
        before, after = self.shapes(b)
        if sorted(before) != sorted(after) or sum(size > 1 for size in after) < 2:
            return False
        old_users, new_users = old.consumers[new.partner[b]], new.consumers[b]
        if not old_users or not new_users:
            return False
        x, y = _past_shaping(old, old_users[0]), _past_shaping(new, new_users[0])
        if new.nodes[y].shape is None:  # only the layer's own setting can tell
            return old.nodes[x].attr("weight_transposed") != new.nodes[y].attr("weight_transposed")
        is_read_alike = x == old_users[0] and y == new_users[0] and not self._has_other_call(y)
        return old.nodes[x].shape == new.nodes[y].shape and not is_read_alike

    def _has_other_call(self, b: int) -> bool:
        """Return True if the op changed in no more than its order of axes."""
        changes = self.context.changes_at(self.context.by_new_node.get(b, ()))
        return any(change.kind != RESHAPED and all(s.key in _AXIS_ORDER for s in change.settings) for change in changes)

    def keeps_widths(self, b: int) -> bool:
        """Return True if only axes of size 1 were added or removed, as between a linear layer and a 1×1 conv."""
        before, after = ([size for size in shape if size != 1] for shape in self.shapes(b))
        return before == after

    def state_groups(self, state: list[int]) -> list[list[int]]:
        """Return these parameters and buffers in groups that one edit explains."""
        groups = UnionFind()
        heads = self._output_head_sizes(state)
        for b in state:
            before, after = self.shapes(b)
            links: list[Hashable] = list(self.resizes[b])
            if self.is_kernel(b):
                links = []
            elif self.regrouping(b):
                links = [("layer", self.new.consumers[b][0])]
            elif in_head := heads.intersection(self.resizes[b]):
                links = list(in_head)
            elif len(before) != len(after):
                links = [(before, after)]
            groups.join(b, links)
        found: dict[Hashable, list[int]] = {}
        for b in state:
            found.setdefault(groups.find(b), []).append(b)
        return list(found.values())

    def _output_head_sizes(self, state: list[int]) -> set[Resize]:
        """Return the sizes that changed in an output and in one layer only."""
        layers: dict[Resize, set[int]] = {resize: set() for b in self.having(OUTPUT) for resize in self.resizes[b]}
        for b in state:
            for resize in self.resizes[b]:
                if resize in layers:
                    layers[resize].update(self.new.consumers[b][:1])
        return {resize for resize, found in layers.items() if len(found) == 1}

    def is_kernel(self, b: int) -> bool:
        """Return True if this is a convolution's weight, and only its kernel size changed."""
        before, after = self.shapes(b)
        return self.has_other_kernel(b) and before[:2] == after[:2]

    def regrouping(self, b: int) -> tuple[str, str] | None:
        """Return the old and new groups of this tensor's convolution, or None if they only follow its width."""
        for layer in self.new.consumers[b][:1]:
            for number in self.context.by_new_node.get(layer, ()):
                for key, old, new in self.context.changes[number].settings:
                    if key == "groups" and any(map(self._has_other_fan_in, self.new.nodes[layer].inputs)):
                        return old, new
        return None

    def _has_other_fan_in(self, b: int) -> bool:
        is_reshaped_state = b in self.numbers and self.new.nodes[b].role in STATE_ROLES
        return is_reshaped_state and len({shape[1:2] for shape in self.shapes(b)}) > 1

    def has_only_other_fan_in(self, b: int) -> bool:
        before, after = self.shapes(b)
        return len(before) == len(after) > 1 and before[2:] == after[2:] and not self.has_other_fan_out(b)

    def has_other_fan_out(self, b: int) -> bool:
        before, after = self.shapes(b)
        is_in_by_out = any(self.new.nodes[u].attr("weight_transposed") == "False" for u in self.new.consumers[b][:1])
        axis = 1 if is_in_by_out else 0
        return len(before) > 1 and len(after) > 1 and before[axis] != after[axis]
