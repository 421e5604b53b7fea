"""Note which positions an attention may see. Only the values tell that for every way of writing a mask."""

from collections.abc import Callable

import torch

from graphdiff.graph.masks import MASKED_BELOW, AttentionWindow, attention_window
from graphdiff.record.torch.calls import OpCall


def window_of(call: OpCall, values: Callable[[torch.Tensor], torch.Tensor | None]) -> AttentionWindow | None:
    """Return what an attention or a softmax may see, or None. `values` gives None for a tensor that has none."""
    if (
        call.op == "softmax"
        and call.operands[0].dim() > 2
        and call.settings.get("dim") == str(call.operands[0].dim() - 1)
    ):
        mask, hides = call.operands[0], False
    elif call.op in ("attention", "multi_head_attention") and call.settings.get("attn_mask") == "given":
        mask, hides = call.operands[3] if call.op == "attention" else call.operands[-1], call.op != "attention"
    else:
        return None
    if (known := values(mask)) is None or known.dim() < 2 or known.is_nested or not known.numel():
        return None
    visible = known.detach() > MASKED_BELOW if known.is_floating_point() else known.bool() != hides
    rows, columns = visible.shape[-2:]
    offsets = torch.arange(columns, device="cpu") - torch.arange(rows, device="cpu")[:, None]
    return attention_window(visible.reshape(-1, rows, columns).cpu(), offsets)
