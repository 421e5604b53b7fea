"""The usual functions of flash_attn 2 in plain torch. Its masks are aligned to the bottom right."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphdiff.record.torch.stand_ins import flash_rotary
from graphdiff.record.torch.stand_ins.attention import attention, packed_lags


class _Options(NamedTuple):
    """What follows the tensors and the lengths in each function, in the library's order."""

    dropout_p: float = 0.0
    softmax_scale: float | None = None
    causal: bool = False
    window_size: Sequence[int] = (-1, -1)  # how far a query sees to the left and to the right, or -1
    softcap: float = 0.0
    alibi_slopes: Tensor | None = None  # for each head, or for each sequence and head
    deterministic: bool = False
    return_attn_probs: bool = False


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    options = _Options(*args, **kwargs)
    is_plain = max(options.window_size) < 0 and options.alibi_slopes is None
    if is_plain and (q.size(1) == k.size(1) or not options.causal):
        return _attended(q, k, v, None, options)
    keys = torch.arange(k.size(1), device=q.device)
    lag = torch.arange(k.size(1) - q.size(1), k.size(1), device=q.device)[:, None] - keys
    return _attended(q, k, v, _mask(lag, torch.ones_like(lag, dtype=torch.bool), options), options)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    q, k, v = qkv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    k, v = kv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    options = _Options(*args, **kwargs)
    for starts, longest in ((cu_seqlens_q, max_seqlen_q), (cu_seqlens_k, max_seqlen_k)):
        torch._assert_async((starts.diff() <= longest).all(), "a sequence is longer than max_seqlen")
    lag, is_one_sequence = packed_lags(cu_seqlens_q, cu_seqlens_k, (len(q), len(k)), from_end=True)
    slopes = options.alibi_slopes
    if slopes is not None and slopes.dim() == 2:  # each query gets those of its sequence
        slopes = slopes.repeat_interleave(cu_seqlens_q.diff(), 0, output_size=len(q)).T[..., None]
    return _attended(q[None], k[None], v[None], _mask(lag, is_one_sequence, options, slopes), options)[0]


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Tensor:
    q, k, v = qkv.unbind(1)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    k, v = kv.unbind(1)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    *,
    cache_seqlens: int | Tensor | None = None,
    **kwargs: Any,
) -> Tensor:
    """Return the attention to the filled part of a cache, after writing the new keys and values into it."""
    options = _Options(**kwargs)
    filled = torch.as_tensor(k_cache.size(1) if cache_seqlens is None else cache_seqlens, device=q.device).expand(
        len(q)
    )
    if k is not None and v is not None:
        samples = torch.arange(len(q), device=q.device)[:, None]
        places = filled[:, None] + torch.arange(k.size(1), device=q.device)
        k_cache[samples, places], v_cache[samples, places] = k, v
        filled = filled + k.size(1)
    keys, ends = torch.arange(k_cache.size(1), device=q.device), filled.view(-1, 1, 1, 1)
    lag = ends + torch.arange(-q.size(1), 0, device=q.device)[:, None] - keys
    is_empty = (keys >= filled[:, None])[..., None, None]  # it may hold NaN, which a mask would let through
    cached = (cache[: len(q)].masked_fill(is_empty, 0) for cache in (k_cache, v_cache))
    return _attended(q, next(cached), next(cached), _mask(lag, keys < ends, options), options)


def unpad_input(hidden_states: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Return the real positions end to end, their places, where each sequence starts, the longest, and each length."""
    lengths, indices = attention_mask.sum(-1, dtype=torch.int32), attention_mask.flatten().nonzero().flatten()
    starts = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    return hidden_states.flatten(0, 1)[indices], indices, starts, int(lengths.max()), lengths


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    zeros = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    return zeros.index_put((indices,), hidden_states).view(batch, seqlen, *hidden_states.shape[1:])


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input[indices]


def _mask(lag: Tensor, is_visible: Tensor, options: _Options, slopes: Tensor | None = None) -> Tensor:
    """Return what is visible, or a bias. `lag` says how far each key lies before each query."""
    left, right = options.window_size
    if left >= 0:
        is_visible = is_visible & (lag <= left)
    if options.causal or right >= 0:
        is_visible = is_visible & (lag >= (0 if options.causal else -right))
    if options.alibi_slopes is None:
        return is_visible
    if slopes is None or slopes.dim() < 3:
        slopes = options.alibi_slopes[..., None, None]
    return torch.where(is_visible, -slopes * lag.abs(), -math.inf)


def _attended(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: _Options) -> Tensor:
    if options.return_attn_probs:
        raise NotImplementedError("the stand-in for flash_attn does not return attention probabilities")
    is_causal, scale = options.causal and mask is None, options.softmax_scale
    attended = attention(
        q, k, v, mask, is_causal=is_causal, dropout=options.dropout_p, scale=scale, softcap=options.softcap
    )
    return attended.contiguous()  # callers go on with `view`


_KERNELS = (
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_kvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_with_kvcache,
)
_BY_NAME: dict[str, Any] = {each.__name__: each for each in _KERNELS}
MODULES: dict[str, dict[str, Any]] = {
    "flash_attn": {**_BY_NAME, "__version__": "2.8.0"},
    "flash_attn.flash_attn_interface": _BY_NAME,
    "flash_attn.layers.rotary": flash_rotary.FUNCTIONS,
    "flash_attn.bert_padding": {each.__name__: each for each in (unpad_input, pad_input, index_first_axis)},
}
