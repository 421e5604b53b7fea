"""Plain attention in the layout that fused kernels take: (batch, length, heads, width)."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    dropout: float = 0.0,
    scale: float | None = None,
    softcap: float = 0.0,
) -> Tensor:
    """Return the attended values. The mask holds what is visible, or a bias. A query that sees nothing gets zeros."""
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    if (share := query.size(1) // key.size(1)) > 1:
        key, value = key.repeat_interleave(share, 1), value.repeat_interleave(share, 1)
    if mask is not None and mask.is_floating_point():
        mask = mask.to(query.dtype)
    if softcap <= 0:
        return functional.scaled_dot_product_attention(
            query, key, value, mask, dropout, is_causal, scale=scale
        ).transpose(1, 2)
    scores = query @ key.transpose(-2, -1) * (query.size(-1) ** -0.5 if scale is None else scale)
    scores = softcap * torch.tanh(scores / softcap)
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -math.inf)
    weights = functional.dropout(torch.ops.aten._safe_softmax(scores, -1), dropout)
    return (weights @ value).transpose(1, 2)


def packed_lags(
    query_starts: Tensor, key_starts: Tensor, sizes: tuple[int, int], from_end: bool
) -> tuple[Tensor, Tensor]:
    """For sequences that lie end to end, return how far each key lies before each query, and which share a sequence.

    Each list of starts ends with the total. With `from_end`, a sequence's last query is level with its last key.
    """
    sequences, positions = [], []
    for starts, size in zip((query_starts, key_starts), sizes, strict=True):
        places = torch.arange(size, device=starts.device)
        sequences.append((places[:, None] >= starts[1:-1]).sum(1))
        positions.append(places - starts[sequences[-1] + int(from_end)])
    return positions[0][:, None] - positions[1], sequences[0][:, None] == sequences[1]
