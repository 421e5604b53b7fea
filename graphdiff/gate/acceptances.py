"""Read the acceptances that apply to a change, and write new ones. docs/rules.md says how long one applies."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from graphdiff.errors import GraphdiffError
from graphdiff.files import read_bytes, write_atomically
from graphdiff.gate import acceptance_file
from graphdiff.gate.acceptance_file import FOLDER, Acceptance, AcceptedItem, entries_of
from graphdiff.git.trees import Tree
from graphdiff.rules.violation import WARNING, Violation, reaches
from graphdiff.verdict import Checked


def new_since(base: Tree, head: Tree, left_over: Collection[str] = ()) -> list[Acceptance]:
    """Return the acceptances that the base lacks. An acceptance excuses only the change that it came with."""
    spent: set[tuple[str, AcceptedItem]] = set()
    fresh = [path for path in _files_in(head) if head.blobs[path] != base.blobs.get(path) and path not in left_over]
    found = [acceptance for path in fresh for acceptance in _parse_file(head, path)]
    found += _deleted_by_accept(base, head) if found else []
    if found:
        for path in _files_in(base):
            with contextlib.suppress(GraphdiffError):
                spent.update((old.id, entry) for old in _parse_file(base, path) for entry in old.entries)
    return [replace(new, entries=tuple(item for item in new.entries if (new.id, item) not in spent)) for new in found]


def _deleted_by_accept(base: Tree, head: Tree) -> Iterator[Acceptance]:
    """Yield the acceptances since the base that a later `accept` deleted as it wrote its own. They still count."""
    span = [*head.commits, *(f"^{commit}" for commit in base.commits)]
    options = ["--reverse", "--topo-order", "--full-history", "--no-renames", "--raw", "--no-abbrev", "--format=%x00"]
    log = head.repository.line("log", *options, *span, "--", FOLDER) if head.commits else None
    added: set[str] = set()
    for commit in (log or "").split("\0"):
        changes = [line.split()[2:5] for line in commit.splitlines() if line.startswith(":")]
        if written := {new for _, new, status in changes if status == "A"} - added:
            for oid in {old for old, _, status in changes if status == "D"} & added:
                with contextlib.suppress(GraphdiffError):
                    yield from acceptance_file.parse(head.repository.blob(oid, FOLDER), FOLDER)
            added |= written


def for_two_files(root: str, dump: str) -> dict[str, Acceptance]:
    """Return, by file, what was accepted for this dump with --old and --new."""
    folder = os.path.join(root, FOLDER)
    names = sorted(name for name in os.listdir(folder) if name.endswith(".toml")) if os.path.isdir(folder) else []
    return {
        path: found
        for path in (f"{FOLDER}/{name}" for name in names)
        for found in acceptance_file.parse(read_bytes(os.path.join(root, path)), path)
        if found.old and found.dump == acceptance_file.storable(dump)
    }


def to_accept(dump: Checked) -> list[Violation]:
    """Return the violations that `accept` records: the failures, and all warnings, since CI may be stricter."""
    return [found for found in dump.violations if reaches(found.severity, WARNING) or found in dump.failures]


def record(root: str, dump: Checked, revision: str, old: str, reason: str = "") -> str:
    """Write one dump's acceptance, and return its path."""
    entries = [entry for violation in to_accept(dump) for entry in entries_of(violation)]
    acceptance = acceptance_file.new_acceptance(dump.path, old, revision, entries, reason)
    write_atomically(os.path.join(root, acceptance.path), acceptance_file.render(acceptance))
    return acceptance.path


def remove(root: str, paths: list[str]) -> list[str]:
    """Delete these files, and return those that existed."""
    removed = []
    for path in paths:
        with contextlib.suppress(OSError):
            os.remove(os.path.join(root, path))
            removed.append(path)
    return removed


def superseded(drafts: Iterable[str], head: Tree, dumps: list[Checked]) -> list[str]:
    """Return the uncommitted acceptance files that excuse nothing any more, since their dump has changed again."""
    needed: defaultdict[str, set[AcceptedItem]] = defaultdict(set)
    for dump in dumps:
        entries = needed[acceptance_file.storable(dump.path)]
        for violation in dump.accepted:
            entries.update(*acceptance_file.spellings_of(violation))
    return [
        path
        for path in drafts
        if path in head.blobs
        and all(
            found.dump in needed and needed[found.dump].isdisjoint(found.entries) for found in _parse_file(head, path)
        )
    ]


def _files_in(tree: Tree) -> list[str]:
    """Return the paths of the tree's acceptance files."""
    return [path for path in tree.blobs if path.startswith(f"{FOLDER}/") and path.endswith(".toml")]


def _parse_file(tree: Tree, path: str) -> list[Acceptance]:
    return acceptance_file.parse(tree.read(path) or b"", path)
