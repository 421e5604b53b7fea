"""The PyTorch backend, which turns a live model into a graph. It is the only package that imports torch.

The forward calls are recorded, not the autograd graph, which differs with the device, with autocast
and with what is frozen. Autograd only says which parameters gradients reach.
"""

import contextlib
import copy
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from graphdiff.errors import GraphdiffError, GraphdiffWarning
from graphdiff.graph.fingerprint import outline_digest
from graphdiff.graph.idioms.routed import unrouted
from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import Graph
from graphdiff.graph.names import stem
from graphdiff.graph.probe import PROBE_VERSION, Obstacle, Probe
from graphdiff.graph.recording import Recording
from graphdiff.progress import announce
from graphdiff.record.reach.coverage import Coverage, Tracing
from graphdiff.record.torch import values
from graphdiff.record.torch.frames import is_own
from graphdiff.record.torch.inventory import ROOT, Inventory
from graphdiff.record.torch.preserve import seeded
from graphdiff.record.torch.probe import probe
from graphdiff.record.torch.running.held import add_details, held_tensors
from graphdiff.record.torch.scenarios.stage import Stage
from graphdiff.record.torch.sharding import unsharded
from graphdiff.record.torch.tracing import other_runs, variation
from graphdiff.record.torch.tracing.assemble import assemble, mark_state
from graphdiff.record.torch.tracing.code import model_code
from graphdiff.record.torch.tracing.construction import RecipeFacts
from graphdiff.record.torch.tracing.forward import Arguments, record
from graphdiff.record.torch.tracing.glossary import glossary_of
from graphdiff.record.torch.tracing.sources import ProjectFiles, add_anchors

_BARE = RecipeFacts()
_one_at_a_time = threading.RLock()  # parts of torch are patched meanwhile


class Captured(NamedTuple):
    graph: Graph
    stage: Stage | None  # for more runs, if the model could be probed
    inventory: Inventory
    inputs: Arguments


@contextlib.contextmanager
def exclusively(model: torch.nn.Module) -> Iterator[None]:
    """Meanwhile no other model is recorded, and this one has all its weights at hand."""
    with _one_at_a_time, unsharded(model):
        yield


def on_cpu() -> contextlib.AbstractContextManager[object]:
    # In torch 2.6, `get_default_device` ignores a device that was entered as a context.
    return contextlib.nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")


def is_model(model: Any) -> bool:
    """Return True for a module, or a method of one."""
    return isinstance(getattr(model, "__self__", model), torch.nn.Module)


def capture(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    how: Recording,
    recipe: RecipeFacts = _BARE,
) -> Captured:
    """Return the graph of a module, or of a method of one, on these arguments."""
    if not is_model(model):
        raise GraphdiffError(f"the model must be a torch.nn.Module or a method of one, not {type(model).__name__}")
    model, method = (model, "__call__") if isinstance(model, torch.nn.Module) else (model.__self__, model.__name__)
    if how.mode not in ("eval", "train"):
        raise GraphdiffError(f"the mode must be 'eval' or 'train', not {how.mode!r}")
    if isinstance(args, Mapping) and kwargs is None:
        args, kwargs = (), args
    inputs, aliases = values.separated((tuple(args) if type(args) in (tuple, list) else (args,), dict(kwargs or {})))
    with exclusively(model):
        coverage, files = recipe.coverage or Coverage(is_own), ProjectFiles()
        with coverage.watching():
            inventory = Inventory(_with_shapes(model, method, inputs, how), how.opaque, method)
            with Tracing(False):  # each call of the model turns it on
                captured = _captured(inventory, inputs, aliases, how, recipe, files)
        captured.graph.code = model_code(coverage, files.opened, inventory, recipe)
    if varying := unrouted(captured.graph):
        message = f"the graph of {', '.join(varying)} can vary from run to run; set opaque = {varying}"
        warnings.warn(message.replace("'", '"'), GraphdiffWarning, stacklevel=4)
    return captured


def _captured(
    inventory: Inventory,
    inputs: Arguments,
    aliases: dict[int, int],
    how: Recording,
    recipe: RecipeFacts,
    files: ProjectFiles,
) -> Captured:
    announce("recording the model")
    run = inventory, inputs, how.mode, how.seed
    tape = record(*run)
    for place, first in aliases.items():  # the inputs are the first nodes
        tape.nodes[place].add_details(same_as=first)
    mark_state(tape, inventory)
    variation.mark_varying_rows(tape)
    training = other_runs.TrainingRun(tape, *run)
    other_runs.mark_used_in_training(tape, inventory, training)
    other_runs.note_autocast_dtypes(tape, *run)
    with on_cpu():
        held = held_tensors(tape, inventory, recipe.origin_of, training.written)
        add_details(tape, held)
        found, stage = probe(tape, inventory, held, inputs, how, recipe) if how.probe else (Probe(Obstacle.OFF), None)
    module_anchors = add_anchors(tape, inventory, recipe.sites, files)
    graph = assemble(tape)
    graph.module_anchors = module_anchors
    graph.add_facts(mode=how.mode, seed=how.seed)
    graph.source = f"<snapshot of {type(inventory.root).__name__}>"
    if varying := variation.varying_modules(tape, *run):
        graph.add_facts(varies=tuple(varying))
    if how.mode == "eval" and tape.mode_readers:
        patterns = (stem(path).replace("#", "*") or ROOT for path in tape.mode_readers)
        graph.add_facts(training=tuple(dict.fromkeys(patterns)))
    graph.glossary = glossary_of(tape, inventory)
    graph.probe = replace(found, version=PROBE_VERSION).of_graph(outline_digest(graph))
    return Captured(assign_keys(graph), stage, inventory, inputs)


def _with_shapes(model: torch.nn.Module, method: str, inputs: Arguments, how: Recording) -> torch.nn.Module:
    """Return the model, or if it has lazy modules, a copy that has been run once to give them their shapes."""
    if not any(map(torch.nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        return model
    lazy = {id(b): torch.nn.UninitializedBuffer() for b in model.buffers() if torch.nn.parameter.is_lazy(b)}
    initialised = copy.deepcopy(model, lazy)  # torch cannot copy a lazy buffer
    args, kwargs = values.replaced(inputs, torch.Tensor.clone)
    with seeded(how.seed), torch.inference_mode(False), torch.no_grad():
        getattr(initialised.train(how.mode == "train"), method)(*args, **kwargs)
    return initialised
