"""Read a checkpoint as a graph. The model's tensors go by their keys, and other weights by their whole route."""

import os
from collections import Counter

from graphdiff.formats.checkpoints.entries import Entry, graph_of
from graphdiff.formats.checkpoints.kinds import ADAPTER_FILES
from graphdiff.formats.checkpoints.nesting import Route, dotted, entry_beside
from graphdiff.formats.checkpoints.opening import Checkpoint, StoredTensor, open_checkpoint
from graphdiff.formats.checkpoints.prefixes import USUAL_NAMES
from graphdiff.formats.model_file import ModelFile
from graphdiff.graph.model import Graph


def read_checkpoint(file: ModelFile) -> Graph:
    checkpoint = open_checkpoint(file)
    home = _model_route(checkpoint)
    entries = dict.fromkeys(checkpoint.missing, Entry())
    others: dict[Route, dict[Route, StoredTensor]] = {}
    arrays = checkpoint.pickle.other_arrays if checkpoint.pickle else []
    left_out = [dotted(entry_beside(route, [home])) for route in arrays]
    for route, tensor in checkpoint.tensors.items():
        if route in checkpoint.optimiser:
            left_out.append(dotted(entry_beside(route, [home])))
        elif route[: len(home)] == home:
            _add(entries, route[len(home) :], Entry(tensor.shape, tensor.values()))
        else:
            others.setdefault(entry_beside(route, [home]), {})[route] = tensor
    if adapter := _adapter_beside(file):
        tensors = open_checkpoint(adapter).tensors
        others["adapter_model",] = {("adapter_model", *route): tensor for route, tensor in tensors.items()}
    for entry, tensors in others.items():
        if all(map(_is_bookkeeping, tensors.values())):
            left_out.append(dotted(entry))
            continue
        for route, tensor in tensors.items():
            _add(entries, route, Entry(tensor.shape, tensor.values(), is_beside=True))
    missing = sorted(set(checkpoint.missing.values()))
    return graph_of(entries, missing, list(dict.fromkeys(left_out)), is_bare=not home and not file.stands_for_folder)


def _model_route(checkpoint: Checkpoint) -> Route:
    """Return the route to the model's state dict. For equals, such as an actor and a critic, it is the empty one."""
    routes = (route for route in checkpoint.tensors if route not in checkpoint.optimiser)
    sizes = Counter(route[:-1] for route in routes if isinstance(route[-1], str))
    if usual := [home for home in sizes if home and home[-1] in USUAL_NAMES]:
        return max(usual, key=lambda home: (-len(home), sizes[home]))
    named = [home for home in sizes if all(isinstance(step, str) for step in home)] or list(sizes)
    return named[0] if len(named) == 1 else ()


def _adapter_beside(file: ModelFile) -> ModelFile | None:
    if not file.stands_for_folder or os.path.basename(file.source).endswith(ADAPTER_FILES):
        return None
    return next(filter(None, map(file.beside, ADAPTER_FILES)), None)


def _is_bookkeeping(tensor: StoredTensor) -> bool:
    """Return True for a single number, such as the best loss, and for the bytes of a random generator's state."""
    return not tensor.shape or (tensor.dtype == "uint8" and len(tensor.shape) == 1)


def _add(entries: dict[str, Entry], route: Route, entry: Entry) -> None:
    key = dotted(route)
    while key in entries:  # a key may itself have dots
        key += "'"
    entries[key] = entry
