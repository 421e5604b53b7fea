"""Find the user's own code on the stack."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType, MethodType

from graphdiff.record.reads import is_installed
from graphdiff.record.torch.inventory import Inventory

Site = tuple[CodeType, int]  # an instruction; making an anchor of it can wait until the run is over

_GO_BETWEENS = ("__torch_function__", "__torch_dispatch__")  # they pass on calls that other lines made
_CHECKING = ("__init__", "_validate_sample")
_ENTRY = Inventory.entry.__code__


@lru_cache(maxsize=4096)
def is_library(file: str) -> bool:
    """Return True if a file is not the user's own code."""
    torch = os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep  # it may be run from its source tree
    return file.startswith(("<", torch)) or is_installed(file)


def is_own(file: str) -> bool:
    return not is_library(file)


def has_own_code(values: Iterable[object]) -> bool:
    """Return True if one of these is a function of the user's, or an instance of one of the user's classes."""
    modules = set()
    for value in values:
        if isinstance(value, partial):
            value = value.func
        is_definition = isinstance(value, (FunctionType, MethodType, type))
        modules.add(getattr(value if is_definition else type(value), "__module__", None) or "")
    for name in modules:
        if name == "__main__" or name not in sys.modules:
            return True
        if (file := getattr(sys.modules[name], "__file__", None)) and is_own(file):
            return True
    return False


def user_frames(outermost: CodeType = _ENTRY) -> Iterator[FrameType]:
    """Yield the frames of the user's code, the innermost first, up to where graphdiff called the model."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not outermost:
        if not is_library(frame.f_code.co_filename) and frame.f_code.co_name not in _GO_BETWEENS:
            yield frame
        frame = frame.f_back


def is_checking_arguments() -> bool:
    """Return True while a torch distribution tests the values that it was given."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not _ENTRY:
        if frame.f_code.co_name in _CHECKING and frame.f_globals.get("__name__") == "torch.distributions.distribution":
            return True
        frame = frame.f_back
    return False


def calling_site() -> Site | None:
    """Return the instruction of the user's code that is running, if any."""
    return next(((frame.f_code, frame.f_lasti) for frame in user_frames()), None)
