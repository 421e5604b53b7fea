"""Add a model to the configuration."""

import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path

from graphdiff.config.model import Recipe
from graphdiff.files import read_bytes, read_head
from graphdiff.formats.dot.stable_reader import VERSION_KEY
from graphdiff.formats.reader import HEAD_BYTES
from graphdiff.record.models import Model
from graphdiff.record.recorder import Recorded, Recorder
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
    """Return a name for the model's snapshot that no other snapshot and no other file has."""
    module, _, function = model.rpartition(":")
    last = re.split(r"[./\\]", module.removesuffix(".py"))[-1]
    short, long = (re.sub(r"[^A-Za-z0-9_-]", "-", name) for name in (last or "model", f"{last}-{function}"))
    names = itertools.chain([short, long], (f"{long}-{number}" for number in itertools.count(2)))
    return next(n for n in names if n not in taken and f"{n}.dot" not in taken and _is_usable(f"{n}.dot", model))


def _is_usable(path: str, model: str) -> bool:
    """Return True if there is no such file, or if it is this very model's snapshot, as an interrupted `init` leaves."""
    if not os.path.isfile(path) or VERSION_KEY.encode() not in read_head(path, HEAD_BYTES):
        return not os.path.lexists(path)
    with Recorder(None, echo_after=0) as recorder:
        (recorded,) = recorder.record_on_disk([Model(model, Recipe(model, path))], None)
    return isinstance(recorded, Recorded) and recorded.dot.encode() == read_bytes(path)
