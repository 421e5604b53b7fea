"""Paths and commands as the user's platform writes them."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence

from graphdiff.redaction import redacted, with_references


def relative(path: str, start: str = os.curdir) -> str:
    """Return a path from `start`. On Windows, a path on another drive stays whole."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)


def command_line(words: Sequence[str]) -> str:
    """Return the words as one command, quoted for this platform's shell. It names secrets by their variables."""
    return " ".join(map(_word, words))


def _word(word: str) -> str:
    quote = _windows_word if os.name == "nt" else shlex.quote
    if word == redacted(word):
        return quote(word)
    word, _ = with_references(word)
    if not word.startswith("${HOME}"):
        return quote(word)
    rest = word.removeprefix("${HOME}")
    if os.name == "nt":
        return quote(f"%USERPROFILE%{rest}")
    return f"~/{quote(rest[1:])}" if rest[1:] else "~"


def _windows_word(word: str) -> str:
    """Quote a word for cmd.exe and PowerShell, which act on characters that list2cmdline leaves bare."""
    written = subprocess.list2cmdline([word])
    if written.startswith('"') or not re.search(r"[&|<>^(){};,'@#]", word):
        return written
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", written) + '"'  # a last backslash would escape the quote
