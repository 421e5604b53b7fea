"""Find and read the configuration file."""

import os
import posixpath
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from graphdiff.config.model import Config
from graphdiff.config.toml import parse_toml
from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes

FILE_NAMES = ("graphdiff.toml", "pyproject.toml")


def config_in(folder: str, read: Callable[[str], bytes | None]) -> Config | None:
    """Return this folder's own configuration, if any. `read` returns a file's bytes, or None if it is absent."""
    for name in FILE_NAMES:
        path = posixpath.join(folder, name)
        data = read(path)
        if data is not None and (config := _parse_config(data, path, folder)):
            return config
    return None


def nearest_config(*starts: str) -> Config:
    """Return the first configuration above these folders or the current one, looking up to a repository's root."""
    for start in (*starts, os.curdir):
        here = Path(os.path.abspath(start))
        for folder in (here, *here.parents):
            if config := config_in(str(folder), lambda path: read_bytes(path) if os.path.isfile(path) else None):
                return config
            if (folder / ".git").exists():
                break
    return Config(os.getcwd())


def load_config(path: str) -> Config:
    if config := _parse_config(read_bytes(path), path, os.path.dirname(os.path.abspath(path))):
        return config
    raise GraphdiffError("has no [tool.graphdiff] table", path)


def from_table(table: Mapping[str, Any]) -> Config:
    return _validate(table, "", "<config>", "") if table else Config()


def table_path(document: Mapping[str, Any], path: str) -> tuple[str, ...]:
    """Return the keys under which a TOML file holds graphdiff's table: none if that is the whole file."""
    tools = document.get("tool")
    is_nested = len(document) == 1 and isinstance(tools, dict) and "graphdiff" in tools
    return ("tool", "graphdiff") if is_nested or os.path.basename(path) == "pyproject.toml" else ()


def _parse_config(data: bytes, path: str, folder: str) -> Config | None:
    """Return a file's configuration, or None for a pyproject.toml that has none."""
    if os.path.basename(path) == "pyproject.toml" and b"graphdiff" not in data:  # its faults are not ours to report
        return None
    table = parse_toml(data, path)
    for key in table_path(table, path):
        if not isinstance(table, dict) or key not in table:
            return None
        table = table[key]
    return _validate(table, folder, path, data.decode(errors="replace"))


def _validate(table: Any, folder: str, source: str, text: str) -> Config:
    """Return the table's configuration, or raise an error with the line of `text` that holds the key at fault."""
    from graphdiff.config.schema import InvalidKeyError, to_config

    try:
        return to_config(table, folder)
    except InvalidKeyError as error:
        key, cause = error.args
    start = max(text.find("[tool.graphdiff"), 0)
    found = re.compile(rf"(?<![\w-]){re.escape(key)}[\"']?\s*[=\].]").search(text, start)
    raise GraphdiffError(cause, source, text.count("\n", 0, found.start()) + 1 if found else None)
