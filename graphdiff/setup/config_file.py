"""Edit the current folder's configuration with tomlkit, which keeps comments and layout."""

import contextlib
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table

from graphdiff.config.loading import config_in, table_path
from graphdiff.config.model import Config
from graphdiff.config.toml import parse_toml
from graphdiff.errors import GraphdiffError
from graphdiff.setup.text import append_lines, with_line_endings_of


def parse_config(file: Path, text: str) -> Config:
    return config_in("", {file.name: text.encode()}.get) or Config()


def with_settings(file: Path, text: str, settings: dict[str, Any], what: str) -> str:
    """Return the file's text with the settings merged into graphdiff's table. `what` names them in an error."""
    for key in reversed(table_path(parse_toml(text.encode(), file.name), file.name)):
        settings = {key: settings}
    # New tables go at the end if they can, since tomlkit would put them between the next table and its comment.
    for edit in (_append_settings, _insert_settings):
        with contextlib.suppress(TOMLKitError, GraphdiffError, ValueError, TypeError):
            expected = parse_toml(text.encode(), file.name)
            _merge(expected, settings)
            new = with_line_endings_of(text, edit(append_lines(text, ""), settings))
            if parse_toml(new.encode(), file.name) == expected:
                return new
    raise GraphdiffError(f"cannot take {what} by hand", file.name)


def _append_settings(text: str, settings: dict[str, Any]) -> str:
    return text + ("\n" if text.strip() else "") + tomlkit.dumps(settings)


def _insert_settings(text: str, settings: dict[str, Any]) -> str:
    mark = "\ufeff" if text.startswith("\ufeff") else ""  # tomlkit refuses a byte order mark
    document = tomlkit.parse(text.removeprefix(mark))
    _merge(document, settings)
    return mark + document.as_string()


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
