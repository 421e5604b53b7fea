"""Let code that checks its masks and positions run on the meta device, where tensors have no values.

Whatever does not depend on the weights is also computed on the CPU, and that twin answers `.item()` or `if`.
"""

import contextlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from graphdiff.record.torch.values import mapped, storage_of, tensors

_LARGEST = 1 << 22  # elements


class MetaValues:
    def __init__(self) -> None:
        self._twins: dict[int, tuple[weakref.ref[torch.Tensor], torch.Tensor]] = {}

    def moved(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the tensor on the meta device, and keep its values."""
        moved = tensor.to("meta")
        if moved is not tensor:
            self._twins[id(moved)] = weakref.ref(moved), tensor.detach().cpu()
        return moved

    def call(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], written: list[torch.Tensor]
    ) -> Any:
        """Make a torch call, and repeat it on the CPU if the values of all operands are known."""
        operands = tensors([args, dict(kwargs)])
        has_values = all(self.values_of(tensor) is not None for tensor in operands)
        try:
            result = func(*args, **kwargs)
        except RuntimeError:
            if has_values and any(tensor.is_meta for tensor in operands):
                return mapped(self._on_cpu(func, args, kwargs), self.moved)
            if all(tensor.is_meta for tensor in operands):
                raise
            args, kwargs = mapped((args, kwargs), self.moved)  # the code made one on the default device
            result = func(*args, **kwargs)
        made = [tensor for tensor in written or tensors(result) if tensor.is_meta]
        if made and has_values and all(tensor.numel() <= _LARGEST for tensor in made):
            with contextlib.suppress(RuntimeError, TypeError, IndexError):
                meta_values = tensors(self._on_cpu(func, args, kwargs))
                self._twins.update(
                    (id(tensor), (weakref.ref(tensor), twin))
                    for tensor, twin in zip(() if written else made, meta_values, strict=False)
                    if not twin.is_meta
                )
                return result
        self._forget({storage_of(tensor) for tensor in written if self.values_of(tensor) is not None})
        return result

    def values_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return the tensor's values, or None if they depend on weights that have none."""
        if not tensor.is_meta:
            return tensor
        owner, twin = self._twins.get(id(tensor), (None, None))
        return twin if owner and owner() is tensor else None

    def _on_cpu(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        def real(value: Any) -> Any:
            is_device = isinstance(value, torch.device | str) and str(value) == "meta"
            return "cpu" if is_device else mapped(value, lambda t: t if (twin := self.values_of(t)) is None else twin)

        with torch.no_grad(), torch.device("cpu"):
            return func(*map(real, args), **{key: real(value) for key, value in kwargs.items()})

    def _forget(self, storages: set[int | None]) -> None:
        """Drop the values of the tensors in these storages, which were overwritten with unknown ones."""
        for key, (owner, _) in list(self._twins.items()) if storages else ():
            if (tensor := owner()) is None or storage_of(tensor) in storages:
                del self._twins[key]
