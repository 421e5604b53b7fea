"""The CPU as a stand-in for a GPU that is not there."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from graphdiff.record.torch.frames import user_frames
from graphdiff.record.torch.stand_ins.statements import demands_cuda

_ANSWERS = {
    "current_device": 0,
    "get_device_capability": (8, 0),
    "get_device_name": "cpu",
    "is_bf16_supported": True,
    "reset_peak_memory_stats": None,
    "set_device": None,
    "synchronize": None,
}
_KINDS = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")
_NEED_A_GPU = (torch.cuda._lazy_init.__code__, torch.serialization._validate_device.__code__)


def would_mend(places: Sequence[tuple[FrameType, int]]) -> bool:
    """Return True if an error with this traceback came from the lack of a GPU."""
    has_asked = any(frame.f_code in _NEED_A_GPU or demands_cuda(frame, line) for frame, line in places[-2:])
    return has_asked and not torch.cuda.is_available()


def install() -> None:
    for name, answer in _ANSWERS.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    for kind in _KINDS:
        setattr(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))
    torch.cuda.device = lambda *_: contextlib.nullcontext()  # type: ignore[assignment, misc]
    torch.cuda.is_available = _is_cuda_demanded
    torch.serialization.register_package(0, lambda storage: None, lambda storage, location: storage)
    _move_last_argument(DeviceContext, "__init__")  # it acts below every other mode
    _move_last_argument(torch, "set_default_tensor_type")
    _OnCpu().__enter__()


class _OnCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if func == torch.Tensor.is_cuda.__get__:  # type: ignore[attr-defined]
            return _is_cuda_demanded()
        if func == torch.Tensor.device.__get__ and _is_cuda_demanded():
            return torch.device("cuda", 0)
        if func in (torch.Tensor.to, torch.Tensor.type) and len(args) > 1:
            args = (args[0], _on_cpu(args[1]), *args[2:])
        if "device" in options:
            options["device"] = _on_cpu(options["device"])
        options.pop("pin_memory", None)
        return func(*args, **options)


def _on_cpu(place: Any) -> Any:
    """Return the CPU's counterpart of a GPU or of one of its tensor types, and anything else as it is."""
    if isinstance(place, str):
        return "cpu" if place.startswith("cuda") else place.replace("torch.cuda.", "torch.")
    is_gpu = type(place) is int or (isinstance(place, torch.device) and place.type == "cuda")
    return torch.device("cpu") if is_gpu else place


def _move_last_argument(owner: Any, name: str) -> None:
    real: Callable[..., Any] = getattr(owner, name)
    setattr(owner, name, lambda *args: real(*args[:-1], _on_cpu(args[-1])))


def _is_cuda_demanded() -> bool:
    """Return True where the code would stop without a GPU. Where it has a path for the CPU, it takes that."""
    frame = next(user_frames(), None)
    return bool(frame and demands_cuda(frame, frame.f_lineno))
