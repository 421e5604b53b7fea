"""What a team has configured. docs/configuration.md lists the keys."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from graphdiff import shell
from graphdiff.graph.example import Example
from graphdiff.graph.names import is_under
from graphdiff.graph.recording import Recording
from graphdiff.graph.target import parse_target
from graphdiff.redaction import MASK, is_secret_name, redacted_for_storing
from graphdiff.rules.policy import Policy


@dataclass(frozen=True)
class Recipe:
    """How to take one snapshot."""

    model: str  # package.module:function
    output: str  # empty if it is not stored
    how: Recording = field(default_factory=Recording)
    folder: str = os.curdir  # where the model and the output are looked for
    inputs: tuple[Example, ...] = ()  # given if the function makes only the model
    lister: str = ""  # the function that lists the arguments, if this stands for many models; `output` is their folder

    def members(self, name: str, listed: Any) -> dict[str, "Recipe"]:
        """Return the recipe for each entry of a list of arguments, or of a table of them by name.

        Raise ValueError for an entry that gives no usable name.
        """
        named = list(listed.items()) if isinstance(listed, Mapping) else [(_name_of(each), each) for each in listed]
        members = {}
        for own, arguments in named:
            own = redacted_for_storing(own)
            if not re.fullmatch(r"\w[\w.=+-]*(/\w[\w.=+-]*)*", own) or f"{name}/{own}" in members:
                raise ValueError(f"{own!r} is no usable name for a model, or is there twice; give a table of names")
            target = parse_target(self.model).with_arguments(arguments)
            target.arguments()
            members[f"{name}/{own}"] = replace(
                self, model=str(target), output=self.output and f"{self.output}/{own}.dot", lister=""
            )
        return members


def _name_of(arguments: Any) -> str:
    if isinstance(arguments, Mapping):
        return "-".join(_name_of_argument(key, value) for key, value in arguments.items())
    return "-".join(map(_name_of, arguments)) if isinstance(arguments, list | tuple) else str(arguments)


def _name_of_argument(key: str, value: Any) -> str:
    is_secret = is_secret_name(key) and MASK in redacted_for_storing(f"{key}={value!r}")
    return f"{key}={MASK if is_secret else _name_of(value)}"


@dataclass(frozen=True)
class Config:
    folder: str = ""  # paths in the configuration start here
    general: Policy = field(default_factory=Policy)
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    dumps: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by path pattern, what differs from `general`
    snapshots: Mapping[str, Recipe] = field(default_factory=dict)
    shared_paths: tuple[str, ...] = ()  # outside git; the code of any revision may read and change them

    def policy(self, path: str) -> Policy:
        """Return the general policy, updated by each `dumps` table that matches the path."""
        policy = self.general
        for pattern, settings in self.dumps.items():
            if self._matches([pattern], path):
                policy = policy.updated(settings)
        return policy

    def policy_on_disk(self, path: str) -> Policy:
        """Return the policy for a path that is absolute or starts at the current folder."""
        return self.policy(shell.relative(path, self.folder or ".").replace(os.sep, "/"))

    def names(self, path: str) -> bool:
        """Return True if the configuration lists the file as a dump, whatever it holds."""
        outputs = [recipe.output for recipe in self.snapshots.values() if not recipe.lister]
        return self._matches(self.include, path) or self._relative(path) in (*self.dumps, *outputs)

    def excludes(self, path: str) -> bool:
        return self._matches(self.exclude, path)

    def _relative(self, path: str) -> str:
        return path.removeprefix(f"{self.folder}/") if self.folder else path

    def _matches(self, patterns: Iterable[str], path: str) -> bool:
        """Return True if one of the globs matches the path or a folder above it."""
        return any(is_under(self._relative(path), pattern) for pattern in patterns)


def suggestion(word: str, choices: Collection[str]) -> str:
    """Return advice for a misspelt word: the closest choice, or else all of them."""
    close = difflib.get_close_matches(str(word), list(choices), 1, 0.5)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
