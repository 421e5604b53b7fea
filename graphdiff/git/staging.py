"""Add snapshots to the commit that is being made, where that can lose nothing."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from graphdiff.git.repository import Repository

_STASHING_SECONDS = 120  # at most, from saving the unstaged changes to having cleared them


def may_stage(path: str) -> bool:
    """Return True if the hook can stage this file without losing work. Ask before the file is written.

    pre-commit saves unstaged changes as a patch, and applies it afterwards. If the patch holds this file and a hook
    has staged another version, none of the patch applies, and the user's other work is left in it.
    """
    if not (os.environ.get("PRE_COMMIT") and os.environ.get("GIT_INDEX_FILE")):
        return False
    try:
        # Clearing a file rewrites it, so a patch from long before its last change does not hold it now.
        cleared = os.stat(path).st_mtime if os.path.exists(path) else math.inf
        recent = [patch for patch in _patches() if patch.stat().st_mtime > cleared - _STASHING_SECONDS]
        return not any(_may_be_in_use(patch) and _may_hold(patch, os.path.basename(path)) for patch in recent)
    except OSError:
        return False


def commits_only_named_files() -> bool:
    """Return True under `git commit PATH`, where git shows the hooks an index that it then throws away."""
    return os.path.basename(os.environ.get("GIT_INDEX_FILE", "")).startswith("next-index-")


def keeps_staged_files() -> bool:
    """Return True if what a hook stages stays when the commit is stopped, as it does not under `git commit -a`."""
    return os.path.basename(os.environ.get("GIT_INDEX_FILE", "")) == "index"


def commit_being_merged() -> str | None:
    """Return the other parent while `git merge` runs a hook. It has not written MERGE_HEAD by then."""
    return next((name.removeprefix("GITHEAD_") for name in os.environ if name.startswith("GITHEAD_")), None)


def stage(repository: Repository, paths: Sequence[str]) -> bool:
    """Add the files to the commit that is being made. Return True if that worked."""
    indexes = [os.environ["GIT_INDEX_FILE"]]
    if commits_only_named_files():  # the index that stays would otherwise undo the snapshot in the next commit
        indexes.append(os.path.join(os.path.dirname(indexes[0]), "index.lock"))
    command = ["--literal-pathspecs", "add", "--", *map(repository.relative, paths)]
    return all(repository.attempt(*command, env={"GIT_INDEX_FILE": index}).output is not None for index in indexes)


def _patches() -> Iterator[Path]:
    """Yield the patches in which pre-commit and prek have saved unstaged changes."""
    caches = filter(None, [os.environ.get("XDG_CACHE_HOME"), os.environ.get("LOCALAPPDATA"), Path.home() / ".cache"])
    for cache in caches:
        yield from Path(os.environ.get("PRE_COMMIT_HOME") or Path(cache, "pre-commit")).glob("patch*-*")
        yield from Path(os.environ.get("PREK_HOME") or Path(cache, "prek")).expanduser().glob("patches/*")


def _may_be_in_use(patch: Path) -> bool:
    """Return True unless the process that the patch is named after has ended. Patches are never deleted."""
    if os.name == "posix" and (named := re.fullmatch(r"(?:patch)?\d+-(\d{1,9})(?:\.patch)?", patch.name)):
        try:
            os.kill(int(named[1]), 0)  # sends nothing
        except (ProcessLookupError, PermissionError):
            return False
    return True


def _may_hold(patch: Path, name: str) -> bool:
    """Return True if the patch may change a file of this name."""
    with patch.open("rb") as lines:  # git puts an unusual name in quotes, with escapes
        return any(line.startswith(b"diff --git ") and (os.fsencode(name) in line or b'"' in line) for line in lines)
