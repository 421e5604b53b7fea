"""A live model to a canonical graph. This is the only package that imports torch.

The forward calls are recorded, not the autograd graph, which differs with the device, with autocast
and with what is frozen. Autograd only says which parameters gradients reach.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphdiff.capture import variation
from graphdiff.capture.assemble import assemble
from graphdiff.capture.inventory import Inventory
from graphdiff.capture.run import record
from graphdiff.errors import GraphdiffError, GraphdiffWarning
from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import Graph


def capture(
    model: Any, args: Any, kwargs: Mapping[str, Any] | None, mode: str, seed: int, opaque: Sequence[str]
) -> Graph:
    if not isinstance(model, torch.nn.Module):
        raise GraphdiffError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    if mode not in ("eval", "train"):
        raise GraphdiffError(f"the mode must be 'eval' or 'train', not {mode!r}")
    if isinstance(args, Mapping) and kwargs is None:
        args, kwargs = (), args
    inputs = tuple(args) if type(args) in (tuple, list) else (args,), dict(kwargs or {})
    inventory = Inventory(model, [opaque] if isinstance(opaque, str) else opaque)
    tape = record(inventory, inputs, mode, seed)
    graph = assemble(tape, inventory)
    graph.facts.update(mode=mode, seed=str(seed))
    graph.source = f"<snapshot of {type(inventory.root).__name__}>"
    if varying := variation.varying_modules(tape, inventory, inputs, mode, seed):
        graph.facts["varies"] = ", ".join(varying)
        message = f"the graph of {graph.facts['varies']} can vary from run to run; set opaque = {varying}"
        warnings.warn(message.replace("'", '"'), GraphdiffWarning, stacklevel=4)
    return assign_keys(graph)
