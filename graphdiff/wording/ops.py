"""Ops, layers and runs of them, in the words that a model's author uses."""

from collections.abc import Iterable
from itertools import groupby

from graphdiff.compare.comparison import Setting
from graphdiff.edits.steps import Op, SizedOp, Steps
from graphdiff.graph.model import show_shape
from graphdiff.graph.ops import ADD, DIV, MUL, SUB
from graphdiff.wording.counts import listing, sizes_text
from graphdiff.wording.idioms import idiom_text

_WITH_CONSTANT = {MUL: "by", DIV: "by", ADD: "of", SUB: "of"}


def op_text(op: Op) -> str:
    return "dropout or scaling" if op.may_be_dropout else op.name or "unlabelled node"


def layer_text(layer: SizedOp) -> str:
    """Return a layer as `linear 512→10` or `conv 3×3 64→128`."""
    if layer.idiom:
        return idiom_text(layer.idiom)
    sizes, settings = layer_sizes(layer), _layer_settings(layer)
    return f"{op_text(layer.op)} {sizes} {settings.strip()}".rstrip() if sizes else op_text(layer.op) + settings


def layer_sizes(layer: SizedOp) -> str:
    if layer.operand:
        return f"of a {layer.operand}" + (f" {show_shape(layer.shape)}" if layer.shape else "")
    return f"{sizes_text(layer.shape or ())} {'→'.join(map(str, layer.widths or ()))}".strip()


def _layer_settings(layer: SizedOp) -> str:
    """Return the text that follows an op's name, as in `div by 8` or `clamp(max=10000)`."""
    settings = dict(layer.settings)
    if settings.keys() == {"constant"} and layer.op.name in _WITH_CONSTANT:
        return f" {_WITH_CONSTANT[layer.op.name]} {settings['constant']}"
    if settings.keys() == {"at"}:
        return f" {settings['at']}"
    listed = ", ".join(value if key.startswith("argument ") else f"{key}={value}" for key, value in layer.settings)
    return f"({listed})" if settings else ""


def steps_text(steps: Steps) -> str:
    words = list(map(layer_text, steps.layers))
    if steps.is_partial:
        return f"{', '.join(words)}…"
    runs = ((word, len(list(run))) for word, run in groupby(words))
    return " + ".join(word if count == 1 else f"{count} × {word}" for word, count in runs)


def settings_text(settings: Iterable[Setting]) -> str:
    return listing(f"{key} {old} → {new}" for key, old, new in settings)
