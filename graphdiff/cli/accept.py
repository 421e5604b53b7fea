import os
from typing import TYPE_CHECKING, Annotated

import typer

from graphdiff import shell
from graphdiff.cli import terminal
from graphdiff.cli.check import Base, FailOn, Inputs, ModelOption, New, Old, Paths, Staged
from graphdiff.report.inert import printable

if TYPE_CHECKING:
    from graphdiff.gate.scope import Scope
    from graphdiff.verdict import Checked


def run(
    paths: Paths = None,
    base: Base = None,
    staged: Staged = False,
    model: ModelOption = None,
    inputs: Inputs = None,
    old: Old = None,
    new: New = None,
    fail_on: FailOn = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it is intended. Reviewers see this.")] = "",
) -> None:
    """Record that what `check` reports is intended. Commit the files that this writes with the change."""
    from graphdiff.gate import acceptances
    from graphdiff.gate.scope import Scope
    from graphdiff.overview import Overview
    from graphdiff.report import folded

    scope = Scope(paths or [], base, staged, old, new, fail_on and fail_on.value, model=model, inputs=inputs or ())
    with terminal.showing_progress():
        verdict = scope.verdict()
    if pending := [dump for dump in verdict.dumps if acceptances.to_accept(dump)]:
        _accept(scope, pending, reason)
    elif not verdict.unreadable and not verdict.stale:
        terminal.emit("Nothing to accept.\n")
        if not model and not old:
            advice = "after `check --model`, or `check --old` and `--new`, give `accept` the same options"
            terminal.complain(advice, "note")
    if reason and not pending and any(dump.accepted for dump in verdict.dumps):
        terminal.complain("the reason was not stored; delete the change's acceptance, and accept again", "warning")
    for fault in Overview.of(verdict).faults:
        terminal.complain(folded.fault_text(fault))
    for stale in verdict.stale:
        terminal.complain(stale.advice(), "warning")
    if verdict.unreadable:
        raise typer.Exit(terminal.TROUBLE)


def _accept(scope: "Scope", pending: list["Checked"], reason: str) -> None:
    from graphdiff.gate.acceptances import to_accept
    from graphdiff.overview import Overview, broken_rules
    from graphdiff.report import folded

    is_folded = Overview(pending).is_folded
    written, removed = scope.accept(pending, reason)
    breaches, root = [(dump, found) for dump in pending for found in to_accept(dump)], scope.repository.root
    if is_folded:
        lines = [f"accepted  {folded.rule_row(rule).one_line()}" for rule in broken_rules(breaches)]
    else:
        lines = [f"accepted  {dump.path}  {found.rule}  {found.message}" for dump, found in breaches]
    lines += ["", *(f"wrote    {files}" for files in _shown(root, written, is_folded))]
    lines += [f"removed  {files} (excuses nothing)" for files in _shown(root, removed, is_folded)]
    lines.append("Staged. Commit again." if scope.staged else "Add this to git, and commit it with the change.")
    terminal.emit("".join(f"{printable(line, 600)}\n" for line in lines))
    if not scope.staged and (ignored := scope.repository.line("check-ignore", "--", *written)):
        terminal.complain(f"git ignores {ignored.splitlines()[0]}, so it counts only after `git add -f`", "warning")


def _shown(root: str, paths: list[str], is_folded: bool) -> list[str]:
    files = [shell.relative(os.path.join(root, path)) for path in paths]
    return [f"{len(files):,} files in {os.path.dirname(files[0]) or os.curdir}"] if is_folded and files[1:] else files
