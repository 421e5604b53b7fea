"""Replace the calls of a model's local functions by their bodies."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
import onnx.inliner

from graphdiff.errors import GraphdiffError

_OPSET = "graphdiff.opset"


def inlined(model: Any) -> Any:
    """Return a copy without calls. onnx's inliner drops default attributes and skips functions of another opset."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    versions = {entry.domain: entry.version for entry in copy.opset_import}
    for function in copy.functions:
        own = {entry.domain: entry.version for entry in function.opset_import}
        for node in _nodes(function.node):
            if node.domain in own:
                set_own_opset(node, own[node.domain])
        for entry in function.opset_import:
            entry.version = versions.setdefault(entry.domain, entry.version)
    # A call may pass on an attribute that its own caller left out, so outer functions are inlined first.
    while any(function.attribute_proto for function in copy.functions):
        _add_defaults(copy)
        inner = {(node.domain, node.op_type) for function in copy.functions for node in _nodes(function.node)}
        outer = [(f.domain, f.name) for f in copy.functions if (f.domain, f.name) not in inner]
        if not outer:
            raise GraphdiffError("is damaged: its functions call each other in a circle")
        copy = onnx.inliner.inline_selected_functions(copy, outer)
        remaining = [function for function in copy.functions if (function.domain, function.name) not in outer]
        del copy.functions[:]
        copy.functions.extend(remaining)
    return onnx.inliner.inline_local_functions(copy)


def _add_defaults(model: Any) -> None:
    """Give each call in the model's graph the default attributes of its function that it lacks."""
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for node in _nodes(model.graph.node):
        given = {attribute.name for attribute in node.attribute}
        own = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(attribute for attribute in own if attribute.name not in given)


def set_own_opset(node: Any, opset: int) -> None:
    node.metadata_props.add(key=_OPSET, value=str(opset))


def own_opset(node: Any) -> int | None:
    """Return the opset of the function that a node came from, or None if it came from none."""
    return next((int(entry.value) for entry in reversed(node.metadata_props) if entry.key == _OPSET), None)


def _nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]
