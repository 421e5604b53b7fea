"""The configured models that a use of the Action is about."""

from collections.abc import Sequence

from graphdiff.gate.dumps import is_under
from graphdiff.git.trees import Tree
from graphdiff.record.models import Model, configured


def wanted(head: Tree, paths: Sequence[str]) -> list[Model]:
    """Return the configured models under the paths, or all of them if no path is given."""
    return [model for model in configured(head) if not paths or any(is_under(model.name, path) for path in paths)]
