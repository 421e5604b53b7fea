"""Build a model from its recipe, and record it."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph.example import Example
from graphdiff.graph.recording import Recording
from graphdiff.record.origin import ModelClass
from graphdiff.record.torch import Captured, capture
from graphdiff.record.torch.examples import with_examples
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.preserve import seeded
from graphdiff.record.torch.running.held import attribute_tensors
from graphdiff.record.torch.running.sketching import exact_bytes
from graphdiff.record.torch.tracing.building import BuildSites
from graphdiff.record.torch.tracing.construction import ConstructionWatcher, Origin, RecipeFacts
from graphdiff.record.torch.tracing.provenance import is_typed_in

_USAGES = ("step", "masked")


def record_recipe(
    load: Callable[[], Callable[[], Any]],
    how: Recording,
    examples: Sequence[Example] = (),
    owns_process: bool = False,
    kwargs: Mapping[str, Any] | None = None,
) -> tuple[Captured, list[ModelClass]]:
    """Return the graph of the model that a recipe builds, and the classes of its modules. `load` imports the recipe.

    With `owns_process`, no tensor is older than that import, so one that torch did not make was loaded from a file.
    The model gets `kwargs` beside the recipe's inputs.
    """
    if owns_process:
        torch.manual_seed(how.seed)  # also for a GPU that has not started, where seeding cannot be undone
    with seeded(how.seed):
        sites, watcher = BuildSites(), ConstructionWatcher()
        with watcher.watching():
            recipe = load()
            made = sites.watch(recipe)
        model, inputs, usage = _parts(made, examples, owns_process)
        rebuilt = cache(partial(_rebuilt_tensors, recipe, how.seed + 1))

        def origin_of(name: str, tensor: torch.Tensor) -> Origin:
            origin = watcher.origin_of(tensor)
            if origin is not Origin.LITERAL:
                return Origin.LOADED if origin is Origin.UNKNOWN and owns_process else origin
            if tensor.is_floating_point() and is_typed_in(tensor):
                return Origin.COMPUTED
            if (twin := rebuilt().get(name)) is None:
                return Origin.UNKNOWN
            return Origin.COMPUTED if exact_bytes(twin) == exact_bytes(tensor) else Origin.RANDOM

        return capture(model, inputs, kwargs, how, RecipeFacts(origin_of, watcher, sites, usage)), _classes_of(model)


def _parts(made: Any, examples: Sequence[Example], owns_process: bool) -> tuple[Any, Any, Mapping[str, Any]]:
    """Return the model, the inputs and the optional third part of what a recipe returned."""
    made = with_examples(made, examples) if examples else made
    if isinstance(made, torch.nn.Module):
        advice = (
            "as in `snapshot --input 2x16` or that key in the configuration"
            if owns_process
            else "with `args` or `example`"
        )
        raise GraphdiffError(f"gives only a model; return (model, inputs), or say what it takes, {advice}")
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise GraphdiffError(f"must return (model, inputs), not {type(made).__name__}")
    usage = made[2] if len(made) == 3 else {}
    if not isinstance(usage, Mapping) or not all(key in _USAGES and callable(value) for key, value in usage.items()):
        raise GraphdiffError(
            f"the third part of what it returns must be a dict of functions named {' or '.join(_USAGES)}"
        )
    return made[0], made[1], usage


def _rebuilt_tensors(recipe: Callable[[], Any], seed: int) -> dict[str, torch.Tensor]:
    """Build the model under another seed, and return its tensors that do not train. What stays equal was computed."""
    with contextlib.suppress(Exception), seeded(seed):  # a recipe need not work twice
        made = recipe()
        model: Any = made[0] if isinstance(made, tuple | list) else made
        inventory = Inventory(getattr(model, "__self__", model), ())
        state = [(entry.names[0], entry.tensor) for entry in inventory.state.values() if entry.tensor is not None]
        return {name: t for name, t in (*state, *attribute_tensors(inventory)) if not t.requires_grad and not t.is_meta}
    return {}


def _classes_of(model: Any) -> list[ModelClass]:
    return [
        ModelClass(kind.__module__, kind.__name__, len(module._modules) == 1 and not list(module.parameters(False)))
        for module in getattr(model, "__self__", model).modules()
        for kind in type(module).__mro__
    ]


def use_one_thread() -> None:
    """Keep torch from starting threads, which a fork would leave waiting. Each core then gets a model of its own."""
    torch.set_num_threads(1)


def is_in_bad_fork() -> bool:
    """Return True if this process is a fork of one that had touched a GPU, if only to ask whether there is one."""
    return bool(torch.cuda._is_in_bad_fork() or torch.xpu._is_in_bad_fork())
