from typing import Annotated

import typer

from graphdiff.cli import terminal
from graphdiff.git import sources


def run(
    file: Annotated[str, typer.Argument(metavar="FILE", help=sources.HELP)],
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", callback=terminal.replaceable, help="Write it here.")
    ] = None,
) -> None:
    """Print a model's graph as stable DOT, with no addresses."""
    from graphdiff.formats.dot import stable_writer

    with terminal.showing_progress():
        text = stable_writer.render(sources.read_sources(file)[0])
    terminal.emit(text, output)
