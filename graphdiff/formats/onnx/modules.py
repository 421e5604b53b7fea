"""The module that an ONNX node came from, as far as its exporter left a trace."""

import re
from typing import Any

from graphdiff.graph.glossary import ModuleKind
from graphdiff.graph.names import last

_SCOPES, _CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
_FUSION = re.compile(r"/\w+Fusion/.*")  # what ONNX Runtime appends to the name of a node that it fused


def module_of(node: Any, known: set[str]) -> str:
    """Return a node's module path. `known` gathers the paths so far, since a second call's ends in `_1`."""
    for entry in node.metadata_props:
        if entry.key == _SCOPES:
            return ["", *_modules_in_trace(entry.value)][-1]
    return module_in_name(_FUSION.sub("", node.name), known)


def module_kinds(graph: Any) -> tuple[ModuleKind, ...]:
    classes: dict[str, str] = {}
    for node in (node for node in graph.node if node.metadata_props):
        traces = {
            entry.key: _modules_in_trace(entry.value)
            for entry in node.metadata_props
            if entry.key in (_SCOPES, _CLASSES)
        }
        classes.update(zip(traces.get(_SCOPES, ()), map(last, traces.get(_CLASSES, ())), strict=False))
    paths: dict[str, list[str]] = {}
    for path, name in sorted(classes.items()):
        paths.setdefault(name, []).append(path)
    return tuple(ModuleKind(name, {}, tuple(own)) for name, own in paths.items())


def _modules_in_trace(trace: str) -> list[str]:
    """Return the names from the outermost module inwards, without the op that ends the list."""
    return re.findall(r"'([^']*)'", trace)[:-1]


def module_in_name(name: str, known: set[str]) -> str:
    """Return the module path in a node name such as `/blocks/blocks.0/Conv`."""
    path = ""
    for scope in name.strip("/").split("/")[:-1]:
        # A container's name is repeated before each number: /blocks/blocks.0/blocks.0.1/Conv
        start = path and next((part for part in reversed(path.split(".")) if not part.isdigit()), "")
        if path and scope.startswith(f"{start}.") and last(scope).partition("_")[0].isdigit():
            path = path[: path.rindex(start)].rstrip(".")
        path = f"{path}.{scope}".lstrip(".")
        first_call = re.sub(r"_\d+$", "", path) if "_" in path else path
        path = first_call if first_call in known else path
        known.add(path)
    return path
