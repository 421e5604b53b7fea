"""Find the edit of structure that forced a kept layer to take another shape.

cat → conv 64→32      becomes      add → conv 32→32      and is one edit.
"""

from graphdiff.compare.comparison import ADDED, REMOVED, REPLACED, Version
from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts.remarks import NextLayerResized
from graphdiff.graph.operands import data_of, weight_of
from graphdiff.graph.ops import SLICE, family, is_resizing

_REACH = 6  # ops between the edit and the layer


class ForcedShapes:
    def __init__(self, context: Context, structural: list[EditDraft]) -> None:
        self.old, self.new = context.old, context.new
        self.edits: dict[tuple[bool, int], EditDraft] = {}  # by whether a node is in the new graph, and its index
        for edit in structural:
            for change in context.changes_at(edit.changes):
                if change.kind in (ADDED, REMOVED, REPLACED):
                    self.edits[True, change.new] = self.edits[False, change.old] = edit

    def of_reader(self, tensor: int) -> EditDraft | None:
        """Return the edit that added or replaced the op which reads this tensor."""
        return next((self.edits.get((True, user)) for user in self.new.consumers[tensor]), None)

    def of_replacement(self, tensors: list[int]) -> EditDraft | None:
        """Return the edit that replaced these tensors' layer, as a GRU keeps an LSTM's names but not its shapes."""
        layers = {user for b in tensors for user in self.new.consumers[b][:2]}
        if len(layers) != 1 or self.new.is_alone(layer := layers.pop()):
            return None
        is_relative = family(self.new.nodes[layer].op) == family(self.old.nodes[self.new.partner[layer]].op)
        return None if is_relative else self.edits.get((True, layer))

    def of_input_widths(self, weights: list[int]) -> list[EditDraft]:
        """Return, for each weight, the edit that feeds its layer. The list is empty if any of them has none."""
        layers = [user for b in weights for user in self.new.consumers[b][:1] if not self.new.is_alone(user)]
        found = {
            b: self._resizing_edit_before(self.new, b) or self._resizing_edit_before(self.old, self.new.partner[b])
            for b in set(layers)
        }
        edits = [edit for b in layers if (edit := found[b])]
        if len(edits) < len(weights):
            return []
        for edit in edits:
            edit.remark(NextLayerResized())
        return edits

    def _resizing_edit_before(self, version: Version, index: int) -> EditDraft | None:
        """Return the edit of the nearest op before this layer that decides its input width, or None."""
        nodes = version.nodes
        for _ in range(_REACH):
            sources = data_of(version.graph, index)
            if len(sources) != 1:
                break
            index = sources[0]
            if is_resizing(nodes[index].op) or weight_of(version.graph, index):
                if edit := self.edits.get((version is self.new, index)):
                    return edit
                if nodes[index].op != SLICE:
                    break
        return None
