"""graphdiff tells a reviewer what changed in a neural network. Only the names here are public."""

from graphdiff.api import Diff, diff, load, loads, save
from graphdiff.errors import GraphdiffError, GraphdiffWarning
from graphdiff.version import __version__

__all__ = ["Diff", "GraphdiffError", "GraphdiffWarning", "__version__", "diff", "load", "loads", "save"]
