"""graphdiff tells a reviewer what changed in a neural network. Only the names here are public."""

from graphdiff.api import Diff, check, diff, load, loads, save, snapshot
from graphdiff.errors import GraphdiffError, GraphdiffWarning
from graphdiff.rules.violation import Violation
from graphdiff.version import __version__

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
