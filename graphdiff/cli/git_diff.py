import os
from typing import Annotated

import typer

from graphdiff.analysis import analyse
from graphdiff.cli import terminal
from graphdiff.errors import GraphdiffError
from graphdiff.formats import read_file
from graphdiff.formats.model_file import FileOnDisk
from graphdiff.graph.model import Graph
from graphdiff.report import formats
from graphdiff.report.inert import printable
from graphdiff.report.summary import Summary


def run(arguments: Annotated[list[str], typer.Argument(metavar="ARGUMENTS...", help="As git gives them.")]) -> None:
    """Be the driver for `git diff`, or the tool for `git difftool`. Exits with 0, since git stops at anything else."""
    if len(arguments) == 1:
        terminal.emit(f"{printable(arguments[0])}   unmerged\n\n")
        return
    if len(arguments) == 2:
        (old, new), name = arguments, os.environ.get("BASE") or arguments[1]  # difftool exports the path as BASE
    elif len(arguments) in (7, 8, 9):
        old, new, name = arguments[1], arguments[4], " → ".join(dict.fromkeys([arguments[0], *arguments[7:8]]))
    else:
        raise GraphdiffError(f"git gives 1, 2, 7 or 9 arguments, not {len(arguments)}; for two files, use `diff`")
    is_paged = os.environ.get("GIT_PAGER_IN_USE") == "true" and not os.environ.get("NO_COLOR")
    try:
        summary = Summary(analyse(_read(old, f"a/{name}"), _read(new, f"b/{name}"), name))
        terminal.emit(formats.render(summary, "text", is_paged or terminal.wants_colour()) + "\n")
    except GraphdiffError as error:
        terminal.emit(f"{printable(str(error))}\n(git diff --no-ext-diff shows the text)\n\n")


def _read(path: str, source: str) -> Graph | None:
    return None if path in ("/dev/null", os.devnull) else read_file(FileOnDisk(path, source, has_folder=False))
