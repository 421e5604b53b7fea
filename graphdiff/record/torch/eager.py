"""Run compiled code as plain calls, which can be seen."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from graphdiff.record.torch.preserve import patched


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Turn the compiler off meanwhile. It is not imported for this, since that takes seconds."""
    flex = sys.modules.get("torch.nn.attention.flex_attention")
    with contextlib.ExitStack() as stack:
        if flex or "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(patched(torch, "cond", _cond))
        if flex:
            results = 3 if hasattr(flex, "AuxOutput") else 2
            stack.enter_context(patched(flex, "flex_attention_hop", lambda *args: _flex_attention(*args)[:results]))
            stack.enter_context(patched(flex, "_validate_device", lambda *_: None))  # it refuses gradients on a CPU
        yield


def _cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """Compute `torch.cond` with both branches, so that both are recorded."""
    if not isinstance(pred, torch.Tensor):
        return (true_fn if pred else false_fn)(*operands)

    def chosen(first: Any, second: Any) -> Any:
        is_alike = isinstance(first, torch.Tensor) and first.shape == second.shape
        return torch.where(pred.reshape(()).bool(), first, second) if is_alike else first if pred else second

    return tree_map(chosen, true_fn(*operands), false_fn(*operands))


def _hidden_by_layout(block_mask: tuple[Any, ...], rows: int, columns: int) -> torch.Tensor:
    """Return the positions that lie in none of the blocks which a block mask lists."""
    listed = [(counts, places) for counts, places in (block_mask[2:4], block_mask[4:6]) if counts is not None]
    height, width = block_mask[-3:-1]
    blocks = torch.arange(columns, device=listed[0][0].device) // width
    seen = [
        (
            (places[..., None] == blocks)
            & (torch.arange(places.size(-1), device=places.device) < counts[..., None])[..., None]
        ).any(-2)
        for counts, places in listed
    ]
    return ~torch.stack(seen).any(0)[..., torch.arange(rows, device=blocks.device) // height, :]


def _flex_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Callable[..., torch.Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    *_: Any,
) -> tuple[torch.Tensor, ...]:
    """Compute FlexAttention in plain calls, so that what its two functions do is recorded."""
    if (share := query.size(1) // key.size(1)) > 1:
        key, value = key.repeat_interleave(share, 1), value.repeat_interleave(share, 1)
    scores = query @ key.transpose(-2, -1) * scale
    places = [
        torch.arange(size, device=query.device).view([size if axis == other else 1 for other in range(4)])
        for axis, size in enumerate(scores.shape)
    ]
    scores, hidden = score_mod(scores, *places), ~block_mask[-1](*places)
    scores = scores.masked_fill(hidden, -math.inf)
    with torch._C.DisableTorchFunction():
        unlisted = None if hidden.is_meta else _hidden_by_layout(block_mask, *scores.shape[-2:]).to(hidden.device)
        hides_more = unlisted is not None and bool((unlisted & ~hidden).any())
    if unlisted is not None and hides_more:  # as with `BlockMask.from_kv_blocks`
        scores = scores.masked_fill(unlisted, -math.inf)
    weights = torch.ops.aten._safe_softmax(scores, -1)  # a row with nothing to attend to gives zeros
    return weights @ value, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)
