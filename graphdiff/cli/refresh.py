"""Bring snapshot files up to date, or say that they are not."""

import contextlib
import os
from typing import Any, NamedTuple

from graphdiff import shell
from graphdiff.analysis import analyse
from graphdiff.cli import terminal
from graphdiff.compare.results import obstacle_note
from graphdiff.config.model import Recipe
from graphdiff.errors import GraphdiffError, NewerFormatError
from graphdiff.files import LFS_POINTER, read_bytes, write_atomically
from graphdiff.formats import holds_model, read_data
from graphdiff.formats.dot import stable_writer
from graphdiff.gate.scope import Scope
from graphdiff.git import staging
from graphdiff.git.repository import Repository
from graphdiff.graph.model import Graph
from graphdiff.graph.probe import Obstacle
from graphdiff.record import reads, require_torch
from graphdiff.record.idle import Memory
from graphdiff.report import checks, formats
from graphdiff.report.inert import printable
from graphdiff.report.summary import Summary
from graphdiff.wording.notes import note_text


class _Outcome(NamedTuple):
    path: str
    state: str  # up to date, missing, unreadable or stale
    report: str = ""
    may_stage: bool = False
    reads: dict[str, Any] | None = None


def refresh_all(
    recipes: list[Recipe], check: bool, hook: bool, rewrite: bool, colour: bool, memory: Memory | None = None
) -> int:
    if recipes:
        require_torch()
    outcomes, has_trouble = [], False
    for recipe in recipes:
        try:
            outcomes += _refreshed(recipe, check, rewrite, colour, memory)
        except GraphdiffError as error:  # one broken model does not hold up the others
            terminal.complain(str(error))
            has_trouble = True
    outdated = [outcome for outcome in outcomes if outcome.state != "up to date"]
    if memory and not has_trouble:
        memory.keep([outcome.path for outcome in outcomes], [outcome.reads for outcome in outcomes])
    for path, state, report, *_ in outcomes:
        said = state if check or state == "up to date" else "written" if state == "missing" else "refreshed"
        terminal.emit(f"{'' if hook else report}{printable(path)}: {said}\n")
    if check and outdated:
        terminal.emit("To refresh, run the same command without --check.\n")
    if not check:
        _mark_resolved(outcomes)
    is_unstaged = hook and not check and bool(outcomes) and _stage_or_ask(outcomes, outdated, colour)
    return (
        terminal.TROUBLE if has_trouble else terminal.DIFFERS if (check and outdated) or is_unstaged else terminal.SAME
    )


def _refreshed(recipe: Recipe, check: bool, rewrite: bool, colour: bool, memory: Memory | None) -> list[_Outcome]:
    from graphdiff.record.torch.recipe import capture_from

    path = shell.relative(os.path.join(recipe.folder, recipe.output))
    exists = recipe.output != "-" and os.path.isfile(path)
    stored = _stored(path) if exists else None
    watching = reads.watching(memory.repository.root) if memory else contextlib.nullcontext()
    with terminal.showing_progress(), watching as watch:
        graph = capture_from(recipe.model, recipe.folder, recipe.how)
    if recipe.output == "-":
        terminal.emit(stable_writer.render(graph))
        return []
    outcome = _Outcome(
        path, "unreadable" if exists else "missing", "", staging.may_stage(path), watch.reads() if watch else None
    )
    if stored:
        summary = Summary(analyse(stored, graph, f"{path} → {recipe.model}"))
        same_recipe = (stored.facts.mode, stored.facts.seed) == (graph.facts.mode, graph.facts.seed)
        if stored.shows.modules and same_recipe and not summary.comparison.changes and not rewrite:
            if graph.probe and graph.probe.by_name and not (stored.probe and stored.probe.by_name):
                terminal.complain(f"{path} has no probe; `graphdiff snapshot --rewrite` adds it", "note")
            return [outcome._replace(state="up to date")]
        outcome = outcome._replace(state="stale", report=formats.render(summary, "text", colour) + "\n")
    if not check:
        write_atomically(path, stable_writer.render(graph))
        if unseen := graph.facts.unseen:
            terminal.complain(f"{path}: not seen: {unseen}", "warning")
        if graph.probe and graph.probe.obstacle not in (None, Obstacle.OFF):
            terminal.complain(f"{path}: {note_text(obstacle_note(graph.probe, 'new'))}", "note")
    return [outcome]


def _stored(path: str) -> Graph | None:
    """None for a damaged dump, as after a merge conflict. Any other file is never written over."""
    data = read_bytes(path)
    if data.strip() and not holds_model(data) and not data.startswith(LFS_POINTER):
        raise GraphdiffError("is not a dump, and will not be written over", path)
    try:
        return read_data(data, path)
    except GraphdiffError as error:
        if isinstance(error, NewerFormatError) or data.startswith(LFS_POINTER):
            raise
        return None


def _mark_resolved(outcomes: list[_Outcome]) -> None:
    """A snapshot that was in conflict is now that of the merged code."""
    here = Repository(os.curdir)
    listed = here.attempt("ls-files", "-z", "--unmerged", ":/").output or b""
    unmerged = {os.path.normpath(entry.partition("\t")[2]) for entry in os.fsdecode(listed).split("\0")[:-1]}
    for path in (outcome.path for outcome in outcomes if outcome.path in unmerged):
        here.run("--literal-pathspecs", "add", "--", path)
        terminal.emit(f"{printable(path)}: conflict resolved\n")


def _stage_or_ask(outcomes: list[_Outcome], outdated: list[_Outcome], colour: bool) -> bool:
    """Whether the commit has to stop. The verdict is then shown at once, to save one more attempt."""
    scope = Scope([outcome.path for outcome in outdated], None, False, None, None, None)
    tracked = set(scope.repository.records("ls-files", "-z"))
    unstaged = [o for o in outcomes if o in outdated or scope.repository.relative(o.path) not in tracked]
    if not unstaged:
        return False
    paths = [outcome.path for outcome in unstaged]
    verdict = scope.verdict() if outdated else None
    has_failures = bool(verdict and verdict.has_failures)
    if not has_failures and all(o.may_stage for o in unstaged) and staging.stage(scope.repository, paths):
        terminal.emit(f"Added to the commit: {printable(shell.command_line(paths))}\n")
        return False
    if verdict:
        terminal.emit("\n" + checks.render(verdict, "text", colour))
    paths += [".graphdiff"] * has_failures
    if staging.commits_only_named_files():
        paths = [*scope.repository.records("diff", "--cached", "--name-only", "--no-renames", "-z"), *paths]
        add = "git add .graphdiff && " * has_failures  # git commits by name only the files that it knows
        terminal.emit(f"Commit with the snapshot: {add}{printable(shell.command_line(['git', 'commit', *paths]))}\n")
    else:
        terminal.emit(f"Before you commit again: {printable(shell.command_line(['git', 'add', *paths]))}\n")
    return True
