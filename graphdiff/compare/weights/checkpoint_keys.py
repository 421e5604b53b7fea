"""A graph's parameters and buffers as a checkpoint sees them."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from graphdiff.compare.comparison import MODIFIED, RENAMED, Comparison, Version
from graphdiff.compare.outcomes import Answer
from graphdiff.compare.runs.portability import LAYOUT_OPS, checkpoint_names
from graphdiff.compare.structure.false_renames import following_families
from graphdiff.graph import ops
from graphdiff.graph.model import Graph
from graphdiff.weights.move import MoveKind

_KEEPING_ORDER = ops.LAYOUT | {"reshape", "cast"}
_OLD_WEIGHT_NORM = re.compile(r"(.*\.|)(\w+)_([gv])")


def renamed_by_hooks(stored: Iterable[str], expected: Container[str]) -> dict[str, str]:
    """Return the key that each stored one fills, where a load hook of torch's own gives it another name.

    >>> renamed_by_hooks(["fc.weight_g", "fc.bias"], ["fc.parametrizations.weight.original0", "fc.bias"])
    {'fc.weight_g': 'fc.parametrizations.weight.original0'}
    """
    renamed = {}
    for key in stored:
        if key not in expected and (found := _OLD_WEIGHT_NORM.fullmatch(key)):
            module, tensor, part = found.groups()
            renamed[key] = f"{module}parametrizations.{tensor}.original{'gv'.index(part)}"
    return {key: other for key, other in renamed.items() if other in expected}


def checkpoint_entries(graph: Graph) -> dict[str, int]:
    return {key: index for index, node in enumerate(graph.nodes) for key in checkpoint_names(node)}


def _is_safe_to_load(comparison: Comparison, a: int, b: int) -> bool:
    """Return True if the old values fit the new tensor, and are used in the same way."""
    old, new = comparison.old, comparison.new
    if old.nodes[a].shape != new.nodes[b].shape:
        return False
    before, after = _uses(old, a), _uses(new, b)
    results, name = comparison.results, new.nodes[b].name or ""
    if any(name in move.new and move.kind is not MoveKind.RENAMED for move in comparison.moves):
        return False
    if not before or not after or (results.answer is Answer.SAME and not results.is_converted):
        return True
    if len(old.nodes[a].shape or ()) > 1 and before != after:  # as for a square weight that is now used transposed
        return False
    if before.isdisjoint(after) or _arrangement(old, a) != _arrangement(new, b):
        return False
    parts = iter(name.split("."))
    is_wrapped = all(part in parts for part in (old.nodes[a].name or "").split("."))  # as by an adapter
    return is_wrapped or not following_families(old, a).isdisjoint(following_families(new, b))


def _arrangement(version: Version, tensor: int) -> set[tuple[str | None, str]]:
    """Return the ops that put the values in another order on their way into a tensor's layer and out of it."""
    nodes, found = version.nodes, set[int]()
    for neighbours in (lambda index: nodes[index].inputs, version.consumers.__getitem__):
        todo = list(version.consumers[tensor])
        for index in todo:
            ahead = {each for each in neighbours(index) if nodes[each].op in LAYOUT_OPS} - found
            todo += ahead
            found |= ahead
    return {(nodes[index].op, str(nodes[index].attrs)) for index in found if nodes[index].op not in _KEEPING_ORDER}


def _uses(version: Version, tensor: int) -> set[tuple[str | None, str | None]]:
    return {
        (node.op, node.attr("weight_transposed")) for node in map(version.nodes.__getitem__, version.consumers[tensor])
    }


def key_map(comparison: Comparison) -> dict[str, str]:
    """Return the new name of each checkpoint key that was renamed and is safe to load."""
    old, new = comparison.old, comparison.new
    if comparison.port and not comparison.port.is_given:
        return comparison.port.conversion.renamed_keys()
    renamed: dict[str, str] = {}
    for kind, a, b, *_ in comparison.changes:
        if kind in (RENAMED, MODIFIED) and _is_safe_to_load(comparison, a, b):
            before, after = checkpoint_names(old.nodes[a]), checkpoint_names(new.nodes[b])
            left, come = [key for key in before if key not in after], [key for key in after if key not in before]
            renamed.update(zip(left, come, strict=False))
    return renamed


def verified_key_map(comparison: Comparison) -> dict[str, str] | None:
    """Return the renames if they alone make a checkpoint that loads and gives the old results, and else None."""
    if comparison.results.answer is not Answer.SAME or comparison.results.is_converted:
        return None
    renamed = key_map(comparison)
    before, after = (checkpoint_entries(side.graph) for side in (comparison.old, comparison.new))
    return renamed if {renamed.get(key, key) for key in before} == after.keys() else None


def renamed_state(comparison: Comparison, renamed: Mapping[str, str], state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """Return a state dict under its new keys. Raise GraphdiffError if it has them already, or holds other copies."""
    from graphdiff.formats.checkpoints.converting import refuse_other_copies
    from graphdiff.formats.checkpoints.copies import ModelKeys
    from graphdiff.graph.fingerprint import outline_digest
    from graphdiff.weights.marks import mark_of, marked, marks_of, with_mark

    old, new = comparison.old.graph, comparison.new.graph
    marks = marks_of(state_dict)
    if renamed:
        marks = with_mark(marks, mark_of((outline_digest(old), outline_digest(new)), renamed))
    shapes = {key: old.nodes[index].shape or () for key, index in checkpoint_entries(old).items()}
    weights = {key for key, shape in shapes.items() if shape}
    refuse_other_copies(state_dict, ModelKeys(shapes, weights, renamed.keys()))
    return marked({renamed.get(key, key): value for key, value in state_dict.items()}, marks)
