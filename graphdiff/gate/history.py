"""The commits that changed a model, newest first, along the first parents."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from graphdiff.analysis import analyse
from graphdiff.compare.caveats import Note
from graphdiff.compare.runs.caveats import RunCaveat
from graphdiff.errors import GraphdiffError
from graphdiff.gate.dumps import ModelChange, changed_files
from graphdiff.gate.from_code import add_variants_of_its_code, as_configured_in, recorded_variants
from graphdiff.gate.versions import FileVersion
from graphdiff.git import trees
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Tree
from graphdiff.graph.model import Graph
from graphdiff.record.models import Model
from graphdiff.record.recorder import Recorded, Recorder
from graphdiff.report.log import Commit, LogEntry

_AT_ONCE = 2  # more would mostly record what the cache is about to hold
_MOST_BEFORE_THE_RANGE = 10

_AddVariants = Callable[[ModelChange, Tree, Tree], None]  # or a note on how to run them


class _ModelAtCommit(NamedTuple):
    commit: Commit
    tree: Tree
    graph: Graph | None = None
    fault: str = ""
    is_recipe_lent: bool = False


def of_dump(repository: Repository, path: str, revisions: Sequence[str]) -> Iterator[LogEntry]:
    """Yield an entry for each commit that changed a stored dump."""
    wanted = _commits(repository, revisions)
    if not wanted:
        return iter(())

    def add_note(changed: ModelChange, old: Tree, new: Tree) -> None:
        changed.path = path
        add_variants_of_its_code(None, changed, old, new)

    return _entries(_dump_states(repository, path, wanted[0].sha), wanted, add_note)


def of_model(recorder: Recorder, model: Model, today: Tree, revisions: Sequence[str]) -> Iterator[LogEntry]:
    """Yield an entry for each commit that changed a model's code such that it records otherwise."""
    wanted = _commits(today.repository, revisions)
    earlier = _commits(today.repository, [f"-{_MOST_BEFORE_THE_RANGE + 1}", wanted[-1].sha], True)[1:] if wanted else []

    def add_variants(changed: ModelChange, old: Tree, new: Tree) -> None:
        before, after = ((as_configured_in(side, model), side) for side in (old, new))
        changed.variants = recorded_variants(recorder, changed, before, after, today)

    return _entries(_model_states(recorder, model, today, chain(wanted, earlier)), wanted, add_variants)


def _commits(
    repository: Repository, words: Sequence[str], is_ours: bool = False, path: str | None = None
) -> list[Commit]:
    """Return the commits that `git log` lists. `is_ours` allows options among the words."""
    options = ["--first-parent", "--no-show-signature", "--no-follow", "-z", "--format=%H %cs %s"]
    arguments = [*options, *([] if is_ours else ["--end-of-options"]), *(words or ["HEAD"]), "--"]
    records = repository.records("log", *arguments, *([f":(literal){path}"] if path else []))
    return [Commit(*record.split(" ", 2)) for record in records]


def _tree(repository: Repository, sha: str | None) -> Tree:
    return trees.of_commit(repository, sha, (sha or "nothing")[:10])


def _dump_states(repository: Repository, path: str, start: str) -> Iterator[_ModelAtCommit]:
    """Yield the dump at each commit that touched it, following moves."""
    if not (commits := _commits(repository, [start], path=path)):
        raise GraphdiffError("no commit has this file; for a model in code, give --model", path)
    while commits:
        commit = commits.pop(0)
        tree = _tree(repository, commit.sha)
        try:
            yield _ModelAtCommit(commit, tree, FileVersion(tree, path, path).graph if path in tree.blobs else None)
        except GraphdiffError as error:
            yield _ModelAtCommit(commit, tree, fault=str(error))
        parent = repository.commit(f"{commit.sha}^")
        if parent and path in tree.blobs and path not in (before := _tree(repository, parent)).blobs:
            moved = (file.old_path for file in changed_files(before, tree, [path]) if file.old and file.path == path)
            if old_path := next(moved, None):
                path, commits = old_path, _commits(repository, [parent], path=old_path)


def _model_states(recorder: Recorder, model: Model, today: Tree, commits: Iterator[Commit]) -> Iterator[_ModelAtCommit]:
    while batch := list(islice(commits, _AT_ONCE)):
        sides = [_tree(today.repository, commit.sha) for commit in batch]
        answers = recorder.record([(as_configured_in(side, model), side) for side in sides], today)
        for commit, side, answer in zip(batch, sides, answers, strict=True):
            if isinstance(answer, Recorded):
                yield _ModelAtCommit(commit, side, answer.graph, is_recipe_lent=answer.is_recipe_lent)
            else:
                yield _ModelAtCommit(commit, side, fault="" if answer.answer.is_absent else answer.answer.fault)


def _entries(
    states: Iterable[_ModelAtCommit], wanted: Sequence[Commit], add_variants: _AddVariants
) -> Iterator[LogEntry]:
    """Compare each commit with the nearest earlier one that can be built, and yield those that differ."""
    inside, newer, passed_over = set(wanted), None, list[LogEntry]()
    for state in states:
        if state.fault:
            passed_over.append(LogEntry(state.commit, fault=state.fault))
            continue
        yield from _compared(state, newer, add_variants)
        yield from (entry for entry in passed_over if newer or entry.commit in inside)
        if state.commit not in inside:
            return
        newer, passed_over = state, []
    if newer and _is_cut_off(newer.tree):
        yield LogEntry(newer.commit, fault="this clone is shallow and lacks its parent; run `git fetch --unshallow`")
    elif newer and not passed_over:
        yield from _compared(None, newer, add_variants)
    yield from passed_over


def _is_cut_off(tree: Tree) -> bool:
    """Return True for the oldest commit of a shallow clone, which did not add all that it holds."""
    return any(not tree.repository.commit(parent) for parent in tree.repository.parents(tree.commits[0])[:1])


def _compared(old: _ModelAtCommit | None, new: _ModelAtCommit | None, add_variants: _AddVariants) -> Iterator[LogEntry]:
    """Yield an entry if the two versions differ."""
    if not new or not (new.graph or (old and old.graph)):
        return
    heading = f"{old.tree.label if old else 'nothing'} → {new.tree.label}"
    lent = tuple(state.tree.label for state in (old, new) if state and state.is_recipe_lent)
    notes = [Note(RunCaveat.RECIPE_LENT, lent)] if lent else []
    changed = ModelChange("", "", old.graph if old else None, new.graph, notes=notes)
    if old:
        add_variants(changed, old.tree, new.tree)
    analysis = analyse(changed.old, changed.new, heading, code=new.tree, notes=changed.notes, variants=changed.variants)
    if analysis.comparison.has_news:
        yield LogEntry(new.commit, analysis.with_code_read())
