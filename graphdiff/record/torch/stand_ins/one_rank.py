"""A world of one rank, with no network, as a stand-in for a process group."""

import os
from collections.abc import Callable, Sequence
from types import FrameType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.overrides import handle_torch_function, has_torch_function

from graphdiff.graph.ops import COLLECTIVES

_VARIABLES = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
_FINISHED = SimpleNamespace(wait=lambda *_: True, is_completed=lambda: True)


def would_mend(error: BaseException, places: Sequence[tuple[FrameType, int]]) -> bool:
    """Return True if an error with this traceback came from the lack of a launcher or of a process group."""
    if not dist.is_available():
        return False
    if isinstance(error, KeyError):
        return any(error.args == (name,) for name in _VARIABLES)
    return any(frame.f_globals is vars(dist.distributed_c10d) for frame, _ in places)


def install() -> None:
    from torch.testing._internal.distributed.fake_pg import FakeStore  # importing it registers the backend

    os.environ.update(_VARIABLES)
    dist.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    real_new_group, real_wrap = dist.new_group, torch.nn.parallel.DistributedDataParallel.__init__

    def wrap(self: Any, module: torch.nn.Module, *_: Any, **__: Any) -> None:
        real_wrap(self, module)  # the other arguments are about devices and buckets

    torch.nn.parallel.DistributedDataParallel.__init__ = wrap  # type: ignore[method-assign]
    vars(dist).update(
        init_process_group=_ignore,
        destroy_process_group=_ignore,
        barrier=_ignore,
        new_group=lambda *_, **__: real_new_group([0]),
        all_reduce=_all_reduce,
        broadcast=_broadcast,
        all_gather=_all_gather,
        all_gather_into_tensor=_all_gather_into_tensor,
        reduce_scatter_tensor=_reduce_scatter_tensor,
        all_to_all_single=_all_to_all_single,
    )


def _ignore(*_: Any, **__: Any) -> None:
    return None


def _all_reduce(tensor: torch.Tensor, op: Any = dist.ReduceOp.SUM, *_: Any, **__: Any) -> Any:
    return _exchange("all_reduce", tensor, tensor, op)


def _broadcast(tensor: torch.Tensor, *_: Any, **__: Any) -> Any:
    return _exchange("broadcast", tensor, tensor)


def _all_gather(tensor_list: list[torch.Tensor], tensor: torch.Tensor, *_: Any, **__: Any) -> Any:
    return _exchange("all_gather", tensor_list[0], tensor)


def _all_gather_into_tensor(output_tensor: torch.Tensor, input_tensor: torch.Tensor, *_: Any, **__: Any) -> Any:
    return _exchange("all_gather", output_tensor, input_tensor)


def _reduce_scatter_tensor(
    output: torch.Tensor, input: torch.Tensor, op: Any = dist.ReduceOp.SUM, *_: Any, **__: Any
) -> Any:
    return _exchange("reduce_scatter", output, input, op)


def _all_to_all_single(output: torch.Tensor, input: torch.Tensor, *_: Any, **__: Any) -> Any:
    return _exchange("all_to_all", output, input)


def _exchange(name: str, target: torch.Tensor, source: torch.Tensor, reduction: Any = None) -> Any:
    """Carry out a collective, and return its handle. With one rank it only copies, but it is recorded as an op."""
    _OPS[name](target, None if source is target else source, getattr(reduction, "name", "").lower() or None)
    return _FINISHED


def _op(name: str) -> Callable[..., torch.Tensor]:
    def op(target: torch.Tensor, source: torch.Tensor | None = None, reduction: str | None = None) -> torch.Tensor:
        if has_torch_function((target, source)):
            return handle_torch_function(op, (target, source), target, source, reduction)
        if source is not None:
            target.detach().copy_(source.detach().reshape(target.shape))  # autograd does not follow a collective
        return target

    op.__name__ = f"{name}_"  # torch marks an op that writes to its first operand so
    return op


_OPS = {name: _op(name) for name in COLLECTIVES}
