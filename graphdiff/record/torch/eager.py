"""Run compiled code as plain calls, which can be seen."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphdiff.record.torch.preserve import patched


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Turn the compiler off meanwhile. It is not imported for this, since that takes seconds."""
    flex = sys.modules.get("torch.nn.attention.flex_attention")
    with contextlib.ExitStack() as stack:
        if flex or "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if flex:
            results = 3 if hasattr(flex, "AuxOutput") else 2
            stack.enter_context(patched(flex, "flex_attention_hop", lambda *args: _flex_attention(*args)[:results]))
            stack.enter_context(patched(flex, "_validate_device", lambda *_: None))  # it refuses gradients on a CPU
        yield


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
    scores = score_mod(scores, *places).masked_fill(~block_mask[-1](*places), -math.inf)
    weights = torch.ops.aten._safe_softmax(scores, -1)  # a row with nothing to attend to gives zeros
    return weights @ value, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)
