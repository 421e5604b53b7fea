"""Where output goes: colour, files, messages and progress."""

import contextlib
import os
import sys
import threading
from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import Annotated

import typer

from graphdiff import progress
from graphdiff.errors import GraphdiffError
from graphdiff.files import protect_weights, write_atomically
from graphdiff.report.formats import EXTENSIONS
from graphdiff.report.inert import printable

SAME, DIFFERS, TROUBLE = 0, 1, 2

_PATIENCE_SECONDS = 1.0


class Format(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"
    html = "html"
    dot = "dot"
    svg = "svg"


def replaceable(output: str | None) -> str | None:
    """Return the value of `-o`. A file that must not be replaced is refused here, before any slow work."""
    if output and output != "-":
        protect_weights(output)
    return output


FormatOption = Annotated[Format | None, typer.Option(help="Default: by the extension of -o, else text.")]
OutputOption = Annotated[
    str | None, typer.Option("--output", "-o", metavar="FILE", callback=replaceable, help="Write the report here.")
]
OpenOption = Annotated[bool, typer.Option("--open", help="Show the HTML report in the browser.")]
AllOption = Annotated[bool, typer.Option("--all", help="In text, list every changed node.")]


def chosen_format(given: str | None, output: str | None) -> str:
    """Return the format that was given, or else the one that goes with the output's extension."""
    extension = os.path.splitext(output or "")[1].lower()
    if not given and extension not in EXTENSIONS:
        known = " ".join(filter(None, EXTENSIONS))
        raise GraphdiffError(f"no format goes with {extension}; use one of {known}, or give --format", output)
    return str(given or EXTENSIONS[extension])


def destination(given: str | None, output: str | None, opens: bool) -> tuple[str, str | None]:
    """Return the report's format and file. A page that is only to be opened goes to a temporary file."""
    if not opens:
        return chosen_format(given, output), output
    if output == "-" or ((given or output) and chosen_format(given, output) != "html"):
        raise GraphdiffError("--open shows an HTML file; it goes with no other format")
    import tempfile

    return "html", output or os.path.join(tempfile.mkdtemp(prefix="graphdiff-"), "report.html")


def open_in_browser(output: str | None) -> None:
    import webbrowser
    from pathlib import Path

    if output and not webbrowser.open(Path(output).resolve().as_uri()):
        complain(f"no browser could be started; the report is {output}", "note")


def wants_colour(output: str | None = None) -> bool:
    if output not in (None, "-") or os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


def emit(text: str, output: str | None = None) -> None:
    """Write text to a file, or to standard output."""
    if output is not None and output != "-":
        write_atomically(output, text)
        return
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as with `| head`; the exit code still counts
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        raise GraphdiffError(f"cannot be written: {error.strerror}", "standard output") from None


def protect_inputs(output: str | None, *inputs: str | None) -> None:
    """Raise GraphdiffError if the report would be written over one of the inputs."""
    for path in filter(None, inputs):
        if output and os.path.isfile(output) and os.path.isfile(path) and os.path.samefile(output, path):
            raise GraphdiffError("is one of the inputs; the report would overwrite it", output)


def complain(message: str, level: str = "error") -> None:
    """Print one message to standard error."""
    print(f"graphdiff: {level}: {printable(message)}", file=sys.stderr)


def mention_cache(sides: Collection[str]) -> None:
    if sides and os.environ.get("GRAPHDIFF_DEBUG"):
        complain(f"taken from the cache: {', '.join(sides)}. GRAPHDIFF_NO_CACHE=1 records afresh.", "note")


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """On a terminal, show a spinner once the work has taken a second."""
    if not sys.stderr.isatty():
        yield
        return
    steps, done = ["working"], threading.Event()

    def spin() -> None:
        if done.wait(_PATIENCE_SECONDS):
            return
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("") as status:
            while not done.is_set():
                lines = "\n  ".join(map(printable, steps[-1].split("\n")))
                status.update(Text(lines, no_wrap=True, overflow="ellipsis"))
                done.wait(0.1)

    thread = threading.Thread(target=spin, daemon=True)
    token = progress.listener.set(steps.append)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        progress.listener.reset(token)
