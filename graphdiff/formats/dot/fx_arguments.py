"""The arguments that torch.fx's drawer prints for a call, as operands and settings."""

import re

from graphdiff.graph import ops

NODE = re.compile(r"%(\w+)")

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_ONLY_NODES = re.compile(r"[\[(]?(?:%\w+,? ?)+[\])]?")
_PIECES = re.compile(r"[()\[\]{},]|[^()\[\]{},]+")
_PER_AXIS = frozenset(("stride", "padding", "dilation", "kernel_size", "output_padding", "output_size", "scale_factor"))
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}

# The names of the arguments that follow the tensors, so that `x.sum(1)` and `x.sum(dim=1)` are one call.
_POSITIONAL = {
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "floordiv"), ("constant",)),
    **dict.fromkeys(("softmax", "log_softmax", "cat", "stack", "squeeze", "unsqueeze", "size", "unbind"), ("dim",)),
    **dict.fromkeys(("mean", "sum", "amax", "amin", "argmax", "argmin"), ("dim", "keepdim")),
    **dict.fromkeys(("max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d"), ("kernel_size", "stride", "padding")),
    **dict.fromkeys(("adaptive_avg_pool1d", "adaptive_avg_pool2d"), ("output_size",)),
    "flatten": ("start_dim", "end_dim"),
    "split": ("split_size", "dim"),
    "chunk": ("chunks", "dim"),
    "transpose": ("dim0", "dim1"),
    "leaky_relu": ("negative_slope",),
    "masked_fill": ("value",),
    "getitem": ("at",),
    "getattr": ("name",),
}
# The names of the leading arguments, so that a tensor is in the same place by its keyword as by its position.
_TENSOR_KEYWORDS = {
    ops.CLAMP: ("input", "min", "max"),
    ops.WHERE: ("condition", "input", "other"),
    ops.MASKED_FILL: ("input", "mask", "value"),
    ops.FUSED_ATTENTION: ("query", "key", "value", "attn_mask"),
    ops.LAYER_NORM: ("input", "normalized_shape", "weight", "bias"),
    **dict.fromkeys(ops.LINEAR_MAPS, ("input", "weight", "bias")),
    **dict.fromkeys(ops.CONCATENATIONS, ("tensors",)),
}
_SPREAD = {"view": "shape", "reshape": "shape", "expand": "shape", "permute": "dims"}


def split(text: str) -> list[str]:
    """Split the text at the commas that stand outside brackets."""
    items, depth = [""], 0
    for piece in _PIECES.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        if piece == "," and not depth:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items if item.strip()]


def of_call(spelling: str, op: str, args: list[str], kwargs: list[str]) -> dict[str, str]:
    """Return a function call's settings. Tensors do not count as positions, since the drawer may omit them."""
    plain = [arg for arg in args if not _ONLY_NODES.fullmatch(arg)]
    if spelling in _SPREAD and plain:
        settings = {_SPREAD[spelling]: f"({', '.join(args[args[0].startswith('%') :]).strip('()[]')})"}
    else:
        names = _POSITIONAL.get(spelling) or _POSITIONAL.get(op, ())
        settings = {names[n] if n < len(names) else f"argument {n + 1}": arg for n, arg in enumerate(plain)}
    if len(args) == 2 and plain == args[:1] and not ops.spec(op).commutative and NODE.match(args[1]):
        settings["reversed"] = "True"  # as in 1 - x
    return of_module(kwargs, settings)


def tensor_places(op: str, args: list[str], kwargs: list[str]) -> dict[str, str]:
    """Return the setting that says which arguments are tensors, unless they are the first ones in order."""
    names = _TENSOR_KEYWORDS.get(op, ("input", "other"))
    places = [str(place) for place, arg in enumerate(args) if NODE.search(arg)]
    for key, _, value in (text.partition(": ") for text in kwargs):
        if NODE.search(value):
            places.append(str(names.index(key)) if key in names else key)
    is_usual = places == list(map(str, range(len(places)))) or (len(args) == 2 and places == ["1"])  # as in 2 * x
    shown = {str(place): name for place, name in enumerate(_TENSOR_KEYWORDS.get(op, ()))}
    return {} if is_usual else {"tensor arguments": f"({', '.join(shown.get(place, place) for place in places)})"}


def of_module(lines: list[str], known: dict[str, str] | None = None) -> dict[str, str]:
    """Return the settings in `key: value` lines, added to those already known."""
    settings = dict(known or {})
    for key, _, value in (line.partition(": ") for line in lines):
        if key.endswith("mask") and NODE.fullmatch(value):
            settings[key] = "given"
        elif key not in ("inplace", "_stacklevel") and value != "None" and not _ONLY_NODES.fullmatch(value):
            settings[_SYNONYMS.get(key, key)] = value
    return {key: _plain(key, value) for key, value in settings.items()}


def without_defaults(op: str, settings: dict[str, str]) -> dict[str, str]:
    """Drop the settings that have their defaults, since the drawer lists every setting of a module."""
    return {key: value for key, value in settings.items() if value != ops.default_of(op, key) and op != "relu6"}


def _plain(key: str, value: str) -> str:
    """Return a setting without addresses and node names, and with equal sizes for all axes as one."""
    value = NODE.sub("tensor", _ADDRESS.sub("", value)).removeprefix("torch.")
    sizes = set(split(value.strip("()[]"))) if key in _PER_AXIS else set()
    return sizes.pop() if len(sizes) == 1 else value
