"""Which model is meant: one that is configured, or one that the command line names."""

import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphdiff.config.loading import FILE_NAMES, nearest_config
from graphdiff.config.model import Config, Recipe, suggestion
from graphdiff.errors import GraphdiffError
from graphdiff.git.trees import Tree
from graphdiff.graph.example import Example, parse_example
from graphdiff.graph.names import is_under
from graphdiff.graph.target import Target, is_recipe, parse_target


@dataclass(frozen=True)
class Model:
    name: str  # stands where a dump's path would, in reports, settings and acceptances
    recipe: Recipe  # its folder is given from the repository's root
    key: str = ""  # its name in the configuration
    inputs: tuple[Example, ...] = ()  # given if the recipe makes only the model


Lister = Callable[[Model], Any]  # calls the function that lists a model's arguments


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
        _configured_model(key, replace(recipe, folder=folder))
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


def expanded(models: Sequence[Model], listed: Lister) -> list[Model]:
    """Return the models, with each whose arguments a function lists replaced by those that it stands for."""
    found = []
    for model in models:
        try:
            members = model.recipe.members(model.key, listed(model)) if model.recipe.lister else None
        except ValueError as error:
            raise GraphdiffError(str(error), model.recipe.lister) from None
        found += [model] if members is None else [_configured_model(key, own) for key, own in members.items()]
    return found


def chosen(models: Sequence[Model], patterns: Sequence[str], listed: Lister | None) -> list[Model]:
    """Return the models whose name or file a glob matches, or lies above. With no patterns, return them all.

    Without `listed`, a model that stands for many stays as it is.
    """

    def is_wanted(model: Model) -> bool:
        return not patterns or any(is_under(name, glob) for name in (model.key, model.name) for glob in patterns)

    def may_hold(family: Model) -> bool:
        return any(
            is_under(own, "/".join(p.split("/")[: own.count("/") + 1]))
            for p in patterns
            for own in (family.key, family.name)
        )

    families = [model for model in models if is_wanted(model) or (model.recipe.lister and may_hold(model))]
    return list(filter(is_wanted, expanded(families, listed))) if listed else families


def named(text: str, inputs: Sequence[str], tree: Tree | None, listed: Lister) -> Model:
    """Return the one model that a name or a recipe on the command line stands for."""
    first, *others = all_named(text, inputs, tree, listed)
    if others:
        raise GraphdiffError(
            f"{text!r} stands for {len(others) + 1} models; name one, such as {first.key}, or use `check`"
        )
    return first


def all_named(text: str, inputs: Sequence[str], tree: Tree | None, listed: Lister) -> list[Model]:
    """Return the models that a name, a glob or a recipe stands for. Outside a repository there is no tree."""
    examples = tuple(map(parse_example, inputs))
    known = [] if ":" in text else configured(tree) if tree else _configured_here()
    if is_recipe(text) and not any(model.key == text for model in known):
        if tree:
            return [_of_recipe(text, examples, tree)]
        return [Model(text, Recipe(str(checked_target(text)), ""), inputs=examples)]
    if not (found := chosen(known, [text], listed)):
        keys = [model.key for model in known]
        advice = suggestion(text, keys) if keys else "give MODULE:FUNCTION, FILE.py:FUNCTION or SCRIPT.py"
        raise GraphdiffError(f"no model is configured as {text!r}; {advice}")
    if exact := [model for model in found if text in (model.key, model.name)]:
        found = [min(exact, key=lambda model: bool(tree) and model.recipe.folder != _here(tree))]
    return [replace(model, inputs=examples or model.inputs) for model in found]


def checked_target(text: str) -> Target:
    try:
        (target := parse_target(text)).arguments()
    except ValueError as error:
        raise GraphdiffError(str(error), text) from None
    return target


def _configured_model(key: str, recipe: Recipe) -> Model:
    return Model(posixpath.normpath(posixpath.join(recipe.folder, recipe.output or key)), recipe, key, recipe.inputs)


def _configured_here() -> list[Model]:
    config = nearest_config()
    return [Model(key, replace(own, folder=config.folder), key, own.inputs) for key, own in config.snapshots.items()]


def _here(tree: Tree | None) -> str:
    return "" if not tree or (folder := tree.repository.relative(os.curdir)) == "." else folder


def _of_recipe(text: str, examples: tuple[Example, ...], tree: Tree) -> Model:
    """Return the model that a recipe stands for. It is a configured one if that has the same function."""
    here, known = _here(tree), (model for model in configured(tree) if not model.recipe.lister)
    target = checked_target(text)
    file = target.module
    if file.endswith(".py"):
        path = tree.repository.relative(file)
        name = str(target._replace(module=path))
        file = os.path.abspath(file) if path.startswith("../") else posixpath.relpath(path, here or ".")
    else:
        name = posixpath.join(here, text)
    same = (model for model in known if (model.recipe.folder, model.recipe.model) == (here, text) and not examples)
    return next(same, Model(name, Recipe(str(target._replace(module=file)), "", folder=here), inputs=examples))
