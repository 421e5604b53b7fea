"""Build a model from its recipe, and record it."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from graphdiff.errors import GraphdiffError
from graphdiff.graph.code import Variant
from graphdiff.graph.example import Example
from graphdiff.graph.probe import Obstacle
from graphdiff.graph.recording import Recording
from graphdiff.record.origin import ModelClass
from graphdiff.record.reach.coverage import Coverage
from graphdiff.record.torch import Captured, capture, is_model
from graphdiff.record.torch.advice import lacking_inputs
from graphdiff.record.torch.examples import with_examples
from graphdiff.record.torch.frames import is_own
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.preserve import seeded
from graphdiff.record.torch.running.held import attribute_tensors
from graphdiff.record.torch.running.sketching import exact_bytes
from graphdiff.record.torch.scripts import Script
from graphdiff.record.torch.tracing import weightless
from graphdiff.record.torch.tracing.building import BuildSites
from graphdiff.record.torch.tracing.construction import ConstructionWatcher, Origin, RecipeFacts
from graphdiff.record.torch.tracing.provenance import is_typed_in
from graphdiff.record.torch.tracing.weightless import Allocator
from graphdiff.record.torch.values import replaced, tensors
from graphdiff.record.torch.variants import NoSuchVariantError, Overrides, named_call, settings_of, varied_call

_MOST_REBUILT = 8 << 30  # bytes of weights; a larger model is never built with them unasked
_USAGES = ("step", "masked")


class _Extras(NamedTuple):
    """The optional third part of what a recipe returns."""

    usage: Mapping[str, Callable[..., Any]]
    options: Mapping[str, Mapping[str, Any]]  # each set of them by its text, such as "flash=True"
    calls: Mapping[str, Callable[..., Any]]

    @property
    def variants(self) -> tuple[Variant, ...]:
        return tuple(Variant(name=name) for name in (*self.options, *self.calls))


def record_recipe(
    load: Callable[[], Callable[[], Any]],
    how: Recording,
    examples: Sequence[Example] = (),
    owns_process: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    needs_weights: bool = False,
) -> tuple[Captured, list[ModelClass]]:
    """Return the graph of the model that a recipe builds, and the classes of its modules. `load` imports the recipe.

    With `owns_process`, no tensor is older than that import, so one that torch did not make was loaded from a file.
    The model gets `kwargs` beside the recipe's inputs. A large one gets no weights, unless `needs_weights`.
    """
    load_once, allocator = cache(load), Allocator()
    watcher = ConstructionWatcher(None if needs_weights else allocator)
    record = partial(_recorded, load_once, watcher, how, examples, owns_process, kwargs)
    try:
        recorded = record()
        if not 0 < allocator.left_out <= _MOST_REBUILT or not _misses_weights(recorded[0], watcher):
            return recorded
    except Exception:  # some code cannot do without values, as when it hands a weight to NumPy
        is_loaded = load_once.cache_info().currsize
        if not is_loaded or not allocator.has_interfered or allocator.left_out > _MOST_REBUILT:
            raise
    watcher.allocator = None
    return record()


def _misses_weights(captured: Captured, watcher: ConstructionWatcher) -> bool:
    """Return True if the weights that were left out have cost the snapshot something."""
    if captured.graph.probe and captured.graph.probe.obstacle in (Obstacle.NO_VALUES, Obstacle.OWN_FAULT):
        return True
    # The probe uses random whole numbers as they are, and skipping the weights' draws has made them others.
    kept = (each.tensor for each in captured.stage.backend.held if not each.is_real) if captured.stage else ()
    return any(watcher.origin_of(tensor) is Origin.RANDOM for tensor in kept)


def _recorded(
    load: Callable[[], Callable[[], Any]],
    watcher: ConstructionWatcher,
    how: Recording,
    examples: Sequence[Example],
    owns_process: bool,
    kwargs: Mapping[str, Any] | None,
) -> tuple[Captured, list[ModelClass]]:
    if owns_process:
        torch.manual_seed(how.seed)  # also for a GPU that has not started, where seeding cannot be undone
    with seeded(how.seed), contextlib.ExitStack() as patches:
        sites, coverage = BuildSites(), Coverage(is_own)
        with watcher.watching():
            recipe = load()
            if watcher.allocator:  # only from here on, since an import cannot be made again
                watcher.allocator.budget = weightless.BUDGET
            overrides = Overrides(_wanted_settings(how.variant, recipe, examples))
            if how.variant:
                patches.enter_context(overrides.applying())
            script = recipe if isinstance(recipe, Script) else None
            with contextlib.nullcontext() if script else coverage.watching():
                made = sites.watch(partial(script, coverage) if script else recipe)
        model, inputs, extras = _parts(made, examples, owns_process)
        inputs = _filled(model, inputs, watcher)
        if script and not examples:
            inputs, kwargs = script.example(inputs, how)
        added: list[str] = []
        if how.variant and how.variant.name in extras.calls:
            model, added = (
                named_call(model, how.variant.name, extras.calls[how.variant.name]),
                [f"{how.variant.name}()"],
            )
        elif how.variant:
            model, inputs, added = varied_call(model, inputs, how.variant, overrides)
        rebuilt = cache(partial(_rebuilt_tensors, recipe, how.seed + 1, watcher.allocator))

        def origin_of(name: str, tensor: torch.Tensor) -> Origin:
            origin = watcher.origin_of(tensor)
            if origin is not Origin.LITERAL:
                return Origin.LOADED if origin is Origin.UNKNOWN and owns_process else origin
            if tensor.is_meta:
                return Origin.UNKNOWN
            if tensor.is_floating_point() and is_typed_in(tensor):
                return Origin.COMPUTED
            if (twin := rebuilt().get(name)) is None:
                return Origin.UNKNOWN
            return Origin.COMPUTED if exact_bytes(twin) == exact_bytes(tensor) else Origin.RANDOM

        facts = RecipeFacts(origin_of, watcher, sites, extras.usage, coverage, extras.variants)
        if script:
            facts = facts._replace(other_classes=script.other_classes)
        captured = capture(model, inputs, kwargs, how, facts)
    if script and script.other_models:
        unseen = [
            captured.graph.facts.unseen,
            *(f"{name}, which the script trains too" for name in script.other_models),
        ]
        captured.graph.add_facts(unseen="; ".join(filter(None, unseen)))
    if how.variant:
        done = [*added, *overrides.texts()]
        if not done:
            raise NoSuchVariantError("it has no such setting")
        captured.graph.add_facts(variant=", ".join(done))
    return captured, _classes_of(model)


def _filled(model: Any, inputs: Any, watcher: ConstructionWatcher) -> Any:
    """Give the model the values that its code computes, and return the inputs with theirs."""
    if is_model(model):
        watcher.fill(getattr(model, "__self__", model))

    def filled(tensor: torch.Tensor) -> torch.Tensor:
        # `torch.empty` gives whatever was in the memory, so two versions would get other examples.
        if watcher.contents_of(tensor).is_unwritten and not tensor.is_meta:
            return torch.zeros_like(tensor, requires_grad=tensor.requires_grad)
        return watcher.with_values(tensor)

    lacks_values = any(each.is_meta or watcher.contents_of(each).is_unwritten for each in tensors(inputs))
    return replaced(inputs, filled) if lacks_values else inputs


def _wanted_settings(
    variant: Variant | None, recipe: Callable[[], Any], examples: Sequence[Example]
) -> Mapping[str, Any]:
    if variant and variant.name:  # only the recipe knows its values
        return _parts(recipe(), examples, owns_process=False)[2].options.get(variant.name, {})
    return settings_of(variant) if variant else {}


def _parts(made: Any, examples: Sequence[Example], owns_process: bool) -> tuple[Any, Any, _Extras]:
    """Return the model, the inputs and the optional third part of what a recipe returned."""
    made = with_examples(made, examples) if examples else made
    if isinstance(made, torch.nn.Module):
        raise GraphdiffError(lacking_inputs(made, has_command_line=owns_process))
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise GraphdiffError(f"must return (model, inputs), not {type(made).__name__}")
    return made[0], made[1], _extras(made[2] if len(made) == 3 else {})


def _extras(given: Any) -> _Extras:
    is_known = isinstance(given, Mapping) and given.keys() <= {*_USAGES, "options", "calls"}
    if not is_known or not all(callable(given[name]) for name in _USAGES if name in given):
        raise GraphdiffError("the third part of what it returns must be a dict with step, masked, options or calls")
    options, calls = given.get("options", []), given.get("calls", {})
    if not isinstance(options, list | tuple) or not all(isinstance(each, Mapping) and each for each in options):
        raise GraphdiffError('its "options" must be a list of dicts, as in [{"flash": True}]')
    if not isinstance(calls, Mapping) or not all(map(callable, calls.values())):
        raise GraphdiffError('its "calls" must be a dict of functions, as in {"generate": lambda model, ids: ...}')
    by_text = {", ".join(f"{name}={value!r}" for name, value in each.items()): each for each in options}
    return _Extras({name: given[name] for name in _USAGES if name in given}, by_text, calls)


def _rebuilt_tensors(recipe: Callable[[], Any], seed: int, first: Allocator | None) -> dict[str, torch.Tensor]:
    """Build the model under another seed, and return its tensors that do not train. What stays equal was computed."""
    with contextlib.suppress(Exception), seeded(seed):  # a recipe need not work twice
        if first and first.has_interfered:
            watcher = ConstructionWatcher(Allocator(first.budget))
            with watcher.watching():
                made = recipe()
        else:
            watcher, made = ConstructionWatcher(), recipe()
        model: Any = made[0] if isinstance(made, tuple | list) else made
        _filled(model, (), watcher)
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
