"""Note which line of the user's code builds each module, while a recipe runs."""

import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import nn

from graphdiff.record.torch.frames import Site, user_frames
from graphdiff.record.torch.preserve import patched


class BuildSites:
    def __init__(self) -> None:
        self._sites: dict[int, tuple[weakref.ref[nn.Module], Site]] = {}  # by id, since a module may be unhashable

    def watch(self, make: Callable[[], Any]) -> Any:
        """Call `make` and return its result, noting where each module is built meanwhile."""
        real = nn.Module.__init__

        def noting(module: nn.Module, *args: Any, **kwargs: Any) -> None:
            frames = user_frames(BuildSites.watch.__code__)
            if frame := next((frame for frame in frames if not _initialises(frame, module)), None):
                self._sites[id(module)] = weakref.ref(module), (frame.f_code, frame.f_lasti)
            real(module, *args, **kwargs)

        with patched(nn.Module, "__init__", noting):
            return make()

    def site_of(self, module: nn.Module) -> Site | None:
        known = self._sites.get(id(module))
        return known[1] if known and known[0]() is module else None


def _initialises(frame: FrameType, module: nn.Module) -> bool:
    """Return True if the frame is one of the module's own constructors."""
    code = frame.f_code
    is_initialiser = code.co_name in ("__init__", "__post_init__") and code.co_argcount > 0
    return is_initialiser and frame.f_locals.get(code.co_varnames[0]) is module
