"""Add settings to graphdiff's configuration."""

import os
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table

from graphdiff import shell
from graphdiff.config.loading import config_in, table_path
from graphdiff.config.model import Config
from graphdiff.config.toml import parse_toml
from graphdiff.errors import GraphdiffError
from graphdiff.setup.toml_file import edit_toml, nested


def config_file(folder: str = os.curdir) -> Path:
    """Return a folder's configuration file, which need not exist yet."""
    own, shared = (Path(folder).resolve() / name for name in ("graphdiff.toml", "pyproject.toml"))
    return shared if shared.exists() and not own.exists() else own


def parse_config(file: Path, text: str) -> Config:
    return config_in("", {file.name: text.encode()}.get) or Config()


def with_settings(file: Path, text: str, settings: dict[str, Any], what: str) -> str:
    """Return the file's text with the settings merged into graphdiff's table. `what` names them in an error."""
    name = shell.relative(str(file))
    tables = nested(table_path(parse_toml(text.encode(), name), name), settings)
    try:
        new = edit_toml(text, name, lambda document: _merge(document, tables), tables)
    except (TypeError, AttributeError):  # a key holds another type
        new = None
    if new is None:
        raise GraphdiffError(f"cannot take {what} by hand", name)
    return new


def _merge(table: Any, additions: dict[str, Any]) -> None:
    """Add to a table in place: lists are extended, and tables are merged."""
    # A new key goes first, since a comment at a table's end is about the next table. Tables can lie in pieces.
    pieces = [piece for piece in getattr(table, "_tables", [table]) if isinstance(piece, Table)]
    bodies = [piece.value.body for piece in pieces if not piece.is_super_table()]
    bodies += [table.body] if isinstance(table, tomlkit.TOMLDocument) else []
    for key, value in additions.items():
        if key in table and isinstance(value, dict):
            _merge(table[key], value)
        elif key in table:
            table[key].extend(value)
        elif bodies and isinstance(value, list):
            bodies[0][:0] = tomlkit.parse(tomlkit.dumps({key: value})).body
        else:
            table[key] = value
