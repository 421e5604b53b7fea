"""The module that an ONNX node came from, as far as its exporter left a trace."""

import re
from typing import Any

from graphdiff.graph.glossary import ModuleKind
from graphdiff.graph.names import last

_SCOPES, _CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
_FUSION = re.compile(r"/\w+Fusion/.*")  # what ONNX Runtime appends to the name of a node that it fused


class ModulePaths:
    """Finds the modules of one graph's nodes, in their order: the scope of a module's second call ends in `_1`."""

    def __init__(self) -> None:
        self._by_scopes = {"": ""}
        self._paths: set[str] = set()

    def of_node(self, node: Any) -> str:
        for entry in node.metadata_props:
            if entry.key == _SCOPES:
                return ["", *_modules_in_trace(entry.value)][-1]
        return self.in_name(_FUSION.sub("", node.name) if "Fusion/" in node.name else node.name)

    def in_name(self, name: str) -> str:
        """Return the module path in a node name such as `/blocks/blocks.0/Conv`."""
        scopes = name.strip("/").rpartition("/")[0]
        if scopes in self._by_scopes:
            return self._by_scopes[scopes]
        unknown = []
        while scopes not in self._by_scopes:
            unknown.append(scopes)
            scopes = scopes.rpartition("/")[0]
        path = self._by_scopes[scopes]
        for scopes in reversed(unknown):
            path = self._by_scopes[scopes] = self._inside(path, scopes.rpartition("/")[2])
        return path

    def _inside(self, path: str, scope: str) -> str:
        """Return the path of the module that a scope names inside the one at `path`."""
        # A container's name is repeated before each number: /blocks/blocks.0/blocks.0.1/Conv
        if path and last(scope).partition("_")[0].isdigit():
            start = next((part for part in reversed(path.split(".")) if not part.isdigit()), "")
            if scope.startswith(f"{start}."):
                path = path[: path.rindex(start)].rstrip(".")
        path = f"{path}.{scope}".lstrip(".")
        first_call, _, number = path.rpartition("_")
        path = first_call if number.isdecimal() and first_call in self._paths else path
        self._paths.add(path)
        return path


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
