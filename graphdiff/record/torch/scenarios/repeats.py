"""Make a long input cheap for a large model, by leaving out the work that only repeats itself.

Of 32 equal blocks, the first and the last run, and the head scores every 16th position.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from graphdiff.graph.model import Node
from graphdiff.graph.names import prefixes
from graphdiff.record.torch.inventory import Inventory, joined
from graphdiff.record.torch.preserve import patched

_WIDE_HEAD = 16_000  # scores for each position; at 640 positions they take 80 MB, and each step on them as much again
_HEAD_STEP = 16


class Stack(NamedTuple):
    """Blocks of which each takes the result of the one before."""

    blocks: list[torch.nn.Module]
    kept: list[int]


class Repeats:
    """The repeated work of one model."""

    def __init__(self, inventory: Inventory, nodes: Sequence[Node]) -> None:
        self._inventory, self._entry = inventory, inventory.entry
        self._stacks, self._head = list(_stacks(inventory, nodes)), _head(inventory, nodes)
        self._is_cut = False  # whether the call that is being made has left something out so far
        self.left_out = ""  # what the last call did; two calls can be compared only if this is the same

    @property
    def share(self) -> float:
        """The share of the blocks that run."""
        blocks = sum(len(stack.blocks) for stack in self._stacks)
        return sum(len(stack.kept) for stack in self._stacks) / blocks if blocks else 1

    @contextlib.contextmanager
    def skipped(self) -> Iterator[None]:
        """Meanwhile each call of the model leaves the repeats out."""
        with patched(self._inventory, "entry", self._call):
            yield

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        """Call the model. If it fails once something was left out, that may be the cause, so leave out less."""
        for stacks, head in ((self._stacks, self._head), (self._stacks, None)):
            self._is_cut = False
            self.left_out = f"{[stack.kept for stack in stacks]} {bool(head)}"
            with contextlib.ExitStack() as patches:
                for stack in stacks:
                    self._thin_out(stack, patches)
                if head:
                    patches.enter_context(patched(head, "forward", self._on_fewer_rows(head.forward)))
                try:
                    return self._entry(*args, **kwargs)
                except Exception:
                    if not self._is_cut:
                        self.left_out = ""
                        raise
        self.left_out = ""
        return self._entry(*args, **kwargs)

    def _thin_out(self, stack: Stack, patches: contextlib.ExitStack) -> None:
        """Let each block that is not kept hand on the result of the one before."""
        latest: list[Any] = []

        def run(forward: Callable[..., Any], is_kept: bool) -> Callable[..., Any]:
            def block(*args: Any, **kwargs: Any) -> Any:
                if is_kept or not latest:
                    latest[:] = [forward(*args, **kwargs)]
                else:
                    self._is_cut = True
                return latest[0]

            return block

        for place, module in enumerate(stack.blocks):
            patches.enter_context(patched(module, "forward", run(module.forward, place in stack.kept)))

    def _on_fewer_rows(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def head(input: torch.Tensor) -> Any:
            self._is_cut = True
            return forward(input[..., (input.size(-2) - 1) % _HEAD_STEP :: _HEAD_STEP, :])

        return head


def _stacks(inventory: Inventory, nodes: Sequence[Node]) -> Iterator[Stack]:
    """Yield the lists of blocks that form a chain and keep its shape. The first of each kind and the last are kept."""
    inside: dict[str, list[int]] = {}
    for index, node in enumerate(nodes):
        if node.op and node.module:
            for path in prefixes(node.module):
                inside.setdefault(path, []).append(index)

    def follows(earlier: list[int], later: list[int]) -> bool:
        made = set(earlier)
        return any(source in made for index in later for source in nodes[index].inputs)

    for path, module in inventory.modules.values():
        if not isinstance(module, torch.nn.ModuleList | torch.nn.Sequential):
            continue
        blocks = list(module)
        ops = [inside.get(joined(path, name), []) for name in module._modules]
        if len(set(blocks)) < len(blocks) or not all(ops) or len({nodes[each[-1]].shape for each in ops}) != 1:
            continue
        kinds = list(map(_kind, blocks))
        kept = sorted({*map(kinds.index, kinds), len(blocks) - 1})
        if len(kept) < len(blocks) and all(follows(*pair) for pair in pairwise(ops)):
            yield Stack(blocks, kept)


def _kind(block: torch.nn.Module) -> list[object]:
    """Return what tells a block from unlike ones, such as sliding attention from full. Numbers may be its place."""
    return [
        (type(module), [(name, value) for name, value in vars(module).items() if isinstance(value, str | bool | None)])
        for module in block.modules()
    ]


def _head(inventory: Inventory, nodes: Sequence[Node]) -> torch.nn.Module | None:
    """Return the last linear layer, if it scores a whole vocabulary."""
    layers = {path: module for path, module in inventory.modules.values() if type(module) is torch.nn.Linear}
    last = next((layers[node.module] for node in reversed(nodes) if node.op and node.module in layers), None)
    return last if last and last.out_features >= _WIDE_HEAD else None
