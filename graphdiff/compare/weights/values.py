"""Compare the values of the tensors that two models pair, wherever both came with their weights."""

import math
from dataclasses import replace
from importlib.util import find_spec

from graphdiff.compare.caveats import Caveat
from graphdiff.compare.comparison import Comparison, Version
from graphdiff.compare.structure.exported import settings_that_act
from graphdiff.compare.weights.changes import WeightChange, WeightChanges
from graphdiff.compare.weights.stored_values import have_same_bytes, is_folded
from graphdiff.errors import MissingPackageError
from graphdiff.graph import tolerances
from graphdiff.graph.model import BUFFER, STATE_ROLES, Node
from graphdiff.graph.names import parent
from graphdiff.graph.operands import state_of
from graphdiff.graph.ops import ADD, MUL
from graphdiff.graph.tensor_values import OwnWeights, TensorValues, ValuesGoneError
from graphdiff.progress import announce


def with_weights(comparison: Comparison, old: OwnWeights | None, new: OwnWeights | None) -> Comparison:
    """Return the comparison with its `weights`. Where only the new model has any, they are searched for faults."""
    if not new:
        missing = tuple(old.missing) if old else ()
        return replace(comparison, weights=WeightChanges(missing_before=missing)) if missing else comparison
    announce("comparing the weights")
    found = _Findings(comparison, old, new)
    for b, node in enumerate(comparison.new.nodes):
        if node.role in STATE_ROLES:
            found.add(b)
    weights = found.result()
    if weights.changed:
        comparison = comparison.without_note(Caveat.WEIGHTS_DIFFER)
    return replace(comparison, weights=weights) if old or weights.has_faults else comparison


class _Findings:
    """Collects by name, since an ONNX graph has a node for each use of a tensor."""

    def __init__(self, comparison: Comparison, old: OwnWeights | None, new: OwnWeights) -> None:
        self._comparison, self._old, self._new = comparison, old, new
        self._tolerance = tolerances.EXPORTED_WEIGHT if _is_exported(comparison) else 0.0
        self._paired: dict[str, None] = {}
        self._unchanged: set[str] = set()
        self._changed: dict[str, WeightChange] = {}
        self._not_finite: dict[str, None] = {}

    def add(self, b: int) -> None:
        comparison = self._comparison
        a, y = comparison.new.partner[b], comparison.new.nodes[b]
        x = comparison.old.nodes[a] if a >= 0 and self._old else None
        name = y.name or (x and x.name) or y.key
        is_weight = bool(x and x.shape == y.shape and not _is_code(x) and not _is_code(y))
        if is_weight:
            self._paired[name] = None
        if x and have_same_bytes(x, y):
            self._unchanged.add(name)
            return
        try:
            may_be_folded = is_weight and _may_be_folded(comparison, a, b)
            self._read(name, x, y, is_weight and not may_be_folded)
            if may_be_folded and len(y.shape or ()) > 1:
                self._read_folded(name, a, b)
        except ValuesGoneError:
            # A graph that was loaded before its file was exported again still has its checksums.
            if not (x and x.stored and y.stored):
                raise
            if is_weight and x.stored.layout == y.stored.layout and x.attrs == y.attrs:
                self._changed[name] = WeightChange(name, math.nan, 0.0)

    def _read(self, name: str, x: Node | None, y: Node, is_weight: bool) -> None:
        if not (after := self._new.values_of(y)) or not _are_numbers(after):
            return
        if not find_spec("numpy"):  # torch does not bring it
            cause = "reading its weights needs numpy; run `pip install numpy`"
            raise MissingPackageError(cause, self._comparison.new.graph.source)
        from graphdiff.compare.weights.tensor_distance import holds_nan

        before = self._old.values_of(x) if x and self._old else None
        if not (x and before and is_weight and _are_comparable(x, y, before, after)):
            if holds_nan(after) and not (before and holds_nan(before)):
                self._not_finite[name] = None
            return
        self._measure(
            name, before, after, self._tolerance if before.dtype == after.dtype else tolerances.EXPORTED_WEIGHT
        )

    def _read_folded(self, name: str, a: int, b: int) -> None:
        """Compare a layer and its batch norm with a layer that has no norm, since an exporter may have folded it."""
        from graphdiff.compare.weights.folded_norms import folded_layer

        old, new = self._comparison.old, self._comparison.new
        is_rescaled = old.nodes[a].details.rescaled or new.nodes[b].details.rescaled
        if not self._old or is_rescaled or not (old.consumers[a] and new.consumers[b]):
            return
        sides = ((old, self._old, old.consumers[a][0]), (new, self._new, new.consumers[b][0]))
        layers = [folded_layer(*side) for side in sides]
        if not any(layers):
            return
        plain = [[weights.values_of(node) for node in state_of(side.graph, layer)] for side, weights, layer in sides]
        names = [name, f"{parent(name)}.bias" if parent(name) else f"{name} bias"]
        for own, before, after in zip(names, layers[0] or plain[0], layers[1] or plain[1], strict=False):
            if before and after and (before.dtype, before.size) == (after.dtype, after.size):
                self._paired[own] = None
                self._measure(own, before, after, tolerances.FOLDED_WEIGHT)

    def _measure(self, name: str, before: TensorValues, after: TensorValues, tolerance: float) -> None:
        from graphdiff.compare.weights.tensor_distance import movement

        moved, length, is_newly_not_finite = movement(before, after)
        if is_newly_not_finite:
            self._not_finite[name] = None
        if moved <= tolerance * length:
            self._unchanged.add(name)
        else:
            self._changed[name] = WeightChange(name, moved, length, after.size == 1 and "int" in after.dtype)

    def result(self) -> WeightChanges:
        changed = sorted(self._changed.values(), key=lambda c: -math.inf if math.isnan(c.distance) else -c.distance)
        rest = [name for name in self._paired if name not in self._changed]
        return WeightChanges(
            tuple(changed),
            tuple(name for name in rest if name in self._unchanged),
            tuple(name for name in rest if name not in self._unchanged),
            tuple(self._not_finite),
            tuple(self._new.missing),
            tuple(self._old.missing if self._old else ()),
        )


def _may_be_folded(comparison: Comparison, a: int, b: int) -> bool:
    """Return True if an op that follows this weight's layer on one side only may be part of the other's weight."""
    if not _is_exported(comparison):
        return False
    sides = ((comparison.old, a), (comparison.new, b))
    return any(_precedes_lone_factor(*side) for side in sides) or is_folded(comparison, a, b)


def _precedes_lone_factor(side: Version, weight: int) -> bool:
    """Return True if only this side multiplies the result of the weight's layer by stored values, or shifts a bias."""
    folding = (MUL,) if len(side.nodes[weight].shape or ()) > 1 else (MUL, ADD)
    lone = (index for layer in side.consumers[weight] for index in side.consumers[layer] if side.is_alone(index))
    return any(side.nodes[index].op in folding and state_of(side.graph, index) for index in lone)


def _is_exported(comparison: Comparison) -> bool:
    return comparison.old.graph.shows.conversions or comparison.new.graph.shows.conversions


def _is_code(node: Node) -> bool:
    """Return True for a constant in an exported file. Another value there is an edit."""
    own = node.stored
    return bool(own and own.is_constant and not own.is_layer_weight and not (node.name and node.role == BUFFER))


def _are_numbers(values: TensorValues) -> bool:
    return any(kind in values.dtype for kind in ("float", "int", "bool", "complex"))


def _are_comparable(x: Node, y: Node, before: TensorValues, after: TensorValues) -> bool:
    """Return False if one is quantised, packed or cut otherwise, so that equal weights have other values."""
    if before.size != after.size or not _are_numbers(before):
        return False
    if before.dtype != after.dtype and not ("float" in before.dtype and "float" in after.dtype):
        return False
    if not (x.stored and y.stored):
        return True
    was, now = ({**(own or {}), "dtype": ""} for own in settings_that_act(x, y))
    return was == now and (before.dtype == after.dtype or x.stored.scales == y.stored.scales)
