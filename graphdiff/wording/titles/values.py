"""Sentences for other names, settings and sizes."""

from collections.abc import Iterable

from graphdiff.edits.facts import values
from graphdiff.edits.facts.values import Flag, Renaming
from graphdiff.edits.steps import Op
from graphdiff.graph.model import show_shape
from graphdiff.wording.counts import listing, plural, sizes_text
from graphdiff.wording.ops import layer_sizes, layer_text, op_text
from graphdiff.wording.scenarios import WHERE
from graphdiff.wording.titles.sentence import sentence

_SETTINGS = {
    ("weight_transposed", "True"): "weight is transposed now: x @ W.t(), not x @ W",
    ("weight_transposed", "False"): "weight is no longer transposed: x @ W, not x @ W.t()",
    ("bias", "none"): "frozen bias dropped",
    ("bias", "constant"): "frozen bias added",
}
_FLAGS = {  # the words for a flag that is cleared, and for one that is set
    Flag.FROZEN: ("unfrozen", "frozen"),
    Flag.UNUSED: ("used now", "no longer used"),
    Flag.NO_GRADIENT: ("gets a gradient again", "gets no gradient any more"),
    Flag.TIED: ("weight tying changed", "weight tying changed"),
    Flag.NOT_SAVED: ("saved in checkpoints now", "no longer saved in checkpoints"),
}


def _changes_text(pairs: Iterable[tuple[object, object]], most: int = 3) -> str:
    return listing((f"{old} → {new}" for old, new in pairs), most)


@sentence.register
def _renamed(fact: values.Renamed) -> str:
    before, after = fact.parts[0]
    wrappers = {Renaming.WRAPPED: f"wrapped in {after}", Renaming.UNWRAPPED: f"unwrapped from {before}"}
    return wrappers.get(fact.how) or f"{fact.how}: {_changes_text(fact.parts, 2)}"


@sentence.register
def _settings(fact: values.SettingsChanged) -> str:
    said = listing(_SETTINGS.get((key, new)) or f"{key} {old} → {new}" for key, old, new in fact.settings)
    return f"{op_text(fact.op)}: {said}" if fact.op else said


@sentence.register
def _heads(fact: values.Heads) -> str:
    return f"attention heads {fact.old} → {fact.new}"


@sentence.register
def _dropout_rate(fact: values.DropoutRate) -> str:
    return f"dropout rate {fact.old} → {fact.new}"


@sentence.register
def _picks(fact: values.PickedResults) -> str:
    source, (old, new) = op_text(fact.source), fact.picks[0]
    if len(fact.picks) == 1:
        return f"takes result {new}, not {old}, of {source}"
    if fact.picks[1:] == ((new, old),):
        return f"results {' and '.join(sorted((old, new)))} of {source} swapped"
    return f"other results of {source}"


@sentence.register
def _constants(fact: values.Constants) -> str:
    return f"constants of {fact.count:,} ops changed: {_changes_text(fact.values)}"


@sentence.register
def _flagged(fact: values.Flagged) -> str:
    when_cleared, when_set = _FLAGS[fact.flag]
    return when_set if fact.is_set else when_cleared


@sentence.register
def _kernel(fact: values.Kernel) -> str:
    return f"kernel {sizes_text(fact.old)} → {sizes_text(fact.new)}"


@sentence.register
def _groups(fact: values.Groups) -> str:
    if not fact.counts:
        return f"conv: {'now' if fact.is_depthwise else 'no longer'} depthwise"
    resized = ": {} becomes {}".format(*map(layer_text, fact.resized)) if fact.resized else ""
    return f"conv: groups {_changes_text([fact.counts])}{resized}"


@sentence.register
def _layer_resized(fact: values.LayerResized) -> str:
    return f"{layer_text(fact.old)} becomes {layer_sizes(fact.new)}"


@sentence.register
def _reshaped(fact: values.Reshaped) -> str:
    old, new = show_shape(fact.old), show_shape(fact.new)
    if isinstance(fact.subject, Op):
        return f"{op_text(fact.subject)} to {new}, not {old}"
    return f"{fact.subject or 'shape'} {old} → {new}"


@sentence.register
def _transposed(fact: values.Transposed) -> str:
    shapes = ": {} → {}".format(*map(show_shape, fact.shapes)) if fact.shapes else ""
    return f"{fact.name} is stored transposed{shapes}"


@sentence.register
def _widths(fact: values.Widths) -> str:
    if len(fact.sizes) == 1:
        return f"width {_changes_text(fact.sizes)}"
    return f"widths {_changes_text(fact.sizes)}, in {plural(fact.layers, 'layer')}"


@sentence.register
def _scaled(fact: values.Scaled) -> str:
    return (
        f"widths {f'×{float(fact.by):.3g}' if fact.is_ratio else f'{int(fact.by):+}'} ({_changes_text(fact.example)}…)"
    )


@sentence.register
def _batch_size(fact: values.BatchSize) -> str:
    return f"batch size {fact.old} → {fact.new}"


@sentence.register
def _data_shapes(fact: values.DataShapes) -> str:
    return f"{fact.role} shape {_changes_text(((show_shape(old), show_shape(new)) for old, new in fact.shapes), 2)}"


@sentence.register
def _values(fact: values.Values) -> str:
    if isinstance(fact.subject, Op):
        return f"{op_text(fact.subject)}: other values in its list"
    preview = f": ({fact.old}) → ({fact.new})" if fact.old != fact.new else ""
    return f"{fact.subject or 'a constant'} has other values{preview}"


@sentence.register
def _return_form(fact: values.ReturnForm) -> str:
    return f"returns {fact.new}, not {fact.old}"


@sentence.register
def _other_numpy_code(fact: values.OtherNumpyCode) -> str:
    return "other NumPy code"


@sentence.register
def _other_results(fact: values.OtherResults) -> str:
    if fact.scenario and fact.is_mending:
        return f"the same calls on the example, and mended {WHERE[fact.scenario]}"
    if fact.scenario:
        return f"the same calls on the example, but not the same {WHERE[fact.scenario]}"
    return "other results from the same calls: the change is in code that a snapshot cannot see"
