"""Guess by its look whether a saved tensor was computed, where no recipe shows how it was made.

Code makes tables that are round, sorted, repetitive or smooth. Training and random generators make noise.
"""

import zlib

import torch

from graphdiff.record.torch.running import noise
from graphdiff.record.torch.running.sketching import as_reals, compressed

_MOST_LOOKED_AT = 1 << 16
_FLOAT32_DIGITS = 7


def is_uniform(tensor: torch.Tensor) -> bool:
    values = _corner(tensor)
    return bool((values == values.flatten()[:1]).all())


def is_typed_in(tensor: torch.Tensor) -> bool:
    """Return True if the values have few digits, as when a person writes them: 0.485, 123.675, 1e-6, -inf."""
    distinct = _corner(tensor).unique().tolist()
    if len(distinct) > 64:
        return False
    spare = [_FLOAT32_DIGITS - _digits(value) for value in distinct]
    return min(spare, default=1) > 0 and sum(spare) >= 4  # each spare digit makes chance about ten times less likely


def looks_computed(tensor: torch.Tensor) -> bool:
    values = _corner(tensor)
    if (values.numel() <= 64 and is_typed_in(tensor)) if tensor.is_floating_point() else values.numel() < 4:
        return True
    steps = values.flatten().diff()
    if values.numel() >= 4 and bool((steps >= 0).all() or (steps <= 0).all()):
        return True
    return values.numel() >= 16 and (_is_smooth(compressed(values).squeeze()) or _repeats_in_order(values.flatten()))


def _corner(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor's values in float64, or a corner of them if there are many."""
    values = as_reals(tensor)
    while values.numel() > _MOST_LOOKED_AT:
        axis = max(range(values.dim()), key=values.size)
        values = values.narrow(axis, 0, values.size(axis) // 2)
    return values.cpu().double()  # from MPS, one call that does both can copy nothing


def _digits(value: float) -> int:
    """Return the fewest significant digits that give this value in float32."""
    fitting = (n for n in range(1, _FLOAT32_DIGITS) if abs(float(f"{value:.{n}g}") - value) <= 6e-8 * abs(value))
    return 1 if abs(value) > 1e30 else next(fitting, _FLOAT32_DIGITS)


def _is_smooth(values: torch.Tensor) -> bool:
    """Return True if most lines along some axis take small steps. Noise has squared steps of twice its variance."""
    lines = (values.movedim(axis, -1).reshape(-1, size) for axis, size in enumerate(values.shape) if size >= 6)
    return any(float((each.diff().square().mean(1) < 0.5 * each.var(1)).double().mean()) > 0.5 for each in lines)


def _repeats_in_order(flat: torch.Tensor) -> bool:
    """Return True if the values compress clearly better in their order than shuffled."""
    codes = flat.unique(return_inverse=True)[1].remainder(256)
    shuffled = codes[noise.uniform("shuffle", codes.shape).argsort()]
    packed, packed_shuffled = (len(zlib.compress(bytes(each.tolist()))) for each in (codes, shuffled))
    return packed < 0.75 * packed_shuffled
