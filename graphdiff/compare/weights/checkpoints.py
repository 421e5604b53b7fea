"""Compare a checkpoint with another, or with the keys that a model loads. Tensors pair by their keys."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import RENAMED, Comparison, Version
from graphdiff.compare.runs.portability import checkpoint_names
from graphdiff.compare.structure.changes import with_changes
from graphdiff.compare.weights.checkpoint_keys import renamed_by_hooks
from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints.entries import CheckpointWeights
from graphdiff.formats.checkpoints.prefixes import fit_keys
from graphdiff.graph.facts import GraphFacts
from graphdiff.graph.model import PARAMETER, Graph, Node
from graphdiff.graph.names import last, numbers, parent

_Keys = dict[str, Node]
TIED_TO = "tied to"  # a setting of a key that a model ties to another, and a checkpoint does not
_NORM_COUNTER = "num_batches_tracked"
_DEVIATIONS = 4  # the correlation of n unrelated values has the deviation 1/√n, and passes 4 of those once in 30,000
_CLEAR_CORRELATION = 0.9  # is enough for a tensor with too few values to pass that test


def compare_checkpoints(old: Graph, new: Graph) -> Comparison:
    """Return the comparison of two graphs, of which at least one is a checkpoint."""
    for graph in (old, new):
        if not graph.shows.all_state or graph.shows.exporter_names:
            cause = "does not show the keys that a checkpoint needs; give a snapshot, a live model or a checkpoint"
            raise GraphdiffError(cause, graph.source)
    has_types = old.shows.only_tensors and new.shows.only_tensors  # loading casts to the model's type
    before, after = _keys(old, has_types), _keys(new, has_types)
    left_out = _drop_other_weights(old, before, new, after) + _drop_other_weights(new, after, old, before)
    hooked = _hooked_pairs(before, after, old, new)
    pairs = _pairs(before, after, old, new, hooked)
    tied = _drop_what_needs_no_key(old, before, set(pairs)) + _drop_what_needs_no_key(new, after, set(pairs.values()))
    for x, y in ((before[was], after[now]) for was, now in pairs.items()):
        if x.shape is None or y.shape is None:  # in a missing shard
            x.shape, x.attrs = y.shape, y.attrs = (y.shape, y.attrs) if x.shape is None else (x.shape, x.attrs)
    backward = {now: was for was, now in pairs.items()}
    _mark_broken_ties(new, after, old, before, backward)
    _mark_broken_ties(old, before, new, after, pairs)
    sides = _side(old, before, after, pairs), _side(new, after, before, backward)
    left_out += [graph.facts.unseen for graph in (old, new) if graph.shows.only_tensors and graph.facts.unseen]
    about = {Caveat.TIED_KEYS_ABSENT: tied, Caveat.BESIDE_THE_STATE_DICT: left_out}
    notes = [Note(caveat, tuple(keys)) for caveat, keys in about.items() if keys]
    comparison = with_changes(Comparison(*sides, notes=notes, parameters_only=True, shares_little=not pairs))
    changes = [c for c in comparison.changes if c.kind != RENAMED or comparison.old.nodes[c.old].key not in hooked]
    return replace(comparison, changes=changes)


def _hooked_pairs(before: _Keys, after: _Keys, old: Graph, new: Graph) -> dict[str, str]:
    """Return the new key for each old one that the model's load hooks take for the same."""
    if not new.shows.only_tensors:
        return renamed_by_hooks(before, after)
    if not old.shows.only_tensors:
        return {was: now for now, was in renamed_by_hooks(after, before).items()}
    return {}


def _keys(graph: Graph, has_types: bool) -> _Keys:
    """Return a bare node for each key of the graph's state dict."""
    return {
        key: Node(PARAMETER, None, key, node.shape, node.attrs if has_types else None, node.lines, key=key)
        for node in graph.nodes
        for key in ([node.name] if graph.shows.only_tensors and node.name else checkpoint_names(node))
    }


def _drop_other_weights(graph: Graph, keys: _Keys, other: Graph, other_keys: _Keys) -> list[str]:
    """Drop the weights beside a state dict if the other side has no place for any, and return their entries."""
    has_place = isinstance(other.weights, CheckpointWeights) and not other.weights.is_bare
    if has_place or not isinstance(graph.weights, CheckpointWeights):
        return []
    dropped = [key for key, entry in graph.weights.entries.items() if entry.is_beside and key not in other_keys]
    for key in dropped:
        keys.pop(key, None)
    return list(dict.fromkeys(key.partition(".")[0] for key in dropped))


def _pairs(before: _Keys, after: _Keys, old: Graph, new: Graph, hooked: dict[str, str]) -> dict[str, str]:
    """Return the new key for each old one: by name, but for a prefix, and then where only one tensor fits."""
    pairs = {was: now for now, was in fit_keys(before, after.keys()).stored_keys.items() if now in after} | hooked
    signs: list[Callable[[Graph, Node], Hashable]] = [
        lambda _, node: node.key,
        lambda graph, node: (node.shape, _first_values(graph, node)) if old.weights and new.weights else id(node),
        _shape_and_place,
    ]
    for sign in signs:
        taken, alike = set(pairs.values()), defaultdict[Hashable, tuple[list[str], list[str]]](lambda: ([], []))
        if len(pairs) == min(len(before), len(after)):
            break
        for side, (graph, keys, paired) in enumerate(((old, before, pairs), (new, after, taken))):
            for key in (key for key in keys if key not in paired):
                alike[sign(graph, keys[key])][side].append(key)
        found = {was[0]: now[0] for was, now in alike.values() if len(was) == len(now) == 1}
        if sign is _shape_and_place:
            found = _without_unrelated(found, before, after, old, new)
        pairs |= found
    return pairs


def _shape_and_place(_: Graph, node: Node) -> Hashable:
    return node.shape, last(node.key), *numbers(node.key)


def _without_unrelated(pairs: dict[str, str], before: _Keys, after: _Keys, old: Graph, new: Graph) -> dict[str, str]:
    """Return the pairs without the layers whose largest tensor has nothing in common with its partner."""
    layers = defaultdict[tuple[str, str], list[str]](list)
    for was, now in pairs.items():
        layers[parent(was), parent(now)].append(was)
    kept: dict[str, str] = {}
    for keys in layers.values():
        largest = max(keys, key=lambda key: before[key].elements)
        if not _are_unrelated(_first_piece(old, before[largest]), _first_piece(new, after[pairs[largest]])):
            kept |= {key: pairs[key] for key in keys}
    return kept


def _are_unrelated(first: Any, second: Any) -> bool:
    """Return True if two tensors' values are known, vary, and correlate no more than chance explains."""
    if first is None or second is None:
        return False
    import numpy as np

    with np.errstate(all="ignore"):
        x, y = (values.real.astype("f8") for values in (first, second))
        x, y = x - x.mean(), y - y.mean()
        correlation = x @ y / (np.linalg.norm(x) * np.linalg.norm(y))
    return bool(correlation < min(_DEVIATIONS / math.sqrt(len(x)), _CLEAR_CORRELATION))


def _first_piece(graph: Graph, node: Node) -> Any:
    values = graph.weights.values_of(node) if graph.weights else None
    return next(values.pieces(), None) if values else None


def _mark_broken_ties(model: Graph, keys: _Keys, checkpoint: Graph, stored: _Keys, pairs: dict[str, str]) -> None:
    """Give a setting to the keys that the model ties and the checkpoint does not. Loading keeps only the last."""
    if model.shows.only_tensors or not checkpoint.weights:
        return
    for node in model.nodes:
        tied = [key for key in checkpoint_names(node) if key in pairs and stored[pairs[key]].shape == node.shape]
        for key in tied[1:]:
            from graphdiff.compare.weights.tensor_distance import movement

            first, own = (checkpoint.weights.values_of(stored[pairs[each]]) for each in (tied[0], key))
            if first and own and movement(first, own).moved:
                keys[key].attrs, stored[pairs[key]].attrs = {TIED_TO: tied[0]}, {TIED_TO: "nothing"}


def _first_values(graph: Graph, node: Node) -> int:
    """Return a checksum of a tensor's start. One with no values, or all alike as an untrained bias, equals no other."""
    piece = _first_piece(graph, node)
    return -id(node) if piece is None or (piece == piece[0]).all() else zlib.crc32(piece.tobytes())


def _drop_what_needs_no_key(model: Graph, keys: _Keys, paired: set[str]) -> list[str]:
    """Drop the keys of a model that a checkpoint may lack, and return those that are tied to a key which it has."""
    if model.shows.only_tensors:
        return []
    groups = (checkpoint_names(node) for node in model.nodes)
    tied = [key for names in groups if not paired.isdisjoint(names) for key in names if key not in paired]
    counters = [key for key in keys if last(key) == _NORM_COUNTER and key not in paired]  # PyTorch fills these in
    for key in (*tied, *counters):
        keys.pop(key, None)
    return tied


def _side(graph: Graph, own: _Keys, other: _Keys, pairs: dict[str, str]) -> Version:
    position = {key: index for index, key in enumerate(other)}
    shows = replace(graph.shows, details=False, own_weights=False, modules=False)
    reduced = replace(graph, nodes=list(own.values()), shows=shows, ordered=False, facts=GraphFacts(), probe=None)
    return Version(reduced, [position[pairs[key]] if key in pairs else -1 for key in own], reduced.trainable_elements())
