"""Add a model to the configuration."""

import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path

from graphdiff.config.model import Recipe
from graphdiff.setup.config_file import parse_config, with_settings
from graphdiff.setup.text import text_of


def config_file() -> Path:
    """Return the current folder's configuration file, which need not exist yet."""
    own, shared = Path("graphdiff.toml"), Path("pyproject.toml")
    return shared if shared.exists() and not own.exists() else own


def with_model(model: str, taken: Collection[str]) -> tuple[Path, str, Recipe]:
    """Return the configuration file, its text with the model, and the recipe. `taken` holds names and outputs."""
    file = config_file()
    name = _free_name(model, taken)
    settings = {"snapshots": {name: {"model": model, "output": f"{name}.dot"}}}
    text = with_settings(file, text_of(file), settings, "the model; add it")
    return file, text, parse_config(file, text).snapshots[name]


def _free_name(model: str, taken: Collection[str]) -> str:
    """Return a name for the model's snapshot that no other snapshot or file has."""
    module, _, function = model.rpartition(":")
    last = re.split(r"[./\\]", module.removesuffix(".py"))[-1]
    short, long = (re.sub(r"[^A-Za-z0-9_-]", "-", name) for name in (last or "model", f"{last}-{function}"))
    names = itertools.chain([short, long], (f"{long}-{number}" for number in itertools.count(2)))
    return next(n for n in names if n not in taken and f"{n}.dot" not in taken and not os.path.lexists(f"{n}.dot"))
