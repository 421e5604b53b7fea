"""What git has to know: which files are snapshots, how to merge them, and where the project's Python is."""

import json
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from graphdiff.git.repository import Repository
from graphdiff.record.interpreter import SETTING
from graphdiff.setup.launcher import LAUNCHER
from graphdiff.setup.text import append_lines


def with_attributes(text: str, snapshots: Iterable[str]) -> str:
    """Return the text of .gitattributes with the lines for the launcher and the snapshots."""
    # The launcher is a shell script, which a checkout with CRLF would break.
    lines = [f"/{LAUNCHER} text eol=lf", *(f"{_attribute_pattern(path)} merge=graphdiff" for path in snapshots)]
    missing = [line for line in lines if not any(old.startswith(line) for old in text.splitlines())]
    return append_lines(text, "\n".join(missing) + "\n") if missing else text


def configure(repository: Repository) -> list[str]:
    """Name this machine's Python in the clone's git configuration, and return a line about each setting."""
    python = Path(sys.executable).as_posix()
    driver = f"{shlex.quote(python).replace('%', '%%')} -P -m graphdiff merge-driver -- %A %B %P"
    lines = []
    for key, value in {SETTING: python, "merge.graphdiff.driver": driver}.items():
        is_set = repository.line("config", "--local", key) == value
        if not is_set:
            repository.run("config", "--local", "--replace-all", key, value)
        lines.append(f"{'kept' if is_set else 'set':8} {key} in this clone's git configuration")
    return lines


def _attribute_pattern(path: str) -> str:
    """Return the .gitattributes pattern that matches only this path."""
    pattern = "/" + re.sub(r"[*?\[\\]", r"\\\g<0>", path)
    return json.dumps(pattern, ensure_ascii=False) if re.search(r'[\s"]', path) else pattern
