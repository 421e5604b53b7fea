"""Record a model that `fully_shard` has sharded as the plain model that it stands for."""

import contextlib
import sys
from collections import OrderedDict
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch

from graphdiff.record.torch.preserve import patched

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_state_dict_pre_hooks")


@contextlib.contextmanager
def unsharded(model: torch.nn.Module) -> Iterator[None]:
    """Gather the parameters and take out the hooks that would free them, and undo both afterwards."""
    fsdp: Any = sys.modules.get("torch.distributed.fsdp")
    with contextlib.ExitStack() as stack:
        sharded = [module for module in model.modules() if isinstance(module, getattr(fsdp, "FSDPModule", ()))]
        for module in sharded:
            module.unshard()  # type: ignore[operator]
            stack.callback(module.reshard)  # type: ignore[arg-type]
        for module, name in product(model.modules() if sharded else (), _HOOKS):
            kept = OrderedDict((key, hook) for key, hook in getattr(module, name).items() if not _shards(hook, fsdp))
            stack.enter_context(patched(module, name, kept))
        yield


def _shards(hook: Any, fsdp: Any) -> bool:
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith(fsdp.__name__)
