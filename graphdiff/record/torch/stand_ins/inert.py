"""A stand-in for a package that is imported, but that the model does not need."""

from collections.abc import Mapping
from typing import Any, NoReturn

import torch

from graphdiff.record.torch.frames import user_frames
from graphdiff.record.torch.values import tensors

_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow and xor lshift rshift".split()  # noqa: SIM905
_READING = "bool int float index len iter contains fspath lt le gt ge neg invert abs round".split()  # noqa: SIM905


class AbsentPackageError(Exception):
    """The code needs a value or an effect that only the real package has."""

    def __init__(self, name: str) -> None:
        package = name.partition(".")[0]
        super().__init__(
            f"the model needs {name}, and {package} cannot be imported here; install it. If it has kernels for a "
            "GPU, build the model with the project's plain path"
        )


class Inert:
    """Anything from an absent package. It can be named, called and subclassed, but the model cannot compute with it."""

    __all__ = ()
    _inert_name: str
    _inert_known: Mapping[str, Any]
    _inert_misuses: list[AbsentPackageError]

    def __init__(self, name: str, known: Mapping[str, Any], misuses: list[AbsentPackageError]) -> None:
        # Private names would be mangled, and plain ones could hide the package's own.
        vars(self).update(_inert_name=name, _inert_known=known, _inert_misuses=misuses)

    def __setattr__(self, attribute: str, value: object) -> None:
        """Keep nothing. Only the real object knows what a later call would make of the value."""
        self(value)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith(("__", "_inert")) and attribute != "__version__":
            raise AttributeError(attribute)
        name = f"{self._inert_name}.{attribute}"
        return self._inert_known.get(name) or Inert(name, self._inert_known, self._inert_misuses)

    def __call__(self, *args: Any, **kwargs: Any) -> "Inert":
        """Do nothing. Inside a module, a call that gets a tensor or a layer may be meant to change it."""
        given = [*args, *kwargs.values()]
        has_model_part = tensors(given) or any(isinstance(each, torch.nn.Module) for each in given)
        if has_model_part and _is_inside_a_module():
            self._refuse()
        return self

    def __enter__(self) -> "Inert":
        if _is_inside_a_module():  # it may be meant to change how the block computes
            self._refuse()
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def __getitem__(self, other: object) -> "Inert":
        return self(other)

    __or__ = __ror__ = __getitem__  # annotations use these three

    def __setitem__(self, key: object, value: object) -> None:
        self(key, value)

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        """Return a base class whose subclasses can be defined, and not built."""
        members = {"__new__": lambda *_, **__: self._refuse(), "__init_subclass__": lambda *_, **__: None}
        return (type(self._inert_name, (), members),)

    def __repr__(self) -> str:
        return self._inert_name

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        next(leaf for leaf in leaves if isinstance(leaf, Inert))._refuse()

    def _compute(self, other: object) -> "Inert":
        """Give another inert value, as for a setting that the model may never read."""
        if tensors(other) or _is_inside_a_module():
            self._refuse()
        return self

    def _refuse(self, *_: object) -> NoReturn:
        self._inert_misuses.append(AbsentPackageError(self._inert_name))
        raise self._inert_misuses[-1]


for _operator in _READING:
    setattr(Inert, f"__{_operator}__", Inert._refuse)
for _operator in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)):
    setattr(Inert, f"__{_operator}__", Inert._compute)


def _is_inside_a_module() -> bool:
    """Return True while a method of one of the project's modules is running, such as its constructor."""
    methods = (frame for frame in user_frames() if frame.f_code.co_argcount)
    return any(isinstance(frame.f_locals.get(frame.f_code.co_varnames[0]), torch.nn.Module) for frame in methods)
