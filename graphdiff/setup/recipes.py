"""Add a model to the configuration."""

import itertools
import os
import re
import warnings
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphdiff.config.model import Recipe
from graphdiff.errors import GraphdiffWarning
from graphdiff.files import read_bytes, read_head
from graphdiff.formats.dot.stable_reader import VERSION_KEY
from graphdiff.formats.reader import HEAD_BYTES
from graphdiff.graph.example import Example
from graphdiff.graph.target import Target
from graphdiff.record.models import Model, checked_target
from graphdiff.record.recorder import Recorded, Recorder
from graphdiff.record.staleness import snapshot_text
from graphdiff.redaction import MASK, redacted_for_storing, with_references
from graphdiff.setup.config_file import config_file, parse_config, with_settings
from graphdiff.setup.text import text_of


def with_model(model: str, taken: Collection[str], inputs: tuple[Example, ...] = ()) -> tuple[Path, str, Recipe]:
    """Return the configuration file, its text with the model, and the recipe. `taken` holds names and outputs."""
    file = config_file()
    model, lacking = with_references(model)
    os.environ.update(lacking)  # for the first snapshot
    if lacking:
        advice = f"{file.name} holds no secret; set {' and '.join(lacking)} wherever the model is built"
        warnings.warn(advice, GraphdiffWarning, stacklevel=2)
    name = _free_name(Recipe(model, "", inputs=inputs), taken)
    table: dict[str, Any] = {"model": model, "output": f"{name}.dot"}
    if inputs:
        table["input"] = list(map(str, inputs)) if inputs[1:] else str(inputs[0])
    text = with_settings(file, text_of(file), {"snapshots": {name: table}}, "the model; add it")
    return file, text, parse_config(file, text).snapshots[name]


def is_same_call(model: str, other: str) -> bool:
    """Return True if both call one function with the same arguments, whatever their spelling and their secrets."""
    first, second = _without_secrets(model), _without_secrets(other)
    return first[:2] == second[:2] and first.arguments() == second.arguments()


def _without_secrets(model: str) -> Target:
    return checked_target(redacted_for_storing(with_references(model)[0]))


def _free_name(recipe: Recipe, taken: Collection[str]) -> str:
    """Return a name for the model's snapshot that no other snapshot and no other file has."""
    target = _without_secrets(recipe.model)
    module = re.split(r"[./\\]", target.module.removesuffix(".py"))[-1]
    by_place, by_name = target.arguments()
    # In create_model("resnet18"), the argument says which model it is.
    texts = (value.rpartition("/")[2] for value in (*by_place, *by_name.values()) if type(value) is str)
    variant = "" if target.is_script else next((text[:60] for text in texts if MASK not in text), "")
    short, long = (
        re.sub(r"[^A-Za-z0-9_-]", "-", name).strip("-") or "model"
        for name in (variant or module, f"{module}-{variant or target.function}")
    )
    names = itertools.chain([short, long], (f"{long}-{number}" for number in itertools.count(2)))
    free = (name for name in names if name not in taken and f"{name}.dot" not in taken)
    return next(name for name in free if _is_usable(replace(recipe, output=f"{name}.dot")))


def _is_usable(recipe: Recipe) -> bool:
    """Return True if the output is absent, or is this very model's snapshot, as an interrupted `init` leaves."""
    path = recipe.output
    if not os.path.isfile(path) or VERSION_KEY.encode() not in read_head(path, HEAD_BYTES):
        return not os.path.lexists(path)
    with Recorder(None, echo_after=0) as recorder:
        (recorded,) = recorder.record_on_disk([Model(recipe.model, recipe, inputs=recipe.inputs)], None)
    return isinstance(recorded, Recorded) and snapshot_text(recorded.graph).encode() == read_bytes(path)
