"""Leave padded positions out of a distance. Nobody reads them, and they are often much further apart than the rest."""

from collections.abc import Collection

import numpy as np

from graphdiff.graph import tolerances
from graphdiff.graph.distance import gap
from graphdiff.record.shipped.activations import Array, Arrays


class Padding:
    """The padding of one trial. Only a file tells which of its inputs are `attention_masks`."""

    def __init__(self, inputs: Arrays, attention_masks: Collection[str]) -> None:
        self._real: Array | None = None
        self._is_certain = False
        for name in sorted(inputs, key=lambda name: name not in attention_masks):
            is_beside_data = any(each.shape[:2] == inputs[name].shape for own, each in inputs.items() if own != name)
            real = _real_positions(inputs[name])
            if is_beside_data and real is not None:
                self._real, self._is_certain = real, name in attention_masks
                break

    def left_out(self, old: Array, new: Array) -> tuple[Array, Array]:
        """Return two tensors without their padded positions, or as they are if those may matter."""
        real = self._real
        if real is None or old.shape != new.shape or old.shape[:2] != real.shape:
            return old, new
        padded = old[~real]
        if (padded == padded.flat[:1]).all():  # the model fills them on purpose
            return old, new
        if not self._is_certain and gap(old[real], new[real]) <= tolerances.OWN_WEIGHTS:
            return old, new  # the input may be a switch, and must not hide the only difference
        return old[real], new[real]


def _real_positions(mask: Array) -> Array | None:
    """Return the positions that a padding mask keeps, or None if this input is none."""
    if mask.ndim != 2 or not np.isin(mask, (0, 1)).all() or mask.all():
        return None
    real = mask.astype(bool)
    if mask.dtype == bool and not real.any(1).all():  # torch's own masks are True for padding
        real = ~real
    if real.all() or not real.any(1).all():
        return None
    pads_right = (real[:, 1:] <= real[:, :-1]).all()
    pads_left = (real[:, 1:] >= real[:, :-1]).all() and real.all(1).any()
    return real if pads_right or pads_left else None
