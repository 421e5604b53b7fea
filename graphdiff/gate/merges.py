"""A merge in progress has two old sides, and may undo neither."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from graphdiff.gate.dumps import Step
from graphdiff.gate.weighing import verdict_on
from graphdiff.git.revisions import Merge
from graphdiff.git.trees import Tree
from graphdiff.verdict import Verdict

Check = Callable[[Tree, Callable[[Step], bool]], Verdict]  # against this old side, but for the steps that are picked


def verdict_on_merge(ours: Tree, merge: Merge, check: Check) -> Verdict:
    """The report is about what HEAD gains. Of the other side, it only tells what fails."""
    first = check(ours, partial(_is_taken_over, merge.fork, merge.theirs))
    second = check(merge.theirs, partial(_is_taken_over, merge.fork, ours))
    told = [failure for dump in first.dumps for failure in dump.failures]
    undone = [dump for dump in second.dumps if any(failure not in told for failure in dump.failures)]
    return replace(verdict_on(first.dumps + undone, first.accept_command, first.weakened), moved=first.moved)


def _is_taken_over(fork: Tree, other: Tree, step: Step) -> bool:
    """Only the other side changed it, and there it went through the gate."""
    if step.old and fork.blobs.get(step.old_path) != step.old.tree.blobs[step.old_path]:
        return False
    if not step.new:
        return step.old_path not in other.blobs
    return other.blobs.get(step.path) == step.new.tree.blobs[step.path] or (
        other.read(step.path) == step.new.tree.read(step.path)
    )
