"""An output was added, removed, reordered, renamed or reshaped, other than by the size of the input."""

from graphdiff.compare.comparison import ADDED, MODIFIED, REMOVED, RENAMED, RESHAPED, RESULTS, REWIRED, Change, Version
from graphdiff.edits.facts.values import BatchSize, DataShapes, Kernel
from graphdiff.edits.facts.wiring import OutputsReordered
from graphdiff.edits.place import End
from graphdiff.graph import ops
from graphdiff.graph.details import RETURNS
from graphdiff.graph.model import INPUT, OUTPUT, PARAMETER, Node, Shape, show_shape
from graphdiff.graph.operands import weight_of
from graphdiff.graph.ops import is_resizing
from graphdiff.graph.sizes import keep_step, resizes
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import ABSENT, Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.counts import listing
from graphdiff.wording.places import place_text


def check(evidence: Evidence) -> Breach | None:
    if not evidence.old.nodes or not evidence.new.nodes:
        return None
    said: dict[Change, str] = {}
    subjects: dict[str, str] = {}
    causes = _Causes(evidence)
    for edit, change in evidence.of_kind(ADDED, REMOVED, RESHAPED, REWIRED):
        (x, y), node = evidence.comparison.nodes_of(change), evidence.comparison.node_of(change)
        if node.role != OUTPUT:
            continue
        name = place_text(End(node.key, is_input=False))
        if not (x and y):
            said[change] = f"{name} {change.kind}" + ("" if node.shape is None else f" {show_shape(node.shape)}")
        elif change.kind == RESHAPED and not causes.is_only_other_input(change, x.shape or (), y.shape or ()):
            said[change] = f"{name} {show_shape(x.shape)} → {show_shape(y.shape)}"
        elif change.kind == REWIRED and isinstance(edit.fact, OutputsReordered):
            said[change] = "outputs reordered"
        else:
            continue
        subjects[name] = _without_batch(y) if y else ABSENT
    for _, change in evidence.of_kind(RENAMED):
        x, y = evidence.comparison.nodes_of(change)
        if x and y and y.role == OUTPUT:
            said[change], subjects[f"output {y.name}"] = f"output {x.name} is now {y.name}", _without_batch(y)
    for _, change in evidence.of_kind(MODIFIED):
        if (
            (node := evidence.new.nodes[change.new]).role == OUTPUT
            and change.is_detail
            and change.settings[0].key != RESULTS
        ):
            name = place_text(End(node.key, is_input=False))
            said[change] = listing(
                f"{'the model' if key == RETURNS else name} {key} {old} → {new}" for key, old, new in change.settings
            )
            subjects |= {key if key == RETURNS else f"{name} {key}": new for key, _, new in change.settings}
    return Breach(listing(said.values()), subjects, evidence.line(said)) if said else None


def _without_batch(node: Node) -> str:
    """Return a shape with * for the batch, so that an acceptance still holds for another batch size."""
    shape = node.shape or ()
    return f"(*, {show_shape(shape[1:])[1:]}" if len(shape) > 1 else show_shape(node.shape)


class _Causes:
    """What in the model, and not in its input, can have given an output another size."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        changed = [(change, evidence.comparison.node_of(change)) for change in evidence.changes]
        self.has_other_input = not evidence.shows.inputs or any(node.role == INPUT for _, node in changed)
        self.has_resizing_op = any(
            isinstance(edit.fact, Kernel)
            or (change.kind != RESHAPED and is_resizing(evidence.comparison.node_of(change).op))
            for edit, changes in evidence.edits
            if not isinstance(edit.fact, BatchSize)
            and not (isinstance(edit.fact, DataShapes) and edit.fact.role == INPUT)
            for change in changes
        )
        self.widths = {
            resize
            for change, node in changed
            if change.kind == RESHAPED and node.role == PARAMETER
            for resize in self._resized_widths(change)
        }

    def is_only_other_input(self, change: Change, before: Shape, after: Shape) -> bool:
        """Return True if an output's new shape can be explained by a new input alone."""
        if not self.has_other_input or len(before) != len(after):
            return False
        was, now = self._last_width(self.evidence.old, change.old), self._last_width(self.evidence.new, change.new)
        if len(before) == 1:
            return (was, now) != (*before, *after)
        sizes = resizes(before[1:], after[1:])
        if not sizes:
            return True
        if self.has_resizing_op or sorted(before[1:]) == sorted(after[1:]):
            return False
        if was in before[1:] and (was not in after[1:] or (was, now) in sizes):
            return False
        return not any(keep_step(a, b, x, y) for a, b in sizes for x, y in self.widths)

    def _resized_widths(self, change: Change) -> list[tuple[int, int]]:
        """Return a parameter's old and new widths. Of a table of positions, only the last axis is a width."""
        new = self.evidence.new
        before, after = self.evidence.old.nodes[change.old].shape or (), new.nodes[change.new].shape or ()
        is_table = all(new.nodes[user].op in ops.TABLE_READERS for user in new.consumers[change.new])
        return resizes(before[-1:], after[-1:]) if is_table else resizes(before, after)

    def _last_width(self, version: Version, output: int) -> int | None:
        """Return the width that the last layer before an output gives, if it is known."""
        for layer in self.evidence.places(version).layers_around(output)[:1]:
            node = version.nodes[layer]
            if (weight := weight_of(version.graph, layer)) and weight.shape:
                flipped = node.op in ops.INPUT_FIRST or node.attr("weight_transposed") == "False"
                return weight.shape[flipped or node.attr("transposed") == "True"]
        return None


RULE = Rule("output-changed", ERROR, "Callers were written for the old results.", check)
