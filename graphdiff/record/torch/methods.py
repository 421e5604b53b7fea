"""Wrap the methods of the project's module classes for a while, also of those that are defined meanwhile."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from graphdiff.record.torch.frames import is_own
from graphdiff.record.torch.preserve import patched

Method = Callable[..., Any]


@contextlib.contextmanager
def wrapping_own_methods(wrapped: Callable[[Method, str], Method]) -> Iterator[None]:
    """Meanwhile each method is what `wrapped` returns for it and its name. These contexts can be nested."""
    outer = vars(nn.Module).get("__init_subclass__")

    def wrap_methods(kind: type) -> None:
        for name, method in list(vars(kind).items()):
            if inspect.isfunction(method) and is_own(inspect.unwrap(method).__code__.co_filename):
                patches.enter_context(patched(kind, name, wrapped(method, name)))

    def on_subclass(kind: type, /, **_: Any) -> None:
        if outer:
            outer.__func__(kind)
        wrap_methods(kind)

    with contextlib.ExitStack() as patches:
        for kind in _subclasses(nn.Module):
            wrap_methods(kind)
        patches.enter_context(patched(nn.Module, "__init_subclass__", classmethod(on_subclass)))
        yield


def _subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_subclasses, kind.__subclasses__()))
