"""Record a snapshot from the merged code, in the middle of a merge.

git calls a merge driver before it has written any merged file, so the merge is done once more in a scratch folder.
"""

import os
import posixpath
import re
from pathlib import Path

from graphdiff.errors import GraphdiffError
from graphdiff.git import trees
from graphdiff.git.repository import Repository
from graphdiff.record.models import configured
from graphdiff.record.recorder import Recorder

_NOBODY = {f"GIT_{who}_{what}": "graphdiff" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def merged_snapshot(repository: Repository, path: str, our_text: bytes, their_text: bytes) -> str:
    """Return the snapshot of the merged code. Raise GraphdiffError, with the reason, if that cannot be known."""
    ours, theirs = _sides(repository)
    for commit, version in ((ours, our_text), (theirs, their_text)):
        if repository.attempt("cat-file", "blob", f"{commit}:{path}").output != version:
            raise GraphdiffError("git does not say which commits it is merging")
    tree = repository.line("-c", "merge.graphdiff.driver=true", "merge-tree", "--write-tree", ours, theirs)
    if tree is None:
        raise GraphdiffError("other files conflict too, or git is older than 2.38")
    merged = trees.of_commit(repository, tree, "the merge")
    if not (models := [model for model in configured(merged) if posixpath.normpath(model.name) == path]):
        raise GraphdiffError("no configured snapshot has this output")
    with Recorder(repository) as recorder:
        (recorded,) = recorder.record([(models[0], merged)], merged)
    if isinstance(recorded, GraphdiffError):
        raise recorded
    if not recorded.is_traced:
        raise GraphdiffError("the recipe may have read files of the working tree, which are not merged yet")
    return recorded.dot


def _sides(repository: Repository) -> tuple[str, str]:
    """Return two commits whose merge is the one in progress, in `git merge` or in a rebase."""
    merged = [name.removeprefix("GITHEAD_") for name in os.environ if name.startswith("GITHEAD_")]
    if len(merged) == 1:
        return "HEAD", merged[0]
    done = Path(repository.root, repository.line("rev-parse", "--git-path", "rebase-merge/done") or "")
    steps = done.read_text(errors="replace").splitlines() if done.is_file() and not merged else []
    if steps and (picked := re.match(r"(?:pick|reword|edit|squash|fixup) ([0-9a-f]+)\b", steps[-1])):
        # With the picked commit's parent as its own, HEAD's tree merges as in a pick.
        command = ["commit-tree", "--no-gpg-sign", "-m", "merge", "-p", f"{picked[1]}^", "HEAD^{tree}"]
        if ours := repository.attempt(*command, env=_NOBODY).output:
            return ours.decode().strip(), picked[1]
    raise GraphdiffError("git does not say which commits it is merging")
