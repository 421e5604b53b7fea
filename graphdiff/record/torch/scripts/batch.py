"""Cut a script's batch down to a few samples. More would only cost time, and its size is no part of the model."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from graphdiff.graph.recording import Recording
from graphdiff.record.torch import values
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.scripts.first_call import Call
from graphdiff.record.torch.tracing.forward import record

_SAMPLES = 2  # the fewest with which the probe sees whether samples mix


def with_small_batch(call: Call, loaded_sizes: Sequence[int], how: Recording) -> Call:
    """Return the call with its first samples only, or as it is if it has no batch or the model needs all of it."""
    found = _batch_axis(call, loaded_sizes)
    if not found or found[1] <= _SAMPLES:
        return call
    axis, size = found

    def cut_tensor(tensor: torch.Tensor) -> torch.Tensor:
        own_axis = min(axis, tensor.dim() - 1)
        if own_axis < 0 or tensor.size(own_axis) != size:
            return tensor
        return tensor.narrow(own_axis, 0, _SAMPLES).clone()

    def is_list_of_samples(value: Any) -> bool:
        return type(value) is list and len(value) == size and not any(map(is_batched, value))

    def is_batched(value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.shape[axis : axis + 1] == (size,)

    def cut(value: Any) -> Any:
        return value[:_SAMPLES] if is_list_of_samples(value) else values.replaced(value, cut_tensor)

    with contextlib.suppress(Exception):  # whatever the model raises, as when the rows are the nodes of one graph
        args, kwargs = tree_map(cut, (call.args, call.kwargs), is_leaf=is_list_of_samples)
        record(Inventory(call.module, how.opaque, call.method), (args, kwargs), how.mode, how.seed)
        return call._replace(args=args, kwargs=kwargs)
    return call


def _batch_axis(call: Call, loaded_sizes: Sequence[int]) -> tuple[int, int] | None:
    """Return the axis of the samples and their number, or None where the first axis may be a sequence."""
    shape = next((each.shape for each in values.tensors((call.args, call.kwargs)) if each.dim()), None)
    if not shape:
        return None
    for size in reversed(loaded_sizes):
        if size in shape[:2]:
            return shape.index(size), size
    is_sequence_first = any(getattr(each, "batch_first", True) is False for each in call.module.modules())
    return None if is_sequence_first or len(shape) == 1 else (0, shape[0])
