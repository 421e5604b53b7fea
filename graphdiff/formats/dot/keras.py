"""What Keras's `model_to_dot` writes: a table for each layer, or a record before Keras 3."""

import re
from dataclasses import dataclass, field
from functools import partial

from graphdiff.formats.dot.drawing import (
    ACTIVATION,
    INPUT_SHAPES,
    SIZES,
    Boxes,
    cells_of,
    cluster_paths,
    input_node,
    most_are_true,
    shape_of,
    sources_of,
    with_unread,
)
from graphdiff.formats.dot.statements import Dot
from graphdiff.graph.model import OP, Graph, Node
from graphdiff.graph.names import snake_case
from graphdiff.graph.ops import IDENTITY, LINEAR_MAPS
from graphdiff.graph.visibility import Visibility

SHOWS = Visibility(ops=True, inputs=True, layer_boxes=True, omissions=True)

_ADDRESS = re.compile(r"[0-9]{6,}")
_MODEL_NUMBER = re.compile(r"^(sequential|functional|model)_\d+$")
_COUNTER = re.compile(r"_\d+$")  # a layer that serves as an activation is drawn under its numbered name
_TABLE = re.compile(r'\s*<table\b[^<>]*bgcolor="black"')
_TITLE = re.compile(r"(?:(\S+) \((\w+)\))|(\w+)")
_FIELD = re.compile(r"(Activation|Input shape|Output shape|Output dtype): (.*)")
_RECORD_TITLE = re.compile(
    r"(?:([\w./-]+)(?:: |\|))?([A-Z]\w*(?:\(\w+\))?)(?:\|([a-z]\w*))??(?:\|(b?float\d+|u?int\d+|bool))?"
)
_RECORD_SHAPES = "|input:|output:|"
_FROZEN = {"Trainable": "False", "Non-trainable": "True"}
_INPUT_LAYER, _ACTIVATION = "InputLayer", "activation"

# Matched against the class in snake case. Any other layer is known by that.
_SPELLINGS = {
    "linear": "dense",
    "conv": r"conv\dd",
    "conv_transpose": r"conv\dd_transpose",
    "depthwise_conv": r"depthwise_conv\dd",
    "separable_conv": r"separable_conv\dd",
    "batch_norm": "batch_normalization",
    "layer_norm": "layer_normalization",
    "group_norm": "group_normalization",
    "rms_norm": "rms_normalization",
    "interpolate": r"up_sampling\dd",
    "pad": r"zero_padding\dd",
    "reshape": "flatten",
    "cat": "concatenate",
    "mul": "multiply",
    "sub": "subtract",
    "div": "(true_)?divide",
    "slice": "get_item",
    "relu": "re_lu",
    "leaky_relu": "leaky_re_lu",
    "prelu": "p_re_lu",
    "silu": "swish",
    "hardswish": "hard_s(wish|ilu)",
    "hardsigmoid": "hard_sigmoid",
    "hardtanh": "hard_tanh",
}
_OPS = re.compile("|".join(f"(?P<{op}>{pattern})" for op, pattern in _SPELLINGS.items()))
_TAKE_ACTIVATION = LINEAR_MAPS | {"depthwise_conv", "separable_conv", "einsum_dense"}


@dataclass
class _Layer:
    kind: str
    name: str | None = None
    fields: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)

    @property
    def own_name(self) -> str | None:
        """The name that the author gave, or None if Keras made one up from the class and a counter."""
        stem = re.sub(r"_\d+$", "", self.name or "").replace("_", "")
        made_up = (self.kind.partition("(")[0].replace("_", "").lower(), "input", "kerastensor")
        return None if stem in made_up else self.name


def read(dot: Dot) -> Graph | None:
    if "concentrate" not in dot.attrs:
        return None
    declared = dot.merged()
    layers = {
        name: _layer(attrs.get("label", ""), attrs.get("shape")) if _ADDRESS.fullmatch(name) else None
        for name, (attrs, _) in declared.items()
    }
    if not most_are_true(layers.values()):
        return None
    boxes, sources, modules = Boxes(), sources_of(dot), cluster_paths(dot, partial(_MODEL_NUMBER.sub, r"\1"))
    for name, (attrs, lines) in declared.items():
        # Keras draws edges from the input of a Sequential model, but no box for it.
        unknown = _Layer("", unread=cells_of(attrs["label"])) if "label" in attrs else _Layer(_INPUT_LAYER)
        layer = layers[name] or unknown
        boxes.add(_node(layer, bool(sources[name]), _module(modules.get(name), layer), lines), name)
    boxes.connect(sources)
    return boxes.graph("keras", SHOWS, ordered=True, channel_axis=-1)


def _layer(label: str, shape: str | None) -> _Layer | None:
    """Return the layer that a box's label describes, or None if Keras did not write it."""
    if not _TABLE.match(label):
        return _record(label) if shape == "record" else None
    cells = cells_of(label)
    if not cells or not (title := _TITLE.fullmatch(cells[0])):
        return None
    layer = _Layer(title[2] or title[3], title[1])
    for cell in cells[1:]:
        if found := _FIELD.fullmatch(cell):
            layer.fields[found[1]] = found[2]
        elif cell in _FROZEN:
            layer.fields["frozen"] = _FROZEN[cell]
        else:
            layer.unread.append(cell)
    return layer


def _record(label: str) -> _Layer | None:
    """Return the layer that a label from before Keras 3 describes, or None."""
    head, _, shapes = re.sub(r"[{}\n]|\\n", "", label).partition(_RECORD_SHAPES)
    flag, _, rest = head.partition("|")
    if not (title := _RECORD_TITLE.fullmatch(rest if flag in ("T", "NT") else head)):
        return None
    before, _, after = shapes.partition("|")
    frozen = {"T": "False", "NT": "True"}.get(flag)
    keys = "Activation", "Output dtype", "Input shape", "Output shape", "frozen"
    values = title[3], title[4], before, after, frozen
    return _Layer(title[2], title[1], {key: value for key, value in zip(keys, values, strict=True) if value})


def _module(cluster: str | None, layer: _Layer) -> str | None:
    return ".".join(filter(None, (cluster, layer.own_name))) or None


def _node(layer: _Layer, is_fed: bool, module: str | None, lines: tuple[int, ...]) -> Node:
    fields = layer.fields
    if layer.kind == _INPUT_LAYER and not layer.unread:
        if is_fed:  # of a nested model
            return Node(OP, IDENTITY, lines=lines, module=module)
        return input_node(fields.get("Output shape", ""), fields.get("Output dtype"), layer.own_name, lines)
    op, activation = _op(layer.kind), _COUNTER.sub("", fields.get("Activation", ""))
    settings = {"dtype": fields.get("Output dtype"), "frozen": fields.get("frozen")}
    if op == _ACTIVATION and activation:
        op = IDENTITY if activation == "linear" else _op(activation)
    elif op not in _TAKE_ACTIVATION:
        settings[_ACTIVATION] = activation
    elif activation and activation != "linear":
        settings[ACTIVATION] = _op(activation)
    results = fields.get("Output shape", "?")
    shapes = re.findall(SIZES, results)
    if len(shapes) != 1:
        settings["results"] = results
    attrs = {key: value for key, value in settings.items() if value and value != "?"}
    if not is_fed and layer.kind:
        attrs[INPUT_SHAPES] = fields.get("Input shape", "?")
    shape = shape_of(shapes[0]) if shapes else None
    return Node(OP, with_unread(op, layer.unread), None, shape, attrs or None, lines, module=module)


def _op(kind: str) -> str:
    name = snake_case(kind)
    found = _OPS.fullmatch(name)
    return (found and found.lastgroup) or name.replace("average_pooling", "avg_pool").replace("_pooling", "_pool")
