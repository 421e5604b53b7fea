"""Tie each reshaped node to the edit that changed its size."""

from graphdiff.edits.context import Context
from graphdiff.edits.edit import EditDraft
from graphdiff.edits.facts import values
from graphdiff.edits.facts.idioms import IdiomChanged
from graphdiff.edits.kept_nodes import size_facts
from graphdiff.edits.kept_nodes.forced_shapes import ForcedShapes
from graphdiff.edits.kept_nodes.reshapes import Reshapes
from graphdiff.graph.model import INPUT, OP, OUTPUT, STATE_ROLES
from graphdiff.graph.names import last
from graphdiff.graph.ops import ITEM
from graphdiff.graph.sizes import Resize, keep_step

_MOST_SIZES = 32


def shape_edits(context: Context, structural: list[EditDraft], owner: dict[int, EditDraft]) -> list[EditDraft]:
    """Return the edits of shapes. A node that `owner` already maps to an edit joins that edit's effects."""
    return _Causes(context, owner, structural).edits(ForcedShapes(context, structural))


class _Causes:
    def __init__(self, context: Context, owner: dict[int, EditDraft], structural: list[EditDraft]) -> None:
        self.context, self.owner, self.new = context, owner, context.new
        self.reshapes = Reshapes(context)
        self.numbers, self.resizes = self.reshapes.numbers, self.reshapes.resizes
        self.by_resize: dict[Resize, EditDraft] = {}
        self.other_heads = [
            edit for edit in structural if isinstance(edit.fact, IdiomChanged) and "head_width" in edit.fact.differing
        ]

    def edits(self, forced: ForcedShapes) -> list[EditDraft]:
        edits = []
        if inputs := self.reshapes.having(INPUT):
            edits.append(self._claim(size_facts.of_data(self.reshapes, inputs, "input"), inputs))
        resized = []
        for b in self.reshapes.having(*STATE_ROLES):
            if self.reshapes.keeps_widths(b) and (replacement := forced.of_reader(b)):
                self._claim(replacement, [b], spreads=False)
            elif self.reshapes.is_transposed(b):
                edits.append(self._transposition(b))
            else:
                resized.append(b)
        derived = []
        for members in self.reshapes.state_groups(resized):
            if self._join_structural_edit(members, forced):
                continue
            edits.append(self._claim(size_facts.of_tensors(self.reshapes, members), members))
            if all(self.new.nodes[b].attr("persistent") == "False" for b in members):
                derived.append(edits[-1])
        loose_outputs = []
        for b in self.reshapes.having(OP, OUTPUT):
            heads, edit = size_facts.heads_at(self.reshapes, b), self._cause(b)
            if edit:
                edit.effects.append(self.numbers[b])
                self.owner.setdefault(b, edit)
                if heads and isinstance(edit.fact, values.Widths | values.LayerResized | values.Reshaped):
                    edit.remark(heads)
            elif self.new.nodes[b].role == OUTPUT:
                loose_outputs.append(b)
            else:
                edits.append(self._claim(size_facts.of_op(self.reshapes, b), [b], spreads=False))
        if loose_outputs:
            edits.append(self._claim(size_facts.of_data(self.reshapes, loose_outputs, "output"), loose_outputs))
        return self._without_derived(edits, derived)

    def _transposition(self, b: int) -> EditDraft:
        fact = values.Transposed(last(self.new.nodes[b].name or self.new.nodes[b].role), self.reshapes.shapes(b))
        return self._claim(EditDraft(fact, [self.context.new_places.of(b)]), [b], spreads=False)

    def _join_structural_edit(self, members: list[int], forced: ForcedShapes) -> bool:
        """Add these tensors to the structural edit that forced their shapes. Return True if there is one."""
        if replacement := forced.of_replacement(members):
            self._claim(replacement, members)
            return True
        is_explained = any(resize in self.by_resize for b in members for resize in self.resizes[b])
        if is_explained or not all(map(self.reshapes.has_only_other_fan_in, members)):
            return False
        causes = [] if any(map(self.reshapes.regrouping, members)) else forced.of_input_widths(members)
        for cause, b in zip(causes, members, strict=False):
            self._claim(cause, [b])
        return bool(causes)

    def _without_derived(self, edits: list[EditDraft], derived: list[EditDraft]) -> list[EditDraft]:
        """Return the edits, with those of unsaved buffers such as rotary frequencies merged into the width's edit."""
        own = [edit for edit in edits if edit not in derived]
        cause = next((edit for edit in own if isinstance(edit.fact, values.Widths)), next(iter(self.other_heads), None))
        if not cause or not derived:
            return edits
        for number in (number for edit in derived for number in edit.changes + edit.effects):
            cause.effects.append(number)
            self.owner[self.context.changes[number].new] = cause
        return own

    def _claim(self, edit: EditDraft, members: list[int], spreads: bool = True) -> EditDraft:
        """Add these nodes to the edit and return it. With `spreads`, it also explains these sizes in other nodes."""
        (edit.effects if edit.changes else edit.changes).extend(self.numbers[b] for b in members)
        for b in members:
            self.owner[b] = edit
            if spreads:
                for resize in self.resizes[b]:
                    self.by_resize.setdefault(resize, edit)
            if self.new.nodes[b].role in STATE_ROLES:
                for user in self.new.consumers[b]:
                    self.owner.setdefault(user, edit)
        return edit

    def _cause(self, b: int) -> EditDraft | None:
        """Return the edit that changed this op's inputs or settings, and so its shape, or None."""
        if b in self.owner:
            return self.owner[b]
        nodes = self.new.nodes
        sources = nodes[b].inputs
        if nodes[b].op == ITEM and sources:  # an op with several results has no shape of its own
            if sources[0] in self.owner:
                return self.owner[sources[0]]
            sources = nodes[sources[0]].inputs
        for source in sources:
            if source in self.owner and (source in self.numbers or self._is_or_reads_added_node(source)):
                return self.owner[source]
        causes = [self.by_resize.get(resize) for resize in self.resizes[b]]
        if not sources:  # a new tensor, whose size the code works out
            causes += [self.owner.get(user) for user in self.new.consumers[b]]
            sizes = list(self.by_resize.items())[:_MOST_SIZES]
            causes += [edit for (x, y), edit in sizes for a, c in self.resizes[b] if keep_step(a, c, x, y)]
        return next(filter(None, causes), None)

    def _is_or_reads_added_node(self, b: int) -> bool:
        return self.new.is_alone(b) or any(map(self.new.is_alone, self.new.nodes[b].inputs))
