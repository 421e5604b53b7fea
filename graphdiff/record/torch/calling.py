"""The one place that calls a model, for the recording and for every run."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from graphdiff.record.torch.eager import eagerly
from graphdiff.record.torch.inventory import Inventory
from graphdiff.record.torch.preserve import SavedModel, seeded


@contextlib.contextmanager
def prepared(saved: SavedModel, seed: int) -> Iterator[None]:
    """Meanwhile the model runs uncompiled and seeded. Afterwards it is as it was saved."""
    with eagerly(), seeded(seed):
        try:
            yield
        finally:
            saved.restore()


def set_mode(inventory: Inventory, mode: str) -> None:
    with contextlib.suppress(NotImplementedError):  # an exported module has no modes
        inventory.root.train(mode == "train")


def writable_copy(tensor: torch.Tensor, requires_grad: bool) -> torch.Tensor:
    """Return a copy that the model may change in place. Autograd allows that only if the copy is no leaf."""
    return tensor.detach().clone().requires_grad_(requires_grad).clone()


def call_model(
    entry: Callable[..., Any],
    arguments: tuple[tuple[Any, ...], dict[str, Any]],
    has_autograd: bool,
    interceptor: AbstractContextManager[Any],
) -> Any:
    """Return the result of a prepared model. The interceptor sees its torch calls, and nothing else."""
    args, kwargs = arguments
    with torch.set_grad_enabled(has_autograd), interceptor:
        return entry(*args, **kwargs)
