from typing import Annotated

import typer

from graphdiff.cli import sources, terminal


def run(
    file: Annotated[str, typer.Argument(metavar="FILE", help=sources.HELP)],
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="Write it here.")] = None,
) -> None:
    """Print a dump as stable DOT, with no addresses."""
    from graphdiff.report import stable

    with terminal.showing_progress():
        text = stable.render(sources.read_sources(file)[0])
    terminal.emit(text, output)
