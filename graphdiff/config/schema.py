"""The keys that a configuration may hold, each with the function that validates and converts its value."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import msgspec

from graphdiff.config.model import Config, Recipe, suggestion
from graphdiff.errors import GraphdiffError
from graphdiff.graph.example import Example, parse_example
from graphdiff.graph.recording import Recording, chosen_scenarios
from graphdiff.graph.target import is_recipe, parse_target
from graphdiff.rules.judge import RULES
from graphdiff.rules.policy import Growth, Policy
from graphdiff.rules.violation import LEVELS

_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?([KMBGT%]?)", re.I)
_MULTIPLES = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9, "G": 10**9, "T": 10**12}
_RULE_IDS = tuple(rule.id for rule in RULES)

_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Converter = Callable[[str, Any], Any]  # takes a key and its value


class InvalidKeyError(Exception):
    """Its two arguments are the key at fault, by which the line is found, and the message."""


def to_config(table: Any, folder: str) -> Config:
    """Return the configuration that a TOML table describes, or raise `InvalidKeyError`."""
    policy = _convert_table("graphdiff", table, _FILE_KEYS)
    include, exclude = (tuple(map(posixpath.normpath, policy.pop(key, ()))) for key in ("include", "exclude"))
    shared = policy.pop("shared_paths", ())
    dumps = {
        posixpath.normpath(pattern): _convert_table(pattern, entry, _POLICY_KEYS)
        for pattern, entry in policy.pop("dumps", {}).items()
    }
    tables = policy.pop("snapshots", {}).items()
    recipes = {own: recipe for name, entry in tables for own, recipe in _to_recipes(name, entry).items()}
    outputs = Counter(recipe.output for recipe in recipes.values())
    for name, recipe in recipes.items():
        if recipe.output and outputs[recipe.output] > 1:
            raise InvalidKeyError(name, f"two snapshots have the output {recipe.output}")
    return Config(folder, Policy().updated(policy), include, exclude, dumps, recipes, shared)


def parse_count(value: Any, examples: str) -> int:
    """Return the number that a value such as "25M" stands for, or raise a `ValueError` that shows the examples."""
    return round(_parse_amount(value, examples).amount)


def _parse_amount(value: Any, examples: str) -> Growth:
    """Parse a count, or a percentage if the examples show one."""
    found = _AMOUNT.fullmatch(str(value))
    if not found or (found[2] == "%" and "%" not in examples) or (not found[2] and float(found[1]) % 1):
        raise ValueError(f"write it as {examples}")
    return Growth(float(found[1]) * _MULTIPLES.get(found[2].upper(), 1), found[2] == "%")


def _parse_choice(value: Any, choices: Collection[str]) -> Any:
    if value not in choices:
        raise ValueError(suggestion(value, choices))
    return value


def _to_recipes(name: str, table: Any) -> dict[str, Recipe]:
    """Return the recipes that a table stands for, by their names."""
    settings = _convert_table(name, table, _SNAPSHOT_KEYS)
    model, output, is_stored = settings.pop("model", ""), settings.pop("output", ""), settings.pop("store", True)
    if not isinstance(model, str) or not is_recipe(model):
        raise InvalidKeyError(name, f'snapshot {name} needs model = "package.module:function", or "script.py"')
    if output and not is_stored:
        raise InvalidKeyError(name, f"{name} is not stored, so it can have no output")
    inputs, each = settings.pop("input", ()), settings.pop("each", None)
    output = posixpath.normpath(output or (f"{name}.dot" if each is None else name)) if is_stored else ""
    recipe = Recipe(model, output, Recording(**settings), inputs=inputs, lister=each if isinstance(each, str) else "")
    try:
        parse_target(model).arguments()
        return {name: recipe} if each is None or recipe.lister else recipe.members(name, each)
    except ValueError as error:
        raise InvalidKeyError(name, f"snapshot {name}: {error}") from None


def _parse_inputs(value: Any, _: object) -> tuple[Example, ...]:
    try:
        return tuple(parse_example(str(text)) for text in (value if isinstance(value, list) else [value]))
    except GraphdiffError:
        raise ValueError('write it as "2x3x224x224", or as ["ids=2x16:int64", "mask=2x16:bool"]') from None


def _parse_shared_paths(value: Any, _: object) -> tuple[str, ...]:
    if isinstance(value, list) and all(isinstance(path, str) for path in value):
        paths = tuple(map(posixpath.normpath, value))
        if not any(path == "." or posixpath.isabs(path) for path in paths):
            return paths
    raise ValueError('name ignored folders or files from this file\'s folder, as in ["data"]')


def _convert_table(name: str, table: Any, keys: Mapping[str, _Converter], noun: str = "key") -> dict[str, Any]:
    """Return a table's converted values, by field name if they are settings. An unknown key is reported first."""
    for key in _TABLE(name, table):
        if key not in keys:
            hint = "it is a rule, and goes under `rules`" if key in _RULE_IDS else suggestion(key, keys)
            raise InvalidKeyError(key, f"unknown {noun} {key!r}; {hint}")
    return {key if key in _RULE_IDS else key.replace("-", "_"): keys[key](key, value) for key, value in table.items()}


def _typed(annotation: Any, expected: str) -> _Converter:
    """Return a converter that checks a value's type. `expected` finishes the sentence "KEY must be"."""

    def convert(key: str, value: Any) -> Any:
        try:
            return msgspec.convert(value, annotation)
        except msgspec.ValidationError:
            raise InvalidKeyError(key, f"{key} must be {expected}") from None

    return convert


def _parsed(parse: Callable[[Any, Any], Any], allowed: Any) -> _Converter:
    """Return a converter that calls `parse(value, allowed)`, and passes on the advice in its `ValueError`."""

    def convert(key: str, value: Any) -> Any:
        try:
            return parse(value, allowed)
        except ValueError as error:
            raise InvalidKeyError(key, f"{key} cannot be {value!r}; {error}") from None

    return convert


_TABLE = _typed(dict[str, Any], "a table")
_PATTERNS = _typed(tuple[_Text, ...], "a list of patterns in quotes")
_FLAG = _typed(bool, "true or false")

_RULE_KEYS = dict.fromkeys(_RULE_IDS, _parsed(_parse_choice, LEVELS[:-1]))
_POLICY_KEYS: dict[str, _Converter] = {
    "rules": lambda key, table: _convert_table(key, table, _RULE_KEYS, "rule"),
    "fail-on": _parsed(_parse_choice, LEVELS[1:]),
    "max-parameters": _parsed(parse_count, '25_000_000 or "25M"'),
    "max-growth": _parsed(_parse_amount, '"10%", "2M" or 2_000_000'),
    "max-flops": _parsed(parse_count, '4_000_000_000 or "4G"'),
    "max-flops-growth": _parsed(_parse_amount, '"10%", "500M" or 500_000_000'),
    "run": _FLAG,
    "max-distance": _typed(Annotated[float, msgspec.Meta(ge=0, le=1e30)], "a number such as 0.01"),
    "ignore-modules": _PATTERNS,
    "protected-modules": _PATTERNS,
}
_FILE_KEYS = _POLICY_KEYS | {"include": _PATTERNS, "exclude": _PATTERNS, "dumps": _TABLE, "snapshots": _TABLE}
_FILE_KEYS["shared-paths"] = _parsed(_parse_shared_paths, None)
_SNAPSHOT_KEYS: dict[str, _Converter] = {  # all but the first five are fields of `Recording`
    "model": lambda key, value: value,
    "output": _typed(_Text, "a path"),
    "store": _FLAG,
    "input": _parsed(_parse_inputs, None),
    "each": _typed(
        Annotated[str, msgspec.Meta(pattern=":")] | list[Any] | dict[str, Any],
        'a list of arguments, a table of them by name, or "module:function" that returns either',
    ),
    "mode": _parsed(_parse_choice, ("eval", "train")),
    "seed": _typed(Annotated[int, msgspec.Meta(ge=0, lt=2**32)], "a whole number from 0 to 4294967295"),
    "opaque": _PATTERNS,
    "probe": _FLAG,
    "scenarios": _parsed(
        lambda value, _: chosen_scenarios(value if isinstance(value, bool | list) else str(value)), None
    ),
    "scenario-limit": _parsed(parse_count, '200_000_000_000 or "200G"'),
    "probe-limit": _parsed(parse_count, '2_000_000_000 or "2B"'),
}
