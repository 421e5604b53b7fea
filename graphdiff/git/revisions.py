"""What a command line means in git: which two trees to compare, and what `REV:path` holds."""

import contextlib
import os
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from graphdiff.errors import GraphdiffError
from graphdiff.files import LFS_POINTER
from graphdiff.formats import holds_weights, read_data, read_file
from graphdiff.formats.checkpoints.kinds import main_name
from graphdiff.formats.other_formats import refuse_other_format
from graphdiff.formats.reader import HEAD_BYTES
from graphdiff.git import staging, trees
from graphdiff.git.model_files import FileInTree
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Tree
from graphdiff.graph.model import Graph


class Merge(NamedTuple):
    theirs: Tree
    fork: Tree


class Sides(NamedTuple):
    base: Tree
    head: Tree
    base_commit: str | None  # None before the first commit
    merge: Merge | None = None  # one that is in progress, if HEAD is the base


def sides(repository: Repository, base: str | None, staged: bool, head: str | None = None) -> Sides:
    """Return the two trees that `check` compares."""
    tip = _commit_of(repository, head) if head else repository.commit("HEAD")
    merged = None if head else repository.commit(staging.commit_being_merged() or "MERGE_HEAD")
    tips = tuple(filter(None, (tip, merged)))
    fork = _merge_base(repository, base, tips) if base else tip
    old = trees.of_commit(repository, fork, _label(base or "HEAD") if fork else "nothing")
    if head:
        return Sides(old, trees.of_commit(repository, tip, _label(head)), fork)
    new = trees.of_index(repository) if staged else trees.of_working_tree(repository)
    new.commits = tips
    if base or not merged or not tip:
        return Sides(old, new, fork)
    common = trees.of_commit(repository, repository.merge_base(merged, tip), "")
    return Sides(old, new, fork, Merge(trees.of_commit(repository, merged, "MERGE_HEAD"), common))


def of_revision(repository: Repository, revision: str) -> Tree:
    return trees.of_commit(repository, _commit_of(repository, revision), _label(revision))


def between(repository: Repository, words: Sequence[str]) -> list[Tree]:
    """Return the two trees that `git diff` would take these words for: revisions, `A..B` or `A...B`."""
    if len(words) == 1 and (found := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", words[0])):
        words = [found[1] or "HEAD", found[3] or "HEAD"]
        if found[2] == "...":
            return list(sides(repository, words[0], False, words[1])[:2])
    named = [of_revision(repository, word) for word in words or ["HEAD"]]
    return named if len(named) == 2 else [*named, trees.of_working_tree(repository)]


def _merge_base(repository: Repository, base: str, tips: tuple[str, ...]) -> str:
    """Return the merge base of `base` and the tips."""
    commit = _commit_of(repository, base)
    if len(tips) > 1:  # as it will be once the merge is committed
        fork = repository.line("merge-base", commit, *tips)
    else:
        fork = repository.merge_base(commit, tips[0]) if tips else commit
    if fork:
        return fork
    advice = "; this clone is shallow, so run `git fetch --unshallow`" if repository.is_shallow() else ""
    raise GraphdiffError(f"{base} and HEAD have no commit in common{advice}")


def _commit_of(repository: Repository, revision: str) -> str:
    """Return the id of a revision's commit. Raise GraphdiffError if there is none."""
    if commit := repository.commit(revision):
        return commit
    advice = "; this clone is shallow, so fetch it first (`git fetch --unshallow`)" if repository.is_shallow() else ""
    raise GraphdiffError(f"git knows no revision {revision!r}{advice}")


def _label(revision: str) -> str:
    return revision[:10] if len(revision) in (40, 64) and revision.isalnum() else revision


def read_revision_path(source: str) -> Graph:
    """Return the graph in `REV:path`."""
    repository = Repository(os.curdir)  # git reads `REV:./path` from the current folder
    output, complaint = repository.attempt("rev-parse", "--verify", "--end-of-options", source)
    if output is None:
        revision = source.partition(":")[0]
        if "not a git" in complaint or "not installed" in complaint:
            raise GraphdiffError(f"no such file, and it cannot be REV:path here ({complaint})", source)
        known = not revision or repository.commit(revision)
        raise GraphdiffError(
            f"no such file in {revision or 'the index'}" if known else "no such file or revision", source
        )
    with contextlib.closing(repository):
        blob = output.decode().strip()
        if repository.line("cat-file", "-t", blob) == "blob":
            head = repository.blob(blob, source, HEAD_BYTES)
            refuse_other_format(source, head)
            if not head.startswith(LFS_POINTER) and not holds_weights(head, source):
                return read_data(repository.blob(blob, source), source)
        return _read_in_tree(repository, source, blob)


def _read_in_tree(repository: Repository, source: str, blob: str) -> Graph:
    """Read a file together with those that it names, from the tree of its revision."""
    found = re.fullmatch(r"((?:[^:{]|\{[^}]*\})*):(?:[0-3]:(?=.))?(.*)", source, re.S)
    revision, path = found.groups() if found else ("", "")
    if path.startswith(("./", "../")) or path == ".":
        path = (repository.line("rev-parse", "--show-prefix") or "") + path
    path = posixpath.normpath(path)
    whole = Repository(repository.line("rev-parse", "--show-toplevel") or repository.root)
    with contextlib.closing(whole):
        root = whole.line("rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}") if revision else None
        tree = trees.of_commit(whole, root, revision) if revision else trees.of_index(whole)
        tree.prefix = f"{revision}:"
        if repository.line("cat-file", "-t", blob) == "tree":
            names = [posixpath.basename(name) for name in tree.blobs if (posixpath.dirname(name) or ".") == path]
            main = posixpath.normpath(posixpath.join(path, main_name(names, source)))
            file = FileInTree(tree, main, tree.prefix + main)
            file.stands_for_folder = True
            return read_file(file)
        tree.blobs[path] = blob  # as for one side of a conflict
        return read_file(FileInTree(tree, path, source))
