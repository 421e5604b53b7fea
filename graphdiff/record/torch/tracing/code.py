"""Describe a PyTorch model's own code for its snapshot, with the values that only unrun code reads."""

import ast
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from graphdiff.graph.code import Attribute, ModelCode
from graphdiff.graph.names import parent
from graphdiff.graph.probe import Sketch, digest
from graphdiff.record.reach.coverage import PLAIN, Coverage
from graphdiff.record.reach.model_code import CodeFinder, Opener
from graphdiff.record.torch.inventory import Inventory, joined
from graphdiff.record.torch.running.held import OriginOf
from graphdiff.record.torch.running.sketching import sketch
from graphdiff.record.torch.tracing import provenance
from graphdiff.record.torch.tracing.construction import Origin, RecipeFacts

_MOST_TABLES = 4  # of one attribute; the blocks of a model mostly hold the same
_MOST_ITEMS = 64


def model_code(coverage: Coverage, opener: Opener, inventory: Inventory, recipe: RecipeFacts) -> ModelCode | None:
    """Return the description, or None if the model has no code of the project's own."""
    modules = list(inventory.modules.values())
    classes = [type(module) for _, module in modules]
    scripted = (vars(module).get("_concrete_type") for _, module in modules)
    compiled = [each.py_class for each in scripted if each and each.py_class]  # a loaded module has no class
    finder = CodeFinder(coverage, opener, [*classes, *recipe.other_classes], bool(recipe.coverage), compiled)
    if not finder.found:
        return None
    attributes: dict[str, Attribute] = {}
    for found in finder.found.values():
        owner = parent(found.name)
        holders = [(path, each) for path, each in modules if owner in map(_name_of, type(each).__mro__)]
        for place, node in found.nodes_read(in_gaps=True):
            names = _attribute_names(node)
            key = ".".join([owner, *names])
            if holders and len(names) == 1 and _is_never_set(names[0], holders, finder):
                attributes.setdefault(key, Attribute(key, found.name, place, ""))
            elif holders and names and names[-1] not in finder.names_that_ran and key not in attributes:
                words, tables = _described(holders, names, recipe.origin_of)
                if words:
                    attributes[key] = Attribute(key, found.name, place, digest(repr(words)), tuple(tables))
    return ModelCode(finder.definitions(), tuple(attributes[key] for key in sorted(attributes)), recipe.variants)


def _is_never_set(name: str, holders: Sequence[tuple[str, torch.nn.Module]], finder: CodeFinder) -> bool:
    if name in finder.names_set:
        return False
    return all(_held(each, [name]) is ... and name not in (*each._parameters, "training") for _, each in holders)


def _name_of(kind: type) -> str:
    return kind.__qualname__.replace(".<locals>", "")


def _attribute_names(node: ast.AST) -> list[str]:
    """Return ["a", "b"] for `self.a.b`, and nothing for any other node."""
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return names[::-1] if isinstance(node, ast.Name) and node.id == "self" else []


def _described(
    holders: Sequence[tuple[str, torch.nn.Module]], names: Sequence[str], origin_of: OriginOf
) -> tuple[list[str], list[Sketch]]:
    """Return the distinct values that the modules hold under these names: as words, and tables as sketches too."""
    words, tables = set[str](), dict[Sketch, None]()
    for path, module in holders:
        value = _held(module, names)
        if not isinstance(value, torch.Tensor):
            words.update(_words(value))
        elif _is_computed(joined(path, ".".join(names)), value, origin_of):
            words.add(str(tuple(value.shape)))
            tables[sketch(value, 4)] = None
    return sorted(words), list(tables)[:_MOST_TABLES]


def _held(value: Any, names: Sequence[str]) -> Any:
    """Return an attribute without running a property, or Ellipsis if there is none."""
    for name in names:
        own = getattr(value, "__dict__", {})
        places = [own, own.get("_buffers", {}), own.get("_modules", {}), *map(vars, type(value).__mro__)]
        value = next((place[name] for place in places if name in place and name != "training"), ...)
    return value


def _is_computed(name: str, tensor: torch.Tensor, origin_of: OriginOf) -> bool:
    if tensor.requires_grad or tensor.is_meta:
        return False
    origin = origin_of(name, tensor)
    return origin is Origin.COMPUTED or (origin is Origin.UNKNOWN and provenance.looks_computed(tensor))


def _words(value: Any) -> Iterator[str]:
    """Yield a word for a value that is the same on every machine, and none for any other."""
    if isinstance(value, str) and (os.sep in value or "/" in value):
        return
    if isinstance(value, float):
        yield f"{value:.7g}"
    elif type(value) in PLAIN:
        yield repr(value)
    elif isinstance(value, tuple | list) and len(value) <= _MOST_ITEMS:
        yield str([list(_words(item)) for item in value])
    elif isinstance(value, torch.nn.Module) and type(value).__module__.startswith("torch."):
        settings = [getattr(value, name, None) for name in getattr(value, "__constants__", ()) if name != "inplace"]
        yield str([type(value).__name__, *_words(settings), *_words(list(value.children()))])
