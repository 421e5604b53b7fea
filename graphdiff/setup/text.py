"""Read and extend the text of a file that people edit."""

import re
from pathlib import Path

from graphdiff import shell
from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes


def text_of(file: Path) -> str:
    """Return the file's text, which is empty if there is no such file."""
    name = shell.relative(str(file))
    try:
        return read_bytes(name).decode() if file.exists() else ""
    except UnicodeDecodeError:
        raise GraphdiffError("is not UTF-8", name) from None


def with_line_endings_of(original: str, text: str) -> str:
    return re.sub(r"(?<!\r)\n", "\r\n", text) if "\r\n" in original else text


def append_lines(text: str, lines: str) -> str:
    return text + with_line_endings_of(text, lines if not text or text.endswith("\n") else f"\n{lines}")
