"""Compare the values that two files hold: a constant's are a change, and those that training may set get a note."""

from enum import Enum, auto

from graphdiff.compare.caveats import Caveat, Note
from graphdiff.compare.comparison import Comparison, Setting, Version
from graphdiff.compare.structure.exported import settings_that_act
from graphdiff.graph import tolerances
from graphdiff.graph.details import VALUES
from graphdiff.graph.distance import gap
from graphdiff.graph.model import Node
from graphdiff.graph.names import parent
from graphdiff.graph.operands import Dependents, data_of, weight_of
from graphdiff.graph.stored_values import StoredValues, ValueSummary

_MOST_CHANNELS = 16  # of an image; multispectral ones have up to 13


class _Difference(Enum):
    CONSTANT = auto()
    REORDERED = auto()  # training never only moves values
    MAYBE_TRAINED = auto()
    MAYBE_ROUNDED = auto()
    UNREAD = auto()


class ValueComparison:
    """Decides which differences in the values of paired nodes are changes. Nodes go by their new index."""

    def __init__(self, comparison: Comparison) -> None:
        self._old, self._new = old, new = comparison.old, comparison.new
        self._differences: dict[int, _Difference] = {}
        self._rescaled: set[int] = set()
        for b, a in enumerate(new.partner):
            x, y = old.nodes[a] if a >= 0 else None, new.nodes[b]
            if not x or not (x.stored or y.stored) or not _are_alike(x, y):
                continue
            if not is_folded(comparison, a, b) and (difference := _difference(x, y)):
                self._differences[b] = difference
            if x.stored and y.stored and x.stored.scales and y.stored.scales and x.stored.scales != y.stored.scales:
                self._rescaled.add(b)
        self._differences |= dict.fromkeys(self._edited_numbers(), _Difference.CONSTANT)
        self._moved = self._moved_weights()
        self._differences = {b: found for b, found in self._differences.items() if b not in self._moved}
        self._may_be_retrained = bool(self._having(_Difference.MAYBE_TRAINED) or self._having(_Difference.UNREAD))

    def changed_values(self, b: int) -> tuple[Setting, ...]:
        """Return how a node's values changed, or () if they did not or if training may explain it."""
        x, y = self._old.nodes[self._new.partner[b]], self._new.nodes[b]
        if self._differences.get(b) is _Difference.CONSTANT:
            return (Setting(VALUES, *(summary.preview if (summary := _summary(n)) else "" for n in (x, y))),)
        if self._differences.get(b) is _Difference.REORDERED:
            return (Setting("order of values", "as before", "another"),)
        if b in self._moved:
            return (
                Setting("holds the values of", *(_name(self._old, a) for a in (self._new.partner[b], self._moved[b]))),
            )
        if b in self._rescaled and not self._may_be_retrained and x.stored and y.stored:
            return (Setting("quantised with", "; ".join(sorted(x.stored.scales)), "; ".join(sorted(y.stored.scales))),)
        return ()

    def notes(self) -> list[Note]:
        """Return the notes on values that differ and were not counted as changes, or that could not be read."""
        weights = {b for b, node in enumerate(self._new.nodes) if node.stored and node.stored.is_layer_weight}
        about = {
            Caveat.WEIGHTS_DIFFER: self._having(_Difference.MAYBE_TRAINED) & weights,
            Caveat.VALUES_DIFFER: self._having(_Difference.MAYBE_TRAINED) - weights,
            Caveat.SAMPLES_AGREE: self._having(_Difference.MAYBE_ROUNDED),
            Caveat.SCALES_DIFFER: self._rescaled if self._may_be_retrained else set(),
            Caveat.VALUES_OUTSIDE: self._having(_Difference.UNREAD) - weights,
        }
        return [Note(caveat, tuple(_name(self._new, b) for b in sorted(own))) for caveat, own in about.items() if own]

    def _having(self, difference: _Difference) -> set[int]:
        return {b for b, found in self._differences.items() if found is difference}

    def _edited_numbers(self) -> list[int]:
        """Return the short tensors that training did not change, such as an image's mean and deviation.

        One version has numbers that a person typed, or they meet the input itself while every layer stayed as it was.
        """
        old, new, trained = self._old, self._new, self._having(_Difference.MAYBE_TRAINED)
        weights = {b for b, node in enumerate(new.nodes) if node.stored and node.stored.is_layer_weight}
        after_a_layer = Dependents(new.nodes, lambda node: bool(node.stored and node.stored.is_layer_weight))
        found = []
        for b in trained - weights:
            pair = old.nodes[new.partner[b]], new.nodes[b]
            is_typed = any(node.details.values and (own := _summary(node)) and not own.is_uniform for node in pair)
            meets_input = bool(weights) and not any(after_a_layer[reader] for reader in new.consumers[b])
            if pair[1].elements <= _MOST_CHANNELS and (is_typed or (meets_input and trained.isdisjoint(weights))):
                found.append(b)
        return found

    def _moved_weights(self) -> dict[int, int]:
        """Return the old node whose very values each new one has taken over, as when layers are swapped or tied."""
        old, new = self._old, self._new
        if not self._having(_Difference.MAYBE_TRAINED):
            return {}
        places = {
            summary: a for a, node in enumerate(old.nodes) if (summary := _summary(node)) and not summary.is_uniform
        }
        moved = {
            b: places[own] for b in self._having(_Difference.MAYBE_TRAINED) if (own := _summary(new.nodes[b])) in places
        }

        def inputs_of_reader(a: int) -> list[list[int]]:
            return [data_of(old.graph, reader) for reader in old.consumers[a]]

        # Two like branches on one input may only have been paired crosswise.
        is_crosswise = any(
            old.consumers[a] != old.consumers[new.partner[b]]
            and inputs_of_reader(a) == inputs_of_reader(new.partner[b])
            for b, a in moved.items()
        )
        return {} if is_crosswise else moved


def is_folded(comparison: Comparison, a: int, b: int) -> bool:
    """Return True if a factor or a norm may have been multiplied into only one of two paired weights."""
    old, new = comparison.old, comparison.new
    is_rescaled = old.nodes[a].details.rescaled != new.nodes[b].details.rescaled
    layers = ((side, layer) for side, weight in ((old, a), (new, b)) for layer in side.consumers[weight])
    before_norms = ((side, layer) for side, layer in layers if side.lone_norms_after(layer))
    return is_rescaled or any(not kept_its_weight(comparison, side, layer) for side, layer in before_norms)


def kept_its_weight(comparison: Comparison, side: Version, layer: int) -> bool:
    """Return True if a layer's weight has the same values in both files, so that nothing was folded into it."""
    other = comparison.new if side is comparison.old else comparison.old
    if side.is_alone(layer):
        return False
    own, counterpart = weight_of(side.graph, layer), weight_of(other.graph, side.partner[layer])
    return bool(own and counterpart and have_same_bytes(own, counterpart))


def have_same_bytes(x: Node, y: Node) -> bool:
    """Return True if the checksums that were taken on reading agree, which spares reading the values again."""
    old, new = x.stored, y.stored
    if not old or not new:
        return False
    return old.is_identical_to(new) or bool(old.summary and old.summary == new.summary and old.layout == new.layout)


def _are_alike(x: Node, y: Node) -> bool:
    """Return True if nothing but values can differ. Another shape, type, cut or packing is a change already."""
    before, after = settings_that_act(x, y)
    return x.shape == y.shape and before == after


def _difference(x: Node, y: Node) -> _Difference | None:
    """Return how the values of two tensors differ, beyond what `compare.structure.details` finds."""
    old, new = x.stored or StoredValues(), y.stored or StoredValues()
    if old.is_external or new.is_external:
        return _Difference.UNREAD
    if old.is_identical_to(new):
        return None
    was, now = old.summary, new.summary
    if not was or not now or was.sketch.count != now.sketch.count or (x.details.values and y.details.values):
        return None
    has_same_values = was.checksum == now.checksum
    if old.layout != new.layout:  # with other bytes, one may be the other's transposed copy
        return _Difference.REORDERED if has_same_values and not was.is_symmetric else None
    # Exporters work out an untrained weight, which has one value throughout, as they would a constant.
    is_constant = any(own.is_constant and not summary.is_uniform for own, summary in ((old, was), (new, now)))
    is_constant = is_constant or (old.is_constant and new.is_constant)
    if gap(was.sketch, now.sketch) > tolerances.SHORT_TABLE:
        if is_constant:
            return _Difference.CONSTANT
        return _Difference.REORDERED if has_same_values else _Difference.MAYBE_TRAINED
    if has_same_values or not was.is_sampled:
        return None
    if not is_constant:
        return _Difference.MAYBE_TRAINED
    return _Difference.CONSTANT if was.is_whole else _Difference.MAYBE_ROUNDED


def _summary(node: Node) -> ValueSummary | None:
    return node.stored.summary if node.stored else None


def _name(side: Version, index: int) -> str:
    """Return the name of a weight's layer or of a tensor. An op goes by its module, and so does its unnamed operand."""
    node = side.nodes[index]
    if node.name:
        return (parent(node.name) if node.stored and node.stored.is_layer_weight else "") or node.name
    op = node if node.op else next((side.nodes[reader] for reader in side.consumers[index]), node)
    return op.module or op.key
