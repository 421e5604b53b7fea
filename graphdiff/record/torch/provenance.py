"""Tell a tensor that the code computes, which is part of the model, from one that is learned or drawn.

A live model does not say where its values came from, so this goes by their look: code makes tables that are
smooth, sorted, repetitive or round, and training and random generators make noise.
"""

import zlib
from enum import Enum, auto

import torch

from graphdiff.record.torch import noise
from graphdiff.record.torch.sketching import as_reals, compressed

_FEW = 3  # values; so few cannot look like noise
_MOST_LOOKED_AT = 1 << 16


class Provenance(Enum):
    COMPUTED = auto()  # its values are compared, and the probe uses them
    LEARNED = auto()  # the probe draws other values
    UNKNOWN = auto()  # whole numbers that may be learned: the probe must use them, but a difference is no change


def provenance(tensor: torch.Tensor, is_saved: bool) -> Provenance:
    """What a checkpoint holds is learned unless it looks computed. With all else it is the other way round."""
    is_real = tensor.is_floating_point() or tensor.is_complex()
    if not is_saved and (not is_real or tensor.numel() <= _FEW):
        return Provenance.COMPUTED
    values = _corner(as_reals(tensor)).to("cpu", torch.float64)
    distinct = values.unique()
    if is_saved and is_real and values.numel() > 1 and distinct.tolist() in ([0], [1]):
        return Provenance.LEARNED  # statistics that have not been gathered yet
    if len(distinct) <= 1 and (not is_saved or not is_real):
        return Provenance.COMPUTED
    if (_is_round(distinct) and (is_real or values.numel() <= _FEW) and values.numel() <= 64) or _is_regular(values):
        return Provenance.COMPUTED
    if not is_saved and _repeats(values, tensor.dtype):
        return Provenance.COMPUTED
    return Provenance.LEARNED if is_real else Provenance.UNKNOWN


def _corner(tensor: torch.Tensor) -> torch.Tensor:
    while tensor.numel() > _MOST_LOOKED_AT:
        axis = max(range(tensor.dim()), key=tensor.size)
        tensor = tensor.narrow(axis, 0, tensor.size(axis) // 2)
    return tensor


def _is_round(distinct: torch.Tensor) -> bool:
    """As a person writes numbers: 0.485, 1e-6, -inf."""
    values = distinct[:65].tolist()
    return all(abs(float(f"{value:.3g}") - value) <= 1e-7 * abs(value) or abs(value) > 1e30 for value in values)


def _repeats(values: torch.Tensor, dtype: torch.dtype) -> bool:
    """A Fourier or cosine matrix is rough, but holds each magnitude many times. Narrow floats always do."""
    return dtype.itemsize >= 4 and len(values.abs().float().unique()) < 0.8 * values.numel()


def _is_regular(values: torch.Tensor) -> bool:
    if values.numel() <= _FEW:
        return False
    flat = values.flatten()
    steps = flat.diff()
    if steps.any() and ((steps >= 0).all() or (steps <= 0).all()):
        return True
    return values.numel() >= 16 and (_is_smooth(compressed(values)) or _packs_well(flat))


def _is_smooth(values: torch.Tensor) -> bool:
    """Along every axis at once, since learned tensors often have rows or columns that are alike."""
    values = values.squeeze()
    spread = 2 * float(values.var())
    most = min(0.4, 1 - 4 / values.numel() ** 0.5)

    def is_smooth_along(axis: int) -> bool:
        lines = values.movedim(axis, 0)
        lags = [lag for lag in (1, 2) if lag < len(lines)]  # sines and cosines often take turns
        return any(float((lines[lag:] - lines[:-lag]).square().mean()) < most * spread for lag in lags)

    return any(_varies_smoothly(values, axis) for axis in range(values.dim())) or all(
        map(is_smooth_along, range(values.dim()))
    )


def _varies_smoothly(values: torch.Tensor, axis: int) -> bool:
    """Whether most lines along an axis take small steps for their own range, as in a table of positions."""
    lines = values.movedim(axis, -1).reshape(-1, values.size(axis))
    if lines.size(1) < 6:
        return False
    return float((lines.diff().square().mean(1) < 0.5 * lines.var(1)).double().mean()) > 0.5


def _packs_well(flat: torch.Tensor) -> bool:
    """Whether the values repeat in their order more than they would in any other."""
    codes = flat.unique(return_inverse=True)[1].remainder(256)
    shuffled = codes[noise.uniform("shuffle", codes.shape).argsort()]
    packed, packed_shuffled = (len(zlib.compress(bytes(each.tolist()))) for each in (codes, shuffled))
    return packed < 0.75 * packed_shuffled
