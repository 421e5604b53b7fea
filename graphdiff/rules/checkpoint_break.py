"""A strict `load_state_dict` of an old checkpoint would fail."""

from dataclasses import dataclass, field

from graphdiff.compare.comparison import ADDED, REMOVED, RENAMED, RESHAPED, REWIRED, Change
from graphdiff.compare.weights.checkpoint_keys import checkpoint_entries, renamed_by_hooks
from graphdiff.compare.weights.checkpoints import TIED_TO
from graphdiff.edits.edit import Edit
from graphdiff.edits.facts.base import Fact
from graphdiff.edits.facts.parts import Bias, Trained, Why
from graphdiff.edits.facts.wiring import Tying
from graphdiff.graph import ops
from graphdiff.graph.model import OUTPUT, PARAMETER, Node, show_shape
from graphdiff.graph.names import last, parent
from graphdiff.graph.operands import weight_of
from graphdiff.graph.ops import (
    LINEAR_MAPS,
)
from graphdiff.rules.evidence import Evidence
from graphdiff.rules.rule import ABSENT, Breach, Rule
from graphdiff.rules.violation import ERROR
from graphdiff.wording.counts import listing
from graphdiff.wording.results import convert_command


@dataclass
class _Keys:
    mismatched: dict[str, tuple[Node, Node]] = field(default_factory=dict)
    missing: dict[str, Node] = field(default_factory=dict)
    unexpected: list[str] = field(default_factory=list)


def check(evidence: Evidence) -> Breach | None:
    if any(not side.nodes or side.graph.shows.exporter_names for side in (evidence.old, evidence.new)):
        return None
    keys = (
        _broken_keys_by_name(evidence)
        if evidence.shows.all_state or _has_names(evidence)
        else _broken_keys_by_matching(evidence)
    )
    if not evidence.shows.all_state:
        keys.mismatched |= _resized_when_untied(evidence)
    resized = (f"{key} {show_shape(x.shape)} → {show_shape(y.shape)}" for key, (x, y) in keys.mismatched.items())
    doubt = (
        " unless they were frozen before" if not evidence.shows.all_state and _may_be_unfrozen(evidence, keys) else ""
    )
    tied = [node.key for node in evidence.new.nodes if node.attr(TIED_TO) and not evidence.ignores(node.key)]
    groups = (
        (len(tied), "tied in the model and not in the checkpoint", listing(tied, 2)),
        (len(keys.mismatched), "mismatched", listing(resized, 2)),
        (len(keys.missing), f"missing{doubt}", listing(keys.missing, 2)),
        (len(keys.unexpected), "unexpected", listing(keys.unexpected, 2)),
    )
    if not (parts := [f"{count:,} {what} ({names})" for count, what, names in groups if count]):
        return None
    present = {**{key: y for key, (_, y) in keys.mismatched.items()}, **keys.missing}
    subjects = {key: show_shape(node.shape) for key, node in present.items()} | dict.fromkeys(keys.unexpected, ABSENT)
    subjects |= dict.fromkeys(tied, "tied")
    line = next((node.lines[0] for node in present.values() if node.lines), None)
    if evidence.comparison.port:
        return Breach(f"old checkpoints need converting: {convert_command(evidence.comparison.model)}", subjects, line)
    return Breach(f"old checkpoints will not load: {'; '.join(parts)}", subjects, line)


def _has_names(evidence: Evidence) -> bool:
    return evidence.old.graph.has_names() and evidence.new.graph.has_names()


def _broken_keys_by_name(evidence: Evidence) -> _Keys:
    """Return the keys that break, by their names alone, as PyTorch loads them however the graphs were matched."""
    old, new = (
        {
            key: version.nodes[index]
            for key, index in checkpoint_entries(version.graph).items()
            if not evidence.ignores(key)
        }
        for version in (evidence.old, evidence.new)
    )
    hooked = renamed_by_hooks(old, new)
    if evidence.new.graph.shows.only_tensors:  # it is the old side that loads
        hooked |= {was: now for now, was in renamed_by_hooks(new, old).items()}
    old = {hooked.get(key, key): node for key, node in old.items()}
    keys = _Keys(
        {key: (old[key], y) for key, y in new.items() if key in old and old[key].shape != y.shape},
        {key: y for key, y in new.items() if key not in old},
        [key for key in old if key not in new],
    )
    if evidence.shows.all_state:
        # PyTorch fills this counter in, unless the checkpoint comes from a norm that could have had it.
        norms = {node.module or "" for node in evidence.old.nodes if node.op in ops.NORMS_WITH_STATISTICS}
        keys.missing = {k: y for k, y in keys.missing.items() if last(k) != "num_batches_tracked" or parent(k) in norms}
    else:
        hidden_before = {evidence.new.nodes[change.new].name for change in _only_newly_visible(evidence)}
        keys.missing = {key: y for key, y in keys.missing.items() if key not in hidden_before}
        renamed = _certainly_renamed(evidence, keys)
        keys.unexpected = [key for key in keys.unexpected if key in renamed]
    return keys


def _certainly_renamed(evidence: Evidence, keys: _Keys) -> set[str | None]:
    """Return the old names that were surely renamed. One that only vanished may be frozen, and is left out."""
    renames = [(edit, evidence.old.nodes[change.old].name) for edit, change in evidence.of_kind(RENAMED)]
    if keys.mismatched or keys.missing:
        return {name for _, name in renames}
    deletions = {edit for edit, change in evidence.of_kind(REMOVED) if evidence.old.nodes[change.old].role == PARAMETER}
    return {name for edit, name in renames if edit not in deletions}


def _only_newly_visible(evidence: Evidence) -> list[Change]:
    """Return the parameters that are new to a torchviz dump, but that the old model must have had too."""
    return [
        change
        for edit, changes in evidence.edits
        if _is_untying(edit) or _is_unfreezing(evidence, edit, changes)
        for change in changes
        if change.kind in (ADDED, RENAMED)
    ]


def _is_untying(edit: Edit) -> bool:
    return isinstance(edit.fact, Tying) and not edit.fact.is_tied


def _may_be_unfreezing(fact: Fact) -> bool:
    return (isinstance(fact, Trained) or (isinstance(fact, Bias) and fact.why is not Why.EXISTS)) and fact.added


def _is_unfreezing(evidence: Evidence, edit: Edit, changes: list[Change]) -> bool:
    """Return True if an edit only shows weights that a layer of the old dump cannot have run without."""
    new = evidence.new
    return edit.fact == Bias(True, Why.TRAINS) or any(
        new.nodes[user].op in LINEAR_MAPS and not new.is_alone(user) and isinstance(edit.fact, Trained)
        for change in changes
        if change.kind == ADDED and len(new.nodes[change.new].shape or ()) > 1
        for user in new.consumers[change.new]
    )


def _may_be_unfrozen(evidence: Evidence, keys: _Keys) -> bool:
    """Return True if the new keys may belong to layers that were frozen. One between two old layers is new."""
    new, missing = evidence.new, set(map(id, keys.missing.values()))
    return evidence.comparison.parameters_only or any(
        any(map(_may_be_unfreezing, (edit.fact, *edit.remarks)))
        or all(new.nodes[source].role == PARAMETER for source in new.nodes[user].inputs)
        for edit, change in evidence.of_kind(ADDED)
        if id(new.nodes[change.new]) in missing
        for user in new.consumers[change.new]
    )


def _resized_when_untied(evidence: Evidence) -> dict[str, tuple[Node, Node]]:
    """Return the untied weights whose shape differs from the shared one that the old checkpoint holds for them."""
    weights = (
        (weight_of(evidence.old.graph, change.old), weight_of(evidence.new.graph, change.new))
        for edit, change in evidence.of_kind(REWIRED)
        if _is_untying(edit)
    )
    return {y.key: (x, y) for x, y in weights if x and y and x.shape != y.shape}


def _broken_keys_by_matching(evidence: Evidence) -> _Keys:
    keys, uncovered = _Keys(), set(_only_newly_visible(evidence))
    pairs = [(change, *evidence.comparison.nodes_of(change)) for _, change in evidence.of_kind(ADDED, RESHAPED)]
    batches = {_first_axis_sizes(x, y) for _, x, y in pairs if x and y and y.role == OUTPUT and len(y.shape or ()) > 1}
    for change, x, y in pairs:
        if not y or y.role != PARAMETER or change in uncovered:
            continue
        if not x:
            keys.missing[y.key] = y
        elif (
            (x.shape or ())[1:] != (y.shape or ())[1:]
            or _first_axis_sizes(x, y) not in batches
            or not _is_fed(evidence, change)
        ):
            keys.mismatched[y.key] = x, y
    return keys


def _first_axis_sizes(x: Node, y: Node) -> tuple[int, ...]:
    return (x.shape or ())[:1] + (y.shape or ())[:1]


def _is_fed(evidence: Evidence, change: Change) -> bool:
    """Return True if a nameless parameter may be an input that needs a gradient, which looks the same."""
    nodes = evidence.new.nodes
    readers = (nodes[user].inputs for user in evidence.new.consumers[change.new])
    return len(nodes[change.new].shape or ()) > 1 and all(inputs[0] == change.new for inputs in readers)


RULE = Rule("checkpoint-break", ERROR, "Published checkpoints stop loading, and nobody hears of it for months.", check)
