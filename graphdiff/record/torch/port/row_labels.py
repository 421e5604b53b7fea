"""Follow each row of a layer's result through views, joins and elementwise ops, to the op at which it arrives.

Each storage has a shadow that holds the number of the row which each value came from. A view needs no work, since
the same strides read the shadow.
"""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphdiff.weights.wiring import Arrival, Role


class RowLabels:
    def __init__(self) -> None:
        self._shadows: weakref.WeakKeyDictionary[Any, torch.Tensor] = weakref.WeakKeyDictionary()
        self._leaders = torch.zeros(1, dtype=torch.int32)  # by row, the lowest that it was combined with; 0 is none
        self._is_open = torch.zeros(1, dtype=torch.bool)  # until it has arrived for good
        self._first_uses = torch.zeros(1, dtype=torch.int32)  # count the operands of elementwise ops
        self._uses = 0
        self._arrivals: dict[int, Arrival] = {}
        self._head_sizes: dict[int, int] = {}  # by event
        self._events = 0
        self.summands: dict[int, int] = {}  # the row that each row was first added to

    def start(self, result: torch.Tensor, shape: Sequence[int]) -> int:
        """Label a layer's result with new rows, which are laid out in this shape. Return the first row."""
        first = len(self._leaders)
        rows = torch.arange(first, first + torch.Size(shape).numel(), dtype=torch.int32)
        self._leaders, self._is_open = torch.cat([self._leaders, rows]), torch.cat([self._is_open, rows > 0])
        self._first_uses = torch.cat([self._first_uses, torch.zeros_like(rows)])
        self._write(result, rows.view(*shape))
        return first

    def repeat(self, result: torch.Tensor, first: int, shape: Sequence[int]) -> None:
        """Label a result with rows that were started before."""
        self._write(result, torch.arange(first, first + torch.Size(shape).numel(), dtype=torch.int32).view(*shape))

    def arrivals(self, first: int, count: int) -> list[Arrival]:
        """Return where each of so many rows arrived, from the row numbered `first` on."""
        leaders = self._leaders[first : first + count].tolist()
        return [self._arrivals.get(leader, Arrival(0, leader, Role.UNUSED)) for leader in leaders]

    def first_uses(self, first: int, count: int) -> list[int]:
        return self._first_uses[first : first + count].tolist()

    def head_size(self, arrivals: Sequence[Arrival]) -> int:
        return max(self._head_sizes.get(each.event, 0) for each in arrivals)

    def is_labelled(self, tensor: torch.Tensor) -> bool:
        return self._open_labels(tensor) is not None

    def arrive(self, tensor: torch.Tensor, role: Role = Role.OTHER, is_final: bool = True) -> None:
        """Note the order of the rows in a tensor. An arrival that is not final counts only if no other follows."""
        if (labels := self._open_labels(tensor)) is None:
            return
        flat = labels.flatten().long()
        firsts = torch.full((int(flat.max()) + 1,), len(flat))  # by row, its first place; past the end if it has none
        firsts.scatter_reduce_(0, flat, torch.arange(len(flat)), "amin")
        rows = (firsts[1:] < len(flat)).nonzero()[:, 0] + 1
        self._events += 1
        self._head_sizes[self._events] = tensor.size(-1) if role is Role.QUERY else 0
        for position, row in enumerate(rows[firsts[rows].argsort()].tolist()):
            if is_final or row not in self._arrivals:
                self._arrivals[row] = Arrival(self._events, position, role)
        self._is_open[rows] = not is_final

    def note_sum(self, first: torch.Tensor, second: torch.Tensor) -> None:
        """Note which rows an addition joins. Call it before `combine`, which unites them."""
        left, right = self._open_labels(first), self._open_labels(second)
        if left is not None and right is not None and left.shape == right.shape:
            partners = torch.zeros_like(self._leaders)
            partners[left], partners[right] = right, left
            rows = partners.nonzero()[:, 0]
            for row, other in zip(rows.tolist(), partners[rows].tolist(), strict=True):
                self.summands.setdefault(row, other)

    def combine(self, operands: Sequence[torch.Tensor], result: torch.Tensor, is_use: bool = False) -> None:
        """Label the result of an elementwise op. Rows that meet one to one go on together."""
        labels = None
        for operand in operands:
            if (own := self._open_labels(operand)) is not None:
                if is_use:
                    self._uses += 1
                    self._first_uses[own[self._first_uses[own] == 0]] = self._uses
                labels = own if labels is None else self._met(labels, own, operand)
        self._write(result, labels)

    def move(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: torch.Tensor) -> None:
        """Label the result of an op that only moves values, by giving it the labels in their place."""

        def labels_of(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return list(map(labels_of, value))
            if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.is_complex()):
                return 0 if isinstance(value, float) else value
            own = self._open_labels(value)
            return torch.zeros(value.shape, dtype=torch.int32) if own is None else own

        self._write(result, func(*map(labels_of, args), **kwargs))

    def clear(self, result: torch.Tensor) -> None:
        self._write(result, None)

    def _met(self, first: torch.Tensor, second: torch.Tensor, operand: torch.Tensor | None = None) -> torch.Tensor:
        """Unite the rows at equal places if each meets only one other, and return the labels that go on."""
        first, second = torch.broadcast_tensors(self._leaders[first], self._leaders[second])
        differ = (first != second) & (first > 0) & (second > 0)
        low, high = torch.minimum(first, second)[differ], torch.maximum(first, second)[differ]
        if len(low) and _is_function(low, high) and _is_function(high, low):
            self._leaders[high] = low
            while not torch.equal(self._leaders, further := self._leaders[self._leaders]):
                self._leaders = further
        elif len(low) and operand is not None:
            self.arrive(operand, is_final=False)
        return first.where(first > 0, second)

    def _open_labels(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return the rows in a tensor that are still on their way, or None if it has none."""
        if not _can_have_labels(tensor):
            return None
        shadow = self._shadows.get(tensor.untyped_storage())
        if shadow is None:
            return None
        labels = self._leaders[_viewed(shadow, tensor)]
        labels = labels * self._is_open[labels]
        if not labels.any():
            return None
        return self._met(labels[..., 0], labels[..., 1]) if tensor.is_complex() else labels

    def _write(self, tensor: torch.Tensor, labels: torch.Tensor | None) -> None:
        if not _can_have_labels(tensor):
            return
        storage = tensor.untyped_storage()
        if labels is not None and storage not in self._shadows and labels.any():
            self._shadows[storage] = torch.zeros(storage.nbytes() // tensor.dtype.to_real().itemsize, dtype=torch.int32)
        if (shadow := self._shadows.get(storage)) is not None:
            labels = torch.tensor(0) if labels is None else labels
            _viewed(shadow, tensor).copy_(labels[..., None] if tensor.is_complex() else labels)


def _can_have_labels(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and (tensor.is_floating_point() or tensor.is_complex())


def _viewed(shadow: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Return the part of a shadow that lies under a tensor. A complex number has two labels."""
    real = tensor
    if tensor.is_complex():
        real = torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
    return shadow.as_strided(real.size(), real.stride(), real.storage_offset())


def _is_function(keys: torch.Tensor, values: torch.Tensor) -> bool:
    """Return True if equal keys have equal values."""
    table = torch.zeros(int(keys.max()) + 1, dtype=values.dtype)
    table[keys] = values
    return torch.equal(table[keys], values)
