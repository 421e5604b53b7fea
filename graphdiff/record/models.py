"""Which model is meant: one that is configured, or one that the command line names."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphdiff.config.loading import FILE_NAMES, nearest_config
from graphdiff.config.model import Config, Recipe, suggestion
from graphdiff.errors import GraphdiffError
from graphdiff.git.trees import Tree
from graphdiff.graph.example import Example, parse_example


@dataclass(frozen=True)
class Model:
    name: str  # stands where a dump's path would, in reports, settings and acceptances
    recipe: Recipe  # its folder is given from the repository's root
    key: str = ""  # its name in the configuration
    inputs: tuple[Example, ...] = ()  # given if the recipe makes only the model


def configured(tree: Tree) -> list[Model]:
    """Return every model that a configuration in the tree names."""
    folders = sorted(
        {
            posixpath.dirname(path)
            for path in tree.blobs
            if path.endswith(FILE_NAMES) and _may_configure_models(tree, path)
        }
    )
    return [
        Model(posixpath.join(folder, recipe.output or key), replace(recipe, folder=folder), key)
        for folder in folders
        for key, recipe in _own_config(tree, folder).snapshots.items()
    ]


def _may_configure_models(tree: Tree, path: str) -> bool:
    """Return True for a configuration that mentions snapshots. Others are not read, so their faults stop nothing."""
    return posixpath.basename(path) in FILE_NAMES and b"snapshots" in (tree.read(path) or b"")


def _own_config(tree: Tree, folder: str) -> Config:
    """Return the configuration in this very folder, or an empty one if there is none or it is excluded."""
    if folder and tree.config_for(folder).excludes(folder):
        return Config()
    return config if (config := tree.config(folder)).folder == folder else Config()


def named(text: str, inputs: Sequence[str], tree: Tree) -> Model:
    """Return the model that a name or a recipe on the command line stands for."""
    here = "" if (folder := tree.repository.relative(os.curdir)) == "." else folder
    examples, known = tuple(map(parse_example, inputs)), configured(tree)
    if ":" not in text:
        if not (found := [model for model in known if text in (model.key, model.name)]):
            raise _unknown_name(text, [model.key for model in known])
        return replace(min(found, key=lambda model: model.recipe.folder != here), inputs=examples)
    file, _, function = text.rpartition(":")
    if file.endswith(".py"):
        path = tree.repository.relative(file)
        name = f"{path}:{function}"
        file = os.path.abspath(file) if path.startswith("../") else posixpath.relpath(path, here or ".")
    else:
        name = posixpath.join(here, text)
    same = (model for model in known if (model.recipe.folder, model.recipe.model) == (here, text) and not examples)
    return next(same, Model(name, Recipe(f"{file}:{function}", "", folder=here), inputs=examples))


def named_on_disk(text: str, inputs: Sequence[str]) -> Model:
    """Return the model that a name or a recipe stands for, outside any repository."""
    examples = tuple(map(parse_example, inputs))
    if ":" in text:
        return Model(text, Recipe(text, ""), inputs=examples)
    config = nearest_config()
    if text not in config.snapshots:
        raise _unknown_name(text, list(config.snapshots))
    return Model(text, replace(config.snapshots[text], folder=config.folder), text, examples)


def _unknown_name(text: str, keys: list[str]) -> GraphdiffError:
    advice = suggestion(text, keys) if keys else "give MODULE:FUNCTION or FILE.py:FUNCTION"
    return GraphdiffError(f"no model is configured as {text!r}; {advice}")
