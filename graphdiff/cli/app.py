"""Register the commands, run one, and turn any error into one message and exit code 2."""

import gc
import inspect
import io
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

from graphdiff.cli import accept, canon, check, convert, diff, git_diff, init, log, show, snapshot
from graphdiff.cli.limits import with_limits
from graphdiff.cli.plain_values import PlainValuesCommand, PlainValuesGroup
from graphdiff.cli.terminal import TROUBLE, complain
from graphdiff.errors import GraphdiffError, GraphdiffWarning
from graphdiff.version import __version__

app = typer.Typer(
    cls=PlainValuesGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(name: str, command: Callable[..., None], example: str, **settings: Any) -> None:
    """Register a command, whose help opens with an example."""
    about = inspect.getdoc(command) or ""
    text, summary = f"Example: graphdiff {example}\n\n{about}", re.split(r"(?<=\.)\s", about)[0]
    app.command(name, cls=PlainValuesCommand, help=text, short_help=summary, **settings)(command)


_add("diff", with_limits(diff.run), "diff --model model.py:example main")
_add("check", with_limits(check.run), "check --base main")
_add("accept", with_limits(accept.run), 'accept --reason "wider head"')
_add("convert", with_limits(convert.run), "convert old.pt -o new.pt --model model.py:example")
_add("show", with_limits(show.run), "show model.onnx")
_add("log", with_limits(log.run), "log model.dot")
_add("snapshot", snapshot.run, "snapshot model.py:example -o model.dot")
_add("init", init.run, "init model.py:example")
_add("canon", canon.run, "canon model.dot")
# A file's name may start with a dash, and git puts no `--` before it.
_add(
    "git-diff",
    git_diff.run,
    "git-diff old.dot new.dot",
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
)


@app.command("github-action", cls=PlainValuesCommand, hidden=True)
def _github_action() -> None:
    from graphdiff.github import action

    raise typer.Exit(action.run())


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"graphdiff {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Example: graphdiff diff --model model.py:example main

    Tell what changed in a neural network: whether it computes the same, where it first differs, and what was edited.

    Exit code 0: same, or passed. 1: differs, or failed. 2: trouble.
    """


def run() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # reports hold arrows, which a legacy code page lacks
            stream.reconfigure(encoding="utf-8", errors="replace")
    show_warning = warnings.showwarning
    warnings.simplefilter("always", GraphdiffWarning)
    warnings.showwarning = lambda message, category, *place: (
        complain(str(message), "warning") if category is GraphdiffWarning else show_warning(message, category, *place)
    )
    try:
        app(prog_name="graphdiff")
    except GraphdiffError as error:
        complain(str(error))
        sys.exit(TROUBLE)
    except OSError as error:  # such as a full disk, or no folder for temporary files
        complain(str(GraphdiffError(error.strerror or str(error), error.filename)))
        sys.exit(TROUBLE)
    except MemoryError:
        complain("out of memory")
        sys.exit(TROUBLE)
    except Exception as error:  # Python would exit with 1, which here means "differs"
        if os.environ.get("GRAPHDIFF_DEBUG"):
            raise
        complain(f"internal error, please report it ({type(error).__name__}: {error}); GRAPHDIFF_DEBUG=1 shows where")
        sys.exit(TROUBLE)
    finally:
        gc.freeze()  # Python would scan every object once more as it exits
