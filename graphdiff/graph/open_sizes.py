"""The setting that lists an input's or an output's dynamic sizes, such as `batch (axis 0), length (axis 1)`."""

import re

from graphdiff.graph.model import OUTPUT, Node
from graphdiff.graph.ops import OPEN_SIZES

# As onnx and tf2onnx, PyTorch's two exporters, and Paddle's number them.
_MADE_UP = re.compile(r"\?|unk__\d+|.*_dim_\d+|.*\b[su]\d+\b.*|.*DynamicDimension\.\d+")


def names_by_axis(node: Node) -> dict[int, str]:
    entries = re.findall(r"(.*?) \(axis (\d+)\)(?:, |$)", node.attr(OPEN_SIZES) or "")
    return {int(axis): name for name, axis in entries}


def is_made_up(name: str) -> bool:
    return bool(_MADE_UP.fullmatch(name))


def differ_only_in_made_up_names(x: Node, y: Node) -> bool:
    """Return True if the same axes are dynamic, and those that a person named on both sides have the same names."""
    before, after = names_by_axis(x), names_by_axis(y)
    if x.role == OUTPUT:  # it lists only some sizes with made-up names, and the inputs show what is dynamic
        before, after = dict.fromkeys(after, "?") | before, dict.fromkeys(before, "?") | after
    return before.keys() == after.keys() and all(
        name == after[axis] or is_made_up(name) or is_made_up(after[axis]) for axis, name in before.items()
    )
