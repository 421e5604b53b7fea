import contextlib
from dataclasses import replace
from enum import StrEnum
from typing import Annotated

import typer

from graphdiff.cli import terminal
from graphdiff.git import sources


class Level(StrEnum):
    info = "info"
    warning = "warning"
    error = "error"
    never = "never"


Paths = Annotated[
    list[str] | None, typer.Argument(metavar="PATH", help="Only these files or folders. Default: every model.")
]
Base = Annotated[str | None, typer.Option(metavar="REV", help="Compare with the merge base of REV, not with HEAD.")]
Staged = Annotated[bool, typer.Option("--staged", help="Take the index, not the working tree.")]
Old = Annotated[str | None, typer.Option(metavar="FILE", help=f"Compare two files instead. {sources.HELP}")]
New = Annotated[str | None, typer.Option(metavar="FILE", help="The new file, with --old.")]
ModelOption = Annotated[
    str | None,
    typer.Option("--model", metavar="MODEL", help="Record from the code: MODULE:FUNCTION, 'SCRIPT.py ARGS' or a name."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="SHAPE", help="If MODEL gives no inputs: 2x3x224x224 or 2x16:int64. Repeatable."),
]
FailOn = Annotated[Level | None, typer.Option(help="The least severity that fails. Default: error, or as configured.")]


def run(
    paths: Paths = None,
    base: Base = None,
    head: Annotated[
        str | None,
        typer.Option(metavar="REV", help="Judge this revision, not the working tree. Default base: its parent."),
    ] = None,
    staged: Staged = False,
    old: Old = None,
    new: New = None,
    fail_on: FailOn = None,
    model: ModelOption = None,
    inputs: Inputs = None,
    format: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
    everything: terminal.AllOption = False,
    opens: terminal.OpenOption = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="In text, print nothing if no model changed.")] = False,
) -> None:
    """Hold the models that changed in git to the rules. Exits with 0 if they pass, and 1 if not."""
    from graphdiff.gate.scope import Scope
    from graphdiff.gate.weighing import exit_code
    from graphdiff.overview import Overview
    from graphdiff.report import checks, folded

    name, output = terminal.destination(format, output, opens)
    terminal.protect_inputs(output, old, new, *(paths or ()))
    scope = Scope(
        paths or [], base, staged, old, new, fail_on and fail_on.value, head, model=model, inputs=inputs or ()
    )
    with terminal.showing_progress(), contextlib.closing(scope.repository):  # a page reads lines of source from git
        verdict = scope.verdict()
        if quiet and name == "text":  # in a stopped commit, the snapshot hook has just told these edits
            verdict.stale = [replace(stale, analysis=None) for stale in verdict.stale]
        report = checks.render(verdict, name, terminal.wants_colour(output), everything)
    if verdict.has_news or not quiet or name != "text":
        terminal.mention_cache(scope.cached_sides)
        terminal.emit(report, output)
    if name != "text" or output:
        for fault in Overview.of(verdict).faults:
            terminal.complain(folded.fault_text(fault))
    if opens:
        terminal.open_in_browser(output)
    raise typer.Exit(exit_code(verdict))
