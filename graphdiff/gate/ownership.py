"""Find the dump that an acceptance belongs to, even if the dump has been renamed since."""

from collections.abc import Collection, Mapping, Sequence

from graphdiff.gate.acceptance_file import Acceptance, AcceptedItem, storable
from graphdiff.gate.dumps import FileChange, changed_files
from graphdiff.git import trees
from graphdiff.git.trees import Tree

_MOST_MOVES = 50


def assign_acceptances(
    acceptances: Sequence[Acceptance],
    changes: Sequence[FileChange],
    needs: Mapping[str, set[AcceptedItem]],
    head: Tree,
    models: Collection[str],
) -> dict[str, list[Acceptance]]:
    """Return the acceptances of each dump, by its present path.

    `needs` gives the entries that would excuse each dump's violations. `models` are those recorded from code.
    """
    owners = {storable(file.old_path): file.path for file in changes} | {storable(path): path for path in needs}
    shares: dict[str, list[Acceptance]] = {path: [] for path in needs}
    for name in dict.fromkeys(acceptance.dump for acceptance in acceptances):
        own = [acceptance for acceptance in acceptances if acceptance.dump == name]
        owner = owners.get(name)
        if not owner and name not in head.blobs and name not in map(storable, models):
            entries = {entry for acceptance in own for entry in acceptance.entries}
            if takers := [path for path in needs if needs[path] & entries and path in head.blobs]:
                owner = _present_path(name, head, max(takers, key=lambda path: len(needs[path] & entries)))
        if owner in shares:
            shares[owner] += own
    return shares


def _present_path(path: str, head: Tree, likeliest: str) -> str | None:
    """Return where a dump is now, or None if it was deleted. If the history is lost, return `likeliest`."""
    repository = head.repository
    for _ in range(_MOST_MOVES):
        if path in head.blobs:
            return path
        before, after = trees.of_commit(repository, head.commits[0] if head.commits else None, ""), head
        if path not in before.blobs:
            search = ["-1", "--format=%H %P", "--no-renames", "--diff-filter=D", "--full-history", "--no-merges"]
            found = repository.line("--literal-pathspecs", "log", *search, *head.commits, "--", path)
            if not found:
                return likeliest
            after, before = (trees.of_commit(repository, commit, "") for commit in found.split()[:2])
        file = next((file for file in changed_files(before, after) if file.old_path == path), None)
        if not file or not file.new:
            return None
        path = file.path
    return likeliest
