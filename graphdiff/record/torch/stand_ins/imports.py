"""Answer the project's imports of packages that this machine lacks.

No stand-in enters `sys.modules`. So a library that looks for the package, and an import behind `try`, do not find it.
"""

import builtins
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from itertools import accumulate, takewhile
from types import FrameType, SimpleNamespace
from typing import Any

import torch

from graphdiff.graph.facts import StandIn
from graphdiff.record.torch.entry import record_recipe
from graphdiff.record.torch.frames import is_own, user_frames
from graphdiff.record.torch.stand_ins import flash_attn, xformers
from graphdiff.record.torch.stand_ins.inert import AbsentPackageError, Inert
from graphdiff.record.torch.stand_ins.statements import needs_failed_import, survives_failed_import

_ATTENTION = {StandIn.FLASH_ATTN: flash_attn.MODULES, StandIn.XFORMERS: xformers.MODULES}


def lacking_attention(error: BaseException, frame: FrameType, line: int) -> StandIn | None:
    """Return the library that the code imports behind `try`, and then stops without."""
    absent = (library for library in _ATTENTION if library not in sys.modules)
    return next((library for library in absent if needs_failed_import(library, error, frame, line)), None)


class Importer:
    def __init__(self, own_modules: Collection[str], wanted: Collection[str]) -> None:
        self._wanted = wanted  # these are imported even behind `try`, since the code has no other way
        self._own_modules, self._real_import = own_modules, builtins.__import__
        self.attention: set[StandIn] = set()  # the libraries whose attention was replaced
        self.inert: set[str] = set()
        self.misuses: list[AbsentPackageError] = []

    def install(self) -> None:
        builtins.__import__ = self._import

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        package = "" if level else name.partition(".")[0]
        try:
            module = self._real_import(name, globals, locals, fromlist, level)
        except ImportError as error:
            absent = (isinstance(error, ModuleNotFoundError) and error.name) or ""
            is_package_absent = absent.isidentifier() and absent not in self._own_modules
            if not package or not (is_package_absent or package in _ATTENTION) or not self._may_replace(package):
                raise
            if package not in self._wanted and any(map(survives_failed_import, user_frames(record_recipe.__code__))):
                raise
            if absent != package and package not in _ATTENTION:
                return self._with_inert_part(name, fromlist or (), absent)
            return reduce(getattr, name.split(".")[1:] if fromlist else (), self._stand_in(package))
        if package in _ATTENTION and self._may_replace(package) and not torch.cuda.is_available():
            self._replace_kernels(StandIn(package))
        return module

    def _may_replace(self, package: str) -> bool:
        """Return True if the project's code is importing a package that is not the project's."""
        return package not in self._own_modules and is_own(sys._getframe(2).f_code.co_filename)

    def _stand_in(self, package: str) -> Inert:
        if package not in _ATTENTION:
            self.inert.add(package)
            return Inert(package, {}, self.misuses)
        self.attention.add(StandIn(package))
        modules = _ATTENTION[StandIn(package)]
        known = {f"{module}.{name}": value for module, names in modules.items() for name, value in names.items()}
        return Inert(package, known, self.misuses)

    def _with_inert_part(self, name: str, fromlist: Sequence[str], absent: str) -> Any:
        """Answer an import of an installed package that needs an absent one, as torch.utils.tensorboard does."""
        inert, parts = self._stand_in(absent), name.split(".")
        if fromlist:
            present = vars(sys.modules[name]) if name in sys.modules else {}
            if "*" in fromlist:
                return inert
            return SimpleNamespace(**{each: present.get(each, getattr(inert, each)) for each in fromlist})
        loaded = list(takewhile(sys.modules.__contains__, accumulate(parts, "{}.{}".format)))
        if not loaded:
            return inert
        setattr(sys.modules[loaded[-1]], parts[len(loaded)], inert)
        return sys.modules[parts[0]]

    def _replace_kernels(self, library: StandIn) -> None:
        """Put plain attention into an installed library, whose own needs a GPU."""
        self.attention.add(library)
        for module, names in _ATTENTION[library].items():
            if module in sys.modules:
                vars(sys.modules[module]).update(names)
