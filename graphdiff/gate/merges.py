"""Check a merge in progress against both of its parents, so that it can undo the work of neither."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from graphdiff.gate.dumps import FileChange
from graphdiff.gate.weighing import verdict_on
from graphdiff.git.revisions import Merge
from graphdiff.git.trees import Tree
from graphdiff.verdict import Verdict

Check = Callable[[Tree, Callable[[FileChange], bool]], Verdict]  # takes the old side, and a test for changes to skip


def verdict_on_merge(ours: Tree, merge: Merge, check: Check) -> Verdict:
    """Return the verdict against HEAD, plus the dumps that fail in a further way against the other parent."""
    first = check(ours, partial(_comes_from_other_side, merge.fork, merge.theirs))
    second = check(merge.theirs, partial(_comes_from_other_side, merge.fork, ours))
    reported = [failure for dump in first.dumps for failure in dump.failures]
    undone = [dump for dump in second.dumps if any(failure not in reported for failure in dump.failures)]
    verdict = verdict_on(first.dumps + undone, first.accept_command, first.weakened)
    untouched = [path for path in first.untouched if all(dump.path != path for dump in undone)]
    return replace(verdict, moved=first.moved, untouched=untouched, has_models=first.has_models or bool(undone))


def _comes_from_other_side(fork: Tree, other: Tree, file: FileChange) -> bool:
    """Return True if only the other side changed the dump, where the change has already passed the gate."""
    if file.old and fork.blobs.get(file.old_path) != file.old.tree.blobs[file.old_path]:
        return False
    if not file.new:
        return file.old_path not in other.blobs
    path, head = file.path, file.new.tree
    return other.blobs.get(path) == head.blobs[path] or other.read(path) == head.read(path)
