"""Find which positions an attention may see, whatever the weights hold.

Only values show a mask in all the ways that it can be written. But scores depend on the weights, which may be
uninitialised or on the meta device. So each op that masks scores is repeated with ones in their place.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from graphdiff.graph import ops
from graphdiff.graph.masks import MASKED_BELOW, AttentionWindow, attention_window
from graphdiff.graph.model import PARAMETER, Node
from graphdiff.graph.operands import Dependents
from graphdiff.record.torch.tracing.calls import OpCall
from graphdiff.record.torch.values import mapped

_STARTS_MASK = ops.MASKING | {ops.SUB}
_KEEPS_MASK = ops.ON_ATTENTION_SCORES | ops.ON_ATTENTION_OPERANDS | ops.PASS_THROUGH
_LARGEST = 1 << 24  # elements of scores that are worth repeating an op for
_MOST_KEPT = 6  # a mask that all layers share stays among the latest used


def _are_sound(scores: torch.Tensor) -> bool:
    """Return True if each row's largest score is of an ordinary size, as it is under initialised weights."""
    return not scores.is_floating_point() or bool((scores.amax(-1).abs() < -MASKED_BELOW).all())


class MaskTracker:
    def __init__(self, nodes: Sequence[Node], values_of: Callable[[torch.Tensor], torch.Tensor | None]) -> None:
        self._nodes, self._values_of = nodes, values_of
        self._has_weights = Dependents(nodes, lambda node: node.role == PARAMETER)
        self._masked: set[int] = set()  # the nodes that depend on weights and may hold a mask
        self._stand_ins: dict[int, torch.Tensor] = {}  # their values for scores of one, the latest used last

    def window(
        self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], call: OpCall, index: int
    ) -> AttentionWindow | None:
        """Follow the masks through the call at this node. Return what it may see, if it is an attention or softmax."""
        operands = list(zip(call.operands, self._nodes[index].inputs, strict=False))
        if call.op == ops.SOFTMAX:
            rank = call.operands[0].dim()
            return self._window(*operands[0]) if rank > 2 and call.settings.get("dim") == str(rank - 1) else None
        if call.op in ops.ATTENTION and call.settings.get("attn_mask") == "given":
            is_layer = call.op == ops.ATTENTION_LAYER
            return self._window(*operands[-1 if is_layer else 3], true_hides=is_layer)
        if call.op in _KEEPS_MASK and self._has_weights[index] and self._may_mask(call, operands):
            self._repeat(func, args, kwargs, operands, index)
        elif call.op in ops.SCATTERS or (call.op in ops.PRODUCTS and len(operands) > 2):
            self._masked.add(index)  # it may write or add a mask, which only real scores show
        return None

    def _may_mask(self, call: OpCall, operands: list[tuple[torch.Tensor, int]]) -> bool:
        if any(node in self._masked for _, node in operands):
            return True
        if call.op not in _STARTS_MASK or max(tensor.dim() for tensor, _ in operands) < 3:
            return False
        if call.op not in (ops.ADD, ops.SUB):
            return True
        added = (self._values_of(tensor) for tensor, node in operands if not self._has_weights[node])
        return any(values is None or bool((values.abs() > -MASKED_BELOW).any()) for values in added)

    def _repeat(self, func: Any, args: Any, kwargs: Any, operands: list[tuple[torch.Tensor, int]], index: int) -> None:
        """Make the call again on stand-ins, and keep its result if that holds a mask."""
        self._masked.add(index)
        stand_ins = {id(tensor): self._stand_in(tensor, node) for tensor, node in operands}
        copies = {key: tensor.clone() for key, tensor in stand_ins.items() if tensor is not None}
        if len(copies) < len(stand_ins):
            return
        try:
            args, kwargs = mapped((args, dict(kwargs)), lambda tensor: copies[id(tensor)])
            result = func(*args, **kwargs)
        except (RuntimeError, LookupError, TypeError):
            return
        if not isinstance(result, torch.Tensor) or result.is_meta:
            return
        if not result.is_floating_point() or not (result < MASKED_BELOW).any():
            self._masked.remove(index)
            return
        self._stand_ins[index] = result.cpu()
        if len(self._stand_ins) > _MOST_KEPT:
            del self._stand_ins[next(iter(self._stand_ins))]

    def _stand_in(self, tensor: torch.Tensor, node: int) -> torch.Tensor | None:
        """Return what the tensor would hold if all scores were one, or None if that is not known."""
        if tensor.is_nested or tensor.numel() > _LARGEST:
            return None
        if node in self._stand_ins:
            self._stand_ins[node] = self._stand_ins.pop(node)
            return self._stand_ins[node]
        if not self._has_weights[node]:
            values = self._values_of(tensor)
            return None if values is None else values.detach().cpu()
        is_known = node not in self._masked and tensor.is_floating_point()
        return torch.ones(tensor.shape, dtype=tensor.dtype, device="cpu") if is_known else None

    def _window(self, tensor: torch.Tensor, node: int, true_hides: bool = False) -> AttentionWindow | None:
        if tensor.is_nested or tensor.dim() < 2 or not tensor.numel():
            return None
        mask = self._values_of(tensor)
        # Real scores also show a mask that was written through a view, or that the weights decide.
        if mask is None or (self._has_weights[node] and not _are_sound(mask)):
            mask = self._stand_in(tensor, node)
        if mask is None:
            return None
        visible = mask.detach() > MASKED_BELOW if mask.is_floating_point() else mask.bool() != true_hides
        rows, columns = visible.shape[-2:]
        offsets = torch.arange(columns, device="cpu") - torch.arange(rows, device="cpu")[:, None]
        return attention_window(visible.reshape(-1, rows, columns).cpu(), offsets)
