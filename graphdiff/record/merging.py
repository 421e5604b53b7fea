"""Record a snapshot from the merged code, in the middle of a merge.

git calls a merge driver before it has written any merged file, so the merge is done once more in a scratch folder.
"""

import os
import re
import tempfile
from pathlib import Path

from graphdiff.config.loading import nearest_config
from graphdiff.config.model import Recipe
from graphdiff.errors import GraphdiffError
from graphdiff.formats.dot import stable_writer
from graphdiff.git.repository import Repository
from graphdiff.record import reads, require_torch

_NOBODY = {f"GIT_{who}_{what}": "graphdiff" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def merged_snapshot(repository: Repository, path: str, our_text: bytes, their_text: bytes) -> str:
    """Raises GraphdiffError, with the reason, unless the text is sure to be that of the merged code."""
    ours, theirs = _sides(repository)
    for commit, version in ((ours, our_text), (theirs, their_text)):
        if repository.attempt("cat-file", "blob", f"{commit}:{path}").output != version:
            raise GraphdiffError("git does not say which commits it is merging")
    tree = repository.line("-c", "merge.graphdiff.driver=true", "merge-tree", "--write-tree", ours, theirs)
    if tree is None:
        raise GraphdiffError("other files conflict too, or git is older than 2.38")
    require_torch()
    from graphdiff.record.torch.recipe import capture_from

    with tempfile.TemporaryDirectory(prefix="graphdiff-") as scratch:
        checkout = Path(scratch, "merged").resolve()
        _check_out(repository, tree, checkout)
        folder, recipe = _recipe(checkout, checkout / path)
        with reads.watching(str(checkout)) as watch:
            text = stable_writer.render(capture_from(recipe.model, folder, recipe.how))
    if (record := watch.reads()) is None:
        raise GraphdiffError("the recipe starts a process or uses the network")
    tracked = {os.path.realpath(os.path.join(repository.root, name)) for name in repository.records("ls-files", "-z")}
    if any(os.path.realpath(file) in tracked for _, file, _ in record["paths"] if os.path.isabs(file)):
        raise GraphdiffError("the model reads files of the working tree, which are not merged yet")
    return text


def _sides(repository: Repository) -> tuple[str, str]:
    """Two commits whose merge is the one in progress. `git merge` names the other side, and a rebase keeps a list."""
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


def _check_out(repository: Repository, tree: str, checkout: Path) -> None:
    (checkout / ".git").mkdir(parents=True)  # where the search for a configuration ends, and source paths start
    index = {"GIT_INDEX_FILE": str(checkout / ".git" / "index")}
    for command in (["read-tree", tree], ["checkout-index", "--all", f"--prefix={checkout.as_posix()}/"]):
        if (result := repository.attempt(*command, env=index)).output is None:
            raise GraphdiffError(result.complaint)
    for name in repository.records("ls-files", "-z", "--others", "--directory"):  # the model may need ignored files
        link = checkout / name
        if link.parent.is_dir() and link.name != "__pycache__" and not os.path.lexists(link):
            link.symlink_to(Path(repository.root, name))


def _recipe(checkout: Path, snapshot: Path) -> tuple[str, Recipe]:
    for folder in snapshot.parents:
        if folder.is_relative_to(checkout):
            config = nearest_config(str(folder))
            for recipe in config.snapshots.values():
                if os.path.normpath(os.path.join(config.folder, recipe.output)) == str(snapshot):
                    return config.folder, recipe
    raise GraphdiffError("no configured snapshot has this output")
