"""Register the commands, run one, and turn any error into one message and exit code 2."""

import gc
import io
import os
import sys
import warnings
from typing import Annotated

import typer

from graphdiff.api import collector_paused
from graphdiff.cli import accept, canon, check, convert, diff, git_diff, init, log, merge_driver, show, snapshot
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
app.command("diff", cls=PlainValuesCommand)(diff.run)
app.command("show", cls=PlainValuesCommand)(show.run)
app.command("canon", cls=PlainValuesCommand)(canon.run)
app.command("check", cls=PlainValuesCommand)(check.run)
app.command("accept", cls=PlainValuesCommand)(accept.run)
app.command("convert", cls=PlainValuesCommand)(convert.run)
app.command("log", cls=PlainValuesCommand)(log.run)
app.command("snapshot", cls=PlainValuesCommand)(snapshot.run)
app.command("init", cls=PlainValuesCommand)(init.run)
app.command("merge-driver", cls=PlainValuesCommand, hidden=True)(merge_driver.run)
# A dump's name may start with a dash, and git puts no `--` before it.
app.command(
    "git-diff",
    cls=PlainValuesCommand,
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
)(git_diff.run)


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
    """Tell what changed in a neural network, from two dumps of its graph.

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
        with collector_paused():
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
