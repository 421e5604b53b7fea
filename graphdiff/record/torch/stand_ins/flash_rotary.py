"""The functions of flash_attn that apply rotary positions, in plain torch."""

from typing import Any

import torch
from torch import Tensor


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Return `x` with its first channels turned in pairs: neighbours if `interleaved`, and else the two halves."""
    given, x = x, x.clone() if inplace else x  # autograd needs the values from before the write
    positions = _positions(x, seqlen_offsets, cu_seqlens)
    cos, sin, span = cos[positions].unsqueeze(-2), sin[positions].unsqueeze(-2), 2 * cos.size(-1)
    first, second = (x[..., 0:span:2], x[..., 1:span:2]) if interleaved else x[..., :span].chunk(2, -1)
    pair = first * cos - second * sin, first * sin + second * cos
    turned = torch.stack(pair, -1).flatten(-2) if interleaved else torch.cat(pair, -1)
    result = torch.cat([turned.to(x.dtype), x[..., span:]], -1)
    return given.copy_(result) if inplace else result


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """Return `qkv` with its queries and keys turned in place. With four axes, the three lie side by side as heads."""
    if qkv.dim() == 5:
        q, k, v = qkv.clone().unbind(2)
    else:
        assert num_heads_q is not None
        key_heads = (qkv.size(2) - num_heads_q) // 2
        q, k, v = qkv.clone().split([num_heads_q, key_heads, key_heads], 2)
    cos_k, sin_k = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k
    q = apply_rotary_emb(q, cos, sin, interleaved, seqlen_offsets=seqlen_offsets)
    k = apply_rotary_emb(k, cos_k, sin_k, interleaved, seqlen_offsets=seqlen_offsets)
    return qkv.copy_(torch.stack([q, k, v], 2) if qkv.dim() == 5 else torch.cat([q, k, v], 2))


def apply_rotary_emb_kv_(
    kv: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False, seqlen_offsets: int | Tensor = 0
) -> Tensor:
    k, v = kv.clone().unbind(2)
    return kv.copy_(torch.stack([apply_rotary_emb(k, cos, sin, interleaved, seqlen_offsets=seqlen_offsets), v], 2))


def _positions(x: Tensor, offsets: int | Tensor, starts: Tensor | None) -> Tensor:
    """Return the position of each token. With `starts`, the sequences lie end to end."""
    if starts is None:
        return torch.arange(x.size(1), device=x.device) + (offsets[:, None] if isinstance(offsets, Tensor) else offsets)
    shifts = (offsets - starts[:-1]).repeat_interleave(starts.diff(), output_size=len(x))
    return torch.arange(len(x), device=x.device) + shifts


FUNCTIONS: dict[str, Any] = {
    "apply_rotary_emb": apply_rotary_emb,
    "apply_rotary_emb_func": apply_rotary_emb,
    "apply_rotary_emb_qkv_": apply_rotary_emb_qkv_,
    "apply_rotary_emb_kv_": apply_rotary_emb_kv_,
}
