"""A `pickle_module` for `torch.load` and `torch.save` that passes foreign objects through, and imports nothing.

A pickle gets only the classes and functions that `weights_only=True` allows. Any other name gets an inert stand-in.
Both classes build on pickle's Python version, since only its instructions can be replaced.
"""

import _compat_pickle
import pickle
from collections.abc import Callable
from typing import Any, BinaryIO

import torch
from torch._weights_only_unpickler import _get_allowed_globals

from graphdiff.errors import GraphdiffError
from graphdiff.formats.checkpoints.foreign import Foreign, stand_in_for

# These would be inert too. But no trainer stores them, and a report must not call such a file fine.
_SYSTEM_MODULES = ("os", "posix", "nt", "sys", "subprocess")
_EVALUATORS = ("builtins.eval", "builtins.exec", "builtins.__import__")


def _only_on_containers(opcode: bytes, place: int | None) -> Callable[[Any], None]:
    """Return an instruction that refuses to change a class, a function or a tensor.

    Its target is at this place on the stack, or else below the last mark.
    """

    def instruction(unpickler: Any) -> None:
        target = unpickler.metastack[-1][-1] if place is None else unpickler.stack[place]
        if not isinstance(target, dict | list | set | Foreign):
            raise pickle.UnpicklingError(f"it would change a {type(target).__name__}")
        pickle._Unpickler.dispatch[opcode[0]](unpickler)

    return instruction


def _load_storage(unpickler: Any) -> None:
    """Let torch load a storage. The old format also notes a module's source here, for which torch may write a file."""
    saved = unpickler.stack.pop()
    unpickler.append(saved[1] if saved[0] in ("module", b"module") else unpickler.persistent_load(saved))


_TARGETS = {
    pickle.BUILD: -2,
    pickle.APPEND: -2,
    pickle.SETITEM: -3,
    pickle.APPENDS: None,
    pickle.SETITEMS: None,
    pickle.ADDITEMS: None,
}


class Unpickler(pickle._Unpickler):
    dispatch = (
        pickle._Unpickler.dispatch
        | {opcode[0]: _only_on_containers(opcode, place) for opcode, place in _TARGETS.items()}
        | {pickle.BINPERSID[0]: _load_storage}
    )

    def find_class(self, module: str, name: str) -> Any:
        in_python_3 = _compat_pickle.IMPORT_MAPPING.get(module, module)  # protocol 2 writes the names of Python 2
        path = f"{in_python_3}.{name}"
        if in_python_3 in _SYSTEM_MODULES or path in _EVALUATORS:
            raise GraphdiffError(f"needs {path[:200]!r} to load, which could run code; do not trust this file")
        if path == "torch._tensor._rebuild_from_type_v2":
            return _rebuild_plain_tensor
        allowed = _get_allowed_globals()
        return allowed[path] if path in allowed else stand_in_for(module, name)

    def get_extension(self, code: int) -> None:
        raise pickle.UnpicklingError("it names a class by a number")  # pickle's cache of those bypasses `find_class`


def _rebuild_plain_tensor(rebuild: Any, kind: Any, arguments: Any, state: Any) -> Any:
    """Return a tensor that has attributes. Raise for a subclass, since only its code knows what its values are."""
    if issubclass(kind, Foreign):
        name = f"{kind.module}.{kind.name}"[:200]
        raise GraphdiffError(f"holds a tensor of the class {name!r}, which only its code can read; save plain tensors")
    return torch._tensor._rebuild_from_type_v2(rebuild, kind, arguments, state)  # type: ignore[no-untyped-call]


def load(file: BinaryIO, **options: Any) -> Any:
    return Unpickler(file, **options).load()


class Pickler(pickle._Pickler):
    def save_global(self, obj: Any, name: str | None = None) -> None:
        """Write a stand-in under the name of what it stands for."""
        own: Any = self
        if not (isinstance(obj, type) and issubclass(obj, Foreign)):
            super().save_global(obj, name)  # type: ignore[misc]
        elif "." in obj.name:  # a nested class, for which torch's protocol has no name
            outer, _, inner = obj.name.rpartition(".")
            own.save_reduce(getattr, (stand_in_for(obj.module, outer), inner))
        elif "\n" in obj.module + obj.name:  # the rest would be read as instructions
            raise GraphdiffError("the checkpoint is damaged: the name of a class has a line break")
        else:
            own.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())
