"""The configured models that a use of the Action is about."""

from collections.abc import Sequence

from graphdiff.git.trees import Tree
from graphdiff.record.models import Lister, Model, chosen, configured


def wanted(head: Tree, paths: Sequence[str], listed: Lister | None) -> list[Model]:
    """Return the configured models under the paths, or all of them if no path is given."""
    return chosen(configured(head), [] if "." in paths else paths, listed)
