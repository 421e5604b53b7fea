"""The attention of xformers and its usual masks, in plain torch. They are aligned to the top left unless so named."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from graphdiff.record.torch.stand_ins.attention import attention, packed_lags


class LowerTriangularMask:
    pass


class LowerTriangularFromBottomRightMask:
    pass


@dataclass(frozen=True)
class BlockDiagonalMask:
    """Sequences lie end to end in a batch of one, and each attends to itself."""

    query_lengths: Sequence[int]
    key_lengths: Sequence[int]
    is_causal: bool = False
    is_from_bottom_right: bool = False
    window: int | None = None  # the number of keys that a query sees, its own included

    @classmethod
    def from_seqlens(cls, q_seqlen: Sequence[int], kv_seqlen: Sequence[int] | None = None) -> "BlockDiagonalMask":
        return cls(q_seqlen, q_seqlen if kv_seqlen is None else kv_seqlen)

    def make_causal(self) -> "BlockDiagonalMask":
        return replace(self, is_causal=True)

    def make_causal_from_bottomright(self) -> "BlockDiagonalMask":
        return replace(self, is_causal=True, is_from_bottom_right=True)

    def make_local_attention(self, window_size: int) -> "BlockDiagonalMask":
        return replace(self.make_causal(), window=window_size)

    def make_local_attention_from_bottomright(self, window_size: int) -> "BlockDiagonalMask":
        return replace(self.make_causal_from_bottomright(), window=window_size)

    def visible(self, device: torch.device) -> Tensor:
        queries, keys = ([0, *accumulate(map(int, each))] for each in (self.query_lengths, self.key_lengths))
        starts = torch.tensor(queries, device=device), torch.tensor(keys, device=device)
        lag, is_visible = packed_lags(*starts, (queries[-1], keys[-1]), self.is_from_bottom_right)
        if self.is_causal:
            is_visible = is_visible & (lag >= 0)
        return is_visible if self.window is None else is_visible & (lag < self.window)


@dataclass(frozen=True)
class BlockDiagonalCausalMask(BlockDiagonalMask):
    is_causal: bool = True


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: object = None,
) -> Tensor:
    """Return the attended values. Three axes mean one head, and five mean groups of heads."""
    shape = (*query.shape[:-1], value.size(-1))
    if query.dim() != 4:
        query, key, value = (each.reshape(*each.shape[:2], -1, each.size(-1)) for each in (query, key, value))
    is_causal, mask = isinstance(attn_bias, LowerTriangularMask), None
    if isinstance(attn_bias, LowerTriangularFromBottomRightMask):
        attn_bias = BlockDiagonalMask([query.size(1)], [key.size(1)]).make_causal_from_bottomright()
    if isinstance(attn_bias, BlockDiagonalMask):
        mask = attn_bias.visible(query.device)
    elif attn_bias is not None and not is_causal:
        mask = attn_bias if len(shape) == 4 else attn_bias.reshape(len(query), -1, *attn_bias.shape[-2:])
    attended = attention(query, key, value, mask, is_causal=is_causal, dropout=p, scale=scale).contiguous()
    return attended if len(shape) == 4 else attended.view(shape)


_CLASSES = LowerTriangularMask, LowerTriangularFromBottomRightMask, BlockDiagonalMask, BlockDiagonalCausalMask
_MASKS: dict[str, Any] = {each.__name__: each for each in _CLASSES}
_ALL = {**_MASKS, "memory_efficient_attention": memory_efficient_attention}
MODULES: dict[str, dict[str, Any]] = {
    "xformers.ops": {**_ALL, "unbind": torch.unbind},
    "xformers.ops.fmha": _ALL,
    "xformers.ops.fmha.attn_bias": _MASKS,
}
