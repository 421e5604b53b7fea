"""Bring snapshot files up to date, or say that they are not."""

import contextlib
import os
import posixpath
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from graphdiff import shell
from graphdiff.analysis import analyse
from graphdiff.cli import terminal
from graphdiff.compare.runs.obstacles import obstacle_note
from graphdiff.config.model import Recipe, suggestion
from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes, write_atomically
from graphdiff.git import staging, trees
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Tree
from graphdiff.graph.probe import Obstacle
from graphdiff.graph.versions import is_current
from graphdiff.record.borrowing import file_of
from graphdiff.record.code_changes import has_outdated_code
from graphdiff.record.models import Model, chosen
from graphdiff.record.recorder import Recorded, Recorder, UnbuiltError
from graphdiff.record.staleness import snapshot_text, staleness_of, stored_graph, tells_inputs
from graphdiff.report import formats
from graphdiff.report.inert import printable
from graphdiff.report.summary import Summary
from graphdiff.wording.counts import plural
from graphdiff.wording.notes import note_text

_MOST_TOLD = 5  # of more snapshots, only those that changed are named


class _Outcome(NamedTuple):
    path: str
    state: str  # up to date, missing, unreadable or stale
    report: str = ""
    may_stage: bool = False


def refresh_all(
    recipes: list[tuple[str, Recipe]], names: list[str], check: bool, hook: bool, rewrite: bool, colour: bool
) -> int:
    """Record the models that `names` choose, write or check their snapshots, and return the exit code."""
    outcomes, has_trouble, tree = [], False, None
    with contextlib.suppress(GraphdiffError):
        tree = trees.of_working_tree(Repository.around())
    for recipe, recorded in _recorded(recipes, names, tree, trusts_cache=hook and not rewrite):
        try:
            if isinstance(recorded, GraphdiffError):
                raise recorded
            if recipe.output == "-":
                terminal.emit(snapshot_text(recorded.graph))
            else:
                outcomes.append(_refreshed(recipe, recorded, tree, check, rewrite, colour))
        except GraphdiffError as error:  # one broken model does not hold up the others
            terminal.complain(str(error))
            has_trouble = True
    outdated = [outcome for outcome in outcomes if outcome.state != "up to date"]
    is_long = len(outcomes) > _MOST_TOLD
    for path, state, report, _ in outdated if is_long else outcomes:
        said = state if check or state == "up to date" else "written" if state == "missing" else "refreshed"
        terminal.emit(f"{'' if hook or len(outdated) > _MOST_TOLD else report}{printable(path)}: {said}\n")
    if is_long and len(outdated) < len(outcomes):
        terminal.emit(f"{plural(len(outcomes) - len(outdated), 'snapshot')} up to date\n")
    if len(outdated) > _MOST_TOLD and not hook and not check and any(outcome.report for outcome in outdated):
        terminal.emit("`graphdiff check` tells what changed.\n")
    if check and outdated:
        terminal.emit("To refresh, run the same command without --check.\n")
    if not check:
        _mark_resolved(outcomes)
    must_stop = hook and not check and bool(outcomes) and _stage_or_ask(outcomes, outdated, colour)
    return terminal.TROUBLE if has_trouble else terminal.DIFFERS if (check and outdated) or must_stop else terminal.SAME


def _recorded(
    recipes: list[tuple[str, Recipe]], names: list[str], tree: Tree | None, trusts_cache: bool
) -> list[tuple[Recipe, Recorded | UnbuiltError]]:
    """Record each recipe, but for those whose code a sparse checkout leaves out."""
    repository = tree.repository if tree else None
    root, models = os.path.realpath(repository.root if repository else os.curdir), []
    for key, recipe in recipes:
        from_root = replace(recipe, folder=posixpath.normpath(shell.relative(os.path.realpath(recipe.folder), root)))
        file = file_of(from_root, tree.blobs) if tree else None
        if file and not os.path.lexists(os.path.join(root, file)):
            terminal.complain(f"{recipe.model} was passed over, since {file} is outside the sparse checkout", "note")
        else:
            models.append(Model(key or recipe.model, from_root, key, recipe.inputs))
    with terminal.showing_progress(), Recorder(repository, trusts_cache=trusts_cache, echo_after=0) as recorder:
        listed = cache(recorder.lister(tree))
        if unknown := [name for name in names if name not in dict(recipes) and not chosen(models, [name], listed)]:
            raise GraphdiffError(f"no snapshot is named {unknown[0]!r}; {suggestion(unknown[0], dict(recipes))}")
        models = chosen([model for model in models if model.recipe.output], names, listed)
        results = recorder.record_on_disk([replace(model, name=model.recipe.model) for model in models], tree)
    on_disk = (replace(model.recipe, folder=os.path.join(root, model.recipe.folder)) for model in models)
    return list(zip(on_disk, results, strict=True))


def _refreshed(
    recipe: Recipe, recorded: Recorded, tree: Tree | None, check: bool, rewrite: bool, colour: bool
) -> _Outcome:
    """Compare one stored snapshot with its fresh recording, and write that unless it is current or `check` is set."""
    path = shell.relative(os.path.join(recipe.folder, recipe.output))
    data = read_bytes(path) if os.path.isfile(path) else None
    outcome = _Outcome(path, "missing" if data is None else "unreadable", "", staging.may_stage(path))
    if data == recorded.dot.encode() and not rewrite:
        return outcome._replace(state="up to date")
    graph, stored = recorded.graph, None
    if data is not None and (stored := stored_graph(data, path)):
        analysis = analyse(stored, graph, f"{path} → {recipe.model}")
        if tells_inputs(stored, graph) and not rewrite:
            advice = "`graphdiff snapshot --rewrite` removes them"
            terminal.complain(f"{path} has runs that give back the values of a small input; {advice}", "note")
        is_stale = rewrite or staleness_of(analysis.comparison)
        if not is_stale and (check or not tree or not has_outdated_code(stored, path, tree)):
            if graph.probe and graph.probe.by_name and not (stored.probe and stored.probe.by_name):
                terminal.complain(f"{path} has no probe; `graphdiff snapshot --rewrite` adds it", "note")
            elif graph.probe and graph.probe.by_name and not is_current(stored):
                terminal.complain(
                    f"{path} is in format 2; `graphdiff snapshot --rewrite` adds the further runs", "note"
                )
            return outcome._replace(state="up to date")
        report = formats.render(Summary(analysis), "text", colour) + "\n" if is_stale else ""
        outcome = outcome._replace(state="stale", report=report)
    if not check:
        write_atomically(path, snapshot_text(graph, None if rewrite else stored))
        if graph.facts.unseen:
            terminal.complain(f"{path}: not seen: {graph.facts.unseen}", "warning")
        if graph.probe and graph.probe.obstacle not in (None, Obstacle.OFF):
            terminal.complain(f"{path}: {note_text(obstacle_note(graph.probe, 'new'))}", "note")
    return outcome


def _mark_resolved(outcomes: list[_Outcome]) -> None:
    """Stage each snapshot that was in conflict, since it now shows the merged code."""
    here = Repository(os.curdir)
    listed = here.attempt("ls-files", "-z", "--unmerged", ":/").output or b""
    unmerged = {os.path.normpath(entry.partition("\t")[2]) for entry in os.fsdecode(listed).split("\0")[:-1]}
    for path in (outcome.path for outcome in outcomes if outcome.path in unmerged):
        here.run("--literal-pathspecs", "add", "--", path)
        terminal.emit(f"{printable(path)}: conflict resolved\n")


def _stage_or_ask(outcomes: list[_Outcome], outdated: list[_Outcome], colour: bool) -> bool:
    """Stage the refreshed snapshots, or show the verdict and what to run. Return True if the commit must stop."""
    repository = Repository.around()
    tracked = set(repository.records("ls-files", "-z"))
    unstaged = [o for o in outcomes if o in outdated or repository.relative(o.path) not in tracked]
    if not unstaged:
        return False
    if staging.commit_being_merged():
        _stage_for_merge(repository, unstaged)
        return True
    from graphdiff.gate.scope import Scope
    from graphdiff.report import checks

    scope = Scope([outcome.path for outcome in outdated], None, False, None, None, None)
    paths = [outcome.path for outcome in unstaged]
    verdict = scope.verdict() if outdated else None
    has_failures = bool(verdict and verdict.has_failures)
    # A snapshot that breaks a rule is staged too. Left unstaged, it would stop the mended commit again.
    may_stage = all(o.may_stage for o in unstaged) and (not has_failures or staging.keeps_staged_files())
    if may_stage and staging.stage(scope.repository, paths):
        terminal.emit(f"Added to the commit: {printable(shell.command_line(paths))}\n")
        if has_failures:  # that is the next hook's command, so the verdict is told once
            terminal.emit("The change breaks a rule, and `graphdiff check --staged` tells which.\n")
        return has_failures
    if verdict:
        terminal.emit("\n" + checks.render(verdict, "text", colour))
    if has_failures:
        paths.append(".graphdiff")
    if staging.commits_only_named_files():
        paths = [*scope.repository.records("diff", "--cached", "--name-only", "--no-renames", "-z"), *paths]
        add = "git add .graphdiff && " if has_failures else ""  # git commits by name only the files that it knows
        terminal.emit(f"Commit with the snapshot: {add}{printable(shell.command_line(['git', 'commit', *paths]))}\n")
    else:
        terminal.emit(f"Before you commit again: {printable(shell.command_line(['git', 'add', *paths]))}\n")
    return True


def _stage_for_merge(repository: Repository, unstaged: list[_Outcome]) -> None:
    """Stage the snapshots for the commit that the user has to make, since `git merge` has already fixed its tree.

    They are staged even if they break a rule: left unstaged, they would make `git merge --abort` fail.
    """
    paths = [outcome.path for outcome in unstaged]
    command = "git commit"
    if not (all(outcome.may_stage for outcome in unstaged) and staging.stage(repository, paths)):
        command = f"{shell.command_line(['git', 'add', *paths])} && {command}"
    terminal.emit(f"The merged code gives another snapshot. To finish the merge with it: {printable(command)}\n")
