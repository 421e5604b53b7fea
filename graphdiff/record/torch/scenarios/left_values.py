"""Find the tensors that a call leaves on the model's modules for its caller, such as an auxiliary loss."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from graphdiff.graph.probe import LeftValue
from graphdiff.record.backend import ModelError
from graphdiff.record.torch import values
from graphdiff.record.torch.inventory import Inventory, joined
from graphdiff.record.torch.running.backend import Session
from graphdiff.record.torch.running.sketching import as_reals, sketch

_MOST_GRADIENTS = 4  # each costs a backward pass, and a mixture of experts has a loss in every layer


class LeftValues(TorchFunctionMode):
    """Make this before a session's first call, and give `entry` to a later one on the same inputs.

    What that call reads is a cache or state. Its form is the model's own affair, and its effect shows in the outputs.
    """

    def __init__(self, inventory: Inventory) -> None:
        super().__init__()
        self._inventory = inventory
        self._earlier = {id(tensor): tensor for tensors in self._attributes().values() for tensor in tensors}
        self._owners: dict[int, str] = {}
        self._read: set[str] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        operands = map(id, values.tensors([args, kwargs]))
        self._read.update(self._owners[key] for key in operands if key in self._owners)
        return func(*args, **(kwargs or {}))

    def entry(self, *args: Any, **kwargs: Any) -> Any:
        """Call the model, and note which of its attributes it reads."""
        attributes = self._attributes()  # held meanwhile, so that the ids stay unique
        self._owners = {id(tensor): name for name, tensors in attributes.items() for tensor in tensors}
        with self:
            return self._inventory.entry(*args, **kwargs)

    def found(self, session: Session, parameters: Sequence[torch.Tensor] = ()) -> tuple[LeftValue, ...]:
        """Return the losses, and the other tensors that the calls made and do not read again."""
        found, measured = [], 0
        for name, tensors in self._attributes().items():
            made = [each for each in tensors if id(each) not in self._earlier and values.unwrapped(each) is each]
            losses = [each for each in made if each.requires_grad and each.numel() == 1]
            if not made or (name in self._read and not losses):
                continue
            flat = torch.cat([as_reals(each).flatten().double() for each in made])
            gradient = None
            if losses and parameters and measured < _MOST_GRADIENTS:
                gradient = _gradient_size(session, losses[-1], parameters)
                measured += 1
            found.append(LeftValue(name, sketch(flat, 2), tuple(as_reals(made[0]).shape), bool(losses), gradient))
        return tuple(found)

    def _attributes(self) -> dict[str, list[torch.Tensor]]:
        """Return the tensors in each attribute that no checkpoint holds. A list or an object may hold several."""
        found = {}
        for path, module in self._inventory.modules.values():
            unsaved = {name: module._buffers.get(name) for name in sorted(module._non_persistent_buffers_set)}
            for name, value in (vars(module) | unsaved).items():
                if name in ("_parameters", "_buffers", "_modules"):
                    continue
                if tensors := [each for each in values.tensors(value) if not isinstance(each, torch.nn.Parameter)]:
                    found[joined(path, name)] = tensors
        return found


def _gradient_size(session: Session, loss: torch.Tensor, parameters: Sequence[torch.Tensor]) -> float | None:
    """Return the length of a loss's gradient, or None if autograd refuses, as it does for a sum over past steps."""
    with contextlib.suppress(ModelError):
        seed = torch.ones_like(loss)
        with session.substituting():
            gradients = torch.autograd.graph._engine_run_backward(
                (loss,), (seed,), True, False, tuple(parameters), allow_unreachable=True, accumulate_grad=False
            )
        squares = (float(as_reals(each).nan_to_num(0, 0, 0).square().sum()) for each in gradients if each is not None)
        return float(f"{sum(squares) ** 0.5:.6g}")
    return None
