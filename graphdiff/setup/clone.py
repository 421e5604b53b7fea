"""What git has to know: how to check out the launcher, and where the project's Python is."""

import re
import sys
from pathlib import Path

from graphdiff.git.repository import Repository
from graphdiff.record.interpreter import SETTING
from graphdiff.setup.launcher import LAUNCHER
from graphdiff.setup.text import append_lines

# A repository may still name a merge driver that graphdiff does not have. git then leaves a conflict without markers.
_DRIVER_SETTING = "merge.graphdiff.driver"
_DRIVER_LINE = re.compile(r'^(?:"(?:[^"\\\n]|\\.)*"|[^\s#]\S*)[ \t]+merge=graphdiff[ \t]*(?:\r?\n|\Z)', re.M)
_DRIVER_ATTRIBUTE = re.compile(r"^([^#\n].*?)[ \t]+merge=graphdiff(?!\S)", re.M)


def with_attributes(text: str) -> str:
    """Return the text of .gitattributes with the line for the launcher, and without the merge driver."""
    text = _DRIVER_LINE.sub("", text)
    text = _DRIVER_ATTRIBUTE.sub(r"\1", text)
    line = f"/{LAUNCHER} text eol=lf"  # the launcher is a shell script, which a checkout with CRLF would break
    if any(old.startswith(line) for old in text.splitlines()):
        return text
    return append_lines(text, line + "\n")


def configure(repository: Repository) -> list[str]:
    """Name this machine's Python in the clone's git configuration, and return a line about each setting."""
    python = Path(sys.executable).as_posix()
    is_set = repository.line("config", "--local", SETTING) == python
    if not is_set:
        repository.run("config", "--local", "--replace-all", SETTING, python)
    lines = [f"{'kept' if is_set else 'set':8} {SETTING} in this clone's git configuration"]
    if "graphdiff merge-driver" in (repository.line("config", "--local", _DRIVER_SETTING) or ""):
        repository.run("config", "--local", "--unset-all", _DRIVER_SETTING)
        lines.append(f"removed  {_DRIVER_SETTING} from this clone's git configuration")
    return lines
