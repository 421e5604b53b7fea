"""graphdiff tells a reviewer what changed in a neural network. Only the names here are public."""

from typing import TYPE_CHECKING

from graphdiff.errors import GraphdiffError, GraphdiffWarning
from graphdiff.version import __version__

if TYPE_CHECKING:
    from graphdiff.api import Diff, check, diff, load, loads, save, snapshot
    from graphdiff.rules.violation import Violation

__all__ = [
    "Diff",
    "GraphdiffError",
    "GraphdiffWarning",
    "Violation",
    "__version__",
    "check",
    "diff",
    "load",
    "loads",
    "save",
    "snapshot",
]


def __getattr__(name: str) -> object:
    """Load the public names on first use, so that the command can catch Ctrl-C before any slow import."""
    if name not in __all__:
        raise AttributeError(f"module 'graphdiff' has no attribute {name!r}")
    from graphdiff import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
