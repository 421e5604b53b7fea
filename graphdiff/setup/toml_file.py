"""Edit TOML with tomlkit, which keeps comments and layout."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from graphdiff.config.toml import parse_toml
from graphdiff.errors import GraphdiffError
from graphdiff.setup.text import append_lines, with_line_endings_of


def edit_toml(text: str, name: str, edit: Callable[[Any], None], tables: dict[str, Any]) -> str | None:
    """Return the text after `edit` has changed its parsed document, or None if it cannot be written so.

    If appending `tables` has the same effect, that is done. tomlkit would put them between a table and its comment.
    """
    expected = parse_toml(text.encode(), name)
    edit(expected)
    whole = append_lines(text, "")
    for attempt in (partial(_appended, whole, tables), partial(_edited, whole, edit)):
        with contextlib.suppress(TOMLKitError, GraphdiffError, ValueError, TypeError):
            new = with_line_endings_of(text, attempt())
            if parse_toml(new.encode(), name) == expected:
                return new
    return None


def nested(keys: Sequence[str], table: dict[str, Any]) -> dict[str, Any]:
    return {keys[0]: nested(keys[1:], table)} if keys else table


def _appended(text: str, tables: dict[str, Any]) -> str:
    return text + ("\n" if text.strip() else "") + tomlkit.dumps(tables)


def _edited(text: str, edit: Callable[[Any], None]) -> str:
    mark = "\ufeff" if text.startswith("\ufeff") else ""  # tomlkit refuses a byte order mark
    document = tomlkit.parse(text.removeprefix(mark))
    edit(document)
    return mark + document.as_string()
