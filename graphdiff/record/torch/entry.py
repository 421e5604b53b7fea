"""Build a model from its recipe, and record it."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph.example import Example
from graphdiff.graph.model import Graph
from graphdiff.graph.recording import Recording
from graphdiff.record.origin import ModelClass
from graphdiff.record.torch import capture
from graphdiff.record.torch.building import BuildSites
from graphdiff.record.torch.examples import with_examples
from graphdiff.record.torch.preserve import seeded


def record_recipe(
    load: Callable[[], Callable[[], Any]], how: Recording, examples: Sequence[Example] = ()
) -> tuple[Graph, list[ModelClass]]:
    """Return the graph of the model that a recipe builds, and the classes of its modules. `load` imports the recipe."""
    with seeded(how.seed):
        sites = BuildSites()
        made = sites.watch(load())
        made = with_examples(made, examples) if examples else made
        if isinstance(made, torch.nn.Module):
            raise GraphdiffError("gives only a model; return (model, inputs), or say what it takes, as in --input 2x16")
        if not isinstance(made, tuple | list) or len(made) != 2:
            raise GraphdiffError(f"must return (model, inputs), not {type(made).__name__}")
        return capture(made[0], made[1], None, how, sites), _classes_of(made[0])


def _classes_of(model: Any) -> list[ModelClass]:
    return [
        ModelClass(kind.__module__, kind.__name__, len(module._modules) == 1 and not list(module.parameters(False)))
        for module in getattr(model, "__self__", model).modules()
        for kind in type(module).__mro__
    ]


def announce_saves() -> None:
    """Make `torch.save` raise the audit event of a write, which it otherwise does in C++, unseen."""
    real = torch.serialization._open_zipfile_writer

    def announced(file: Any) -> Any:
        sys.audit("open", file, "wb", os.O_WRONLY)
        return real(file)

    torch.serialization._open_zipfile_writer = announced  # type: ignore[assignment]
