"""Write a revision's files into a folder, such that code which runs there cannot change the user's files."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from graphdiff.errors import GraphdiffError
from graphdiff.git.repository import Repository
from graphdiff.git.trees import Tree, TreeKind
from graphdiff.project import path_within

_SUBMODULE, _LINK = "160000", "120000"
_LARGE = 4 << 20  # bytes; such a file is copied from the working tree if that has the same, which spares Git LFS
_MOST_LINKS = 1000  # in one folder; more are a data set, whose links would take longer than a recording


class Checkout(NamedTuple):
    missing: list[str]  # the files and submodules that this clone lacks
    linked: list[str]  # where the links that leave it lead, but for the shared ones
    left_out: dict[str, str]  # for each path that it lacks, today's file or folder


def check_out(tree: Tree, folder: str, shared: Sequence[str], may_link: bool) -> Checkout:
    """Write out a commit, the index or the working tree.

    Ignored files and the targets of links lie outside it. Only the `shared` paths are linked, or with `may_link` all.
    """
    os.makedirs(os.path.join(folder, ".git"))  # marks the project's root, from which source paths are given
    links: list[Path] = []
    ignored: list[tuple[str, str]] = []
    repository, missing = tree.repository, []
    if tree.kind is TreeKind.WORKING_TREE:
        _copy(repository, folder, {}, links, ignored)
    else:
        commit = tree.commits[0] if tree.kind is TreeKind.COMMIT else None
        missing = _write(repository, commit, folder, {}, links, ignored)
    root = os.path.realpath(repository.root)
    outside = dict(_cut_links(folder, root, links))
    outside |= _places_for(folder, ignored, outside)
    for path in sorted(shared):
        inner = {own: source for own, source in outside.items() if f"{own}/".startswith(f"{path}/")}
        if source := source_of(path, outside):
            inner = {path: source}
        for own, source in inner.items():
            if _link(folder, own, source):
                outside.pop(own, None)
    linked = []
    if may_link:
        crowd = Counter(path.rpartition("/")[0] for path in outside)
        for path, source in list(outside.items()):
            if crowd[path.rpartition("/")[0]] <= _MOST_LINKS and _link(folder, path, source):
                linked.append(os.path.realpath(outside.pop(path)))
    return Checkout(missing, linked, outside)


def check_out_folder(source: str, folder: str, shared: Sequence[str]) -> Checkout:
    """Stand in for a folder that is not in git. All is left out, and so is copied only when it is used."""
    os.makedirs(os.path.join(folder, ".git"))
    for path in shared:
        _link(folder, path, os.path.join(source, path))
    return Checkout([], [], {name: os.path.join(source, name) for name in os.listdir(source)})


def source_of(path: str, outside: Mapping[str, str]) -> str | None:
    """Return today's file for a path of the checkout that is one of these, or lies in one. Else return None."""
    start = path
    while start and start not in outside:
        start = start.rpartition("/")[0]
    return outside[start] + path[len(start) :] if start else None


def _write(
    repository: Repository,
    commit: str | None,
    folder: str,
    env: dict[str, str],
    links: list[Path],
    ignored: list[tuple[str, str]],
) -> list[str]:
    """Write one repository's files, and return what is lacking. Add to `links`, and to `ignored` with their places."""
    listing = ["ls-tree", "-r", "-z", "--full-tree", commit] if commit else ["ls-files", "--stage", "-z"]
    rows = {row.partition("\t")[2]: row for row in repository.records(*listing, env=env)}
    ids = {path: row.split()[2 if commit else 1] for path, row in rows.items()}
    large = {path for path in rows if _is_large(Path(repository.root, path))}
    if large:
        changed = ["diff-index", "--name-only", "-z", commit] if commit else ["diff-files", "--name-only", "-z"]
        large -= set(repository.records(*changed, env=env))
    missing: list[str] = []
    if _write_blobs(repository, [row for path, row in rows.items() if path not in large], folder, env):
        found = repository.run("rev-list", "--objects", "--no-walk", "--missing=print", commit or "HEAD", env=env)
        lacking = {line[1:] for line in found.decode(errors="replace").splitlines() if line.startswith("?")}
        missing = [path for path in rows if ids[path] in lacking]  # as in a partial clone that is offline
        present = [row for path, row in rows.items() if path not in large and ids[path] not in lacking]
        if complaint := _write_blobs(repository, present, folder, env):
            raise GraphdiffError(f"git checkout-index failed: {complaint}")
    for path in large:
        os.makedirs(os.path.dirname(os.path.join(folder, path)), exist_ok=True)
        shutil.copy2(os.path.join(repository.root, path), os.path.join(folder, path))
    for path in (path for path, row in rows.items() if row.startswith(_SUBMODULE)):
        inner = os.path.join(repository.root, path)
        try:
            inside = _write(Repository(inner), ids[path], os.path.join(folder, path), _env_of(inner), links, ignored)
            missing += [f"{path}/{name}" for name in inside]
        except (GraphdiffError, OSError):
            missing.append(path)
    links += (Path(folder, path) for path, row in rows.items() if row.startswith(_LINK))
    ignored += ((f"{folder}/{path}", f"{repository.root}/{path}") for path in repository.ignored(env))
    return missing


def _copy(
    repository: Repository, folder: str, env: dict[str, str], links: list[Path], ignored: list[tuple[str, str]]
) -> None:
    """Copy one repository's files from the disk. Large and untracked data are treated like ignored files."""
    tracked = set(repository.records("ls-files", "-z", env=env))
    untracked = {path.rstrip("/") for path in repository.records("ls-files", "-o", "--exclude-standard", "-z", env=env)}
    left_out = repository.ignored(env)
    for path in sorted(tracked | untracked):
        source, place = Path(repository.root, path), Path(folder, path)
        if any(link in place.parents for link in links):  # a link took the place of a tracked folder
            continue
        if source.is_symlink():
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(source.readlink(), os.path.isdir(source))
            links.append(place)
        elif os.path.exists(source / ".git"):
            _copy(Repository(str(source)), str(place), _env_of(str(source)), links, ignored)
        elif not os.path.isfile(source):
            continue
        elif path.endswith(".py") or (path in tracked and not _is_large(source)):
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, place)
        else:
            left_out.append(path)
    ignored += ((f"{folder}/{path}", f"{repository.root}/{path}") for path in left_out)


def _env_of(submodule: str) -> dict[str, str]:
    """Return the variables that turn git to a submodule, since a hook's own name the outer repository."""
    return {"GIT_DIR": os.path.join(submodule, ".git"), "GIT_WORK_TREE": submodule}


def _write_blobs(repository: Repository, rows: list[str], folder: str, env: dict[str, str]) -> str | None:
    """Write the files that these index rows list. Return git's complaint, or None if all went well."""
    with tempfile.TemporaryDirectory() as scratch:
        env = {**env, "GIT_INDEX_FILE": os.path.join(scratch, "index")}
        listing = os.fsencode("".join(f"{row}\0" for row in rows))
        done = repository.attempt("update-index", "-z", "--index-info", stdin=listing, env=env)
        if done.output is not None:
            done = repository.attempt(
                "checkout-index", "-a", "--force", f"--prefix={os.path.join(folder, '')}", env=env
            )
    return None if done.output is not None else done.complaint or "no reason given"


def _is_large(file: Path) -> bool:
    return os.path.isfile(file) and not file.is_symlink() and file.stat().st_size > _LARGE


def _cut_links(checkout: str, root: str, links: list[Path]) -> Iterator[tuple[str, str]]:
    """Remove the revision's links that leave the checkout, and return each with its target.

    One that leads back into the working tree is turned to the revision's own file instead.
    """

    def stays_at_first(link: Path) -> bool:
        return Path(os.path.normpath(link.parent / link.readlink())).is_relative_to(checkout)

    for link in sorted(filter(Path.is_symlink, links), key=stays_at_first):  # a link to a link that was cut can stay
        if Path(os.path.realpath(link)).is_relative_to(checkout):
            continue
        path = link.relative_to(checkout)
        target = Path(os.path.normpath(root / path.parent / link.readlink()))
        link.unlink()
        if not target.is_relative_to(root):
            target = Path(os.path.realpath(target))
        if target.is_relative_to(root):
            link.symlink_to(checkout / target.relative_to(root), target.is_dir())
        else:
            yield path.as_posix(), str(target)


def _places_for(checkout: str, ignored: list[tuple[str, str]], taken: Mapping[str, str]) -> dict[str, str]:
    """Return today's ignored files by their paths in the checkout. The revision's own files win."""
    found = dict(taken)
    names_in = cache(_names_in)
    waiting = sorted(ignored, reverse=True)  # a folder comes before its files
    while waiting:
        place, source = waiting.pop()
        path = place[len(checkout) + 1 :].replace(os.sep, "/")
        folder, _, name = place.rpartition("/")
        # Bytecode would bring today's code along.
        if "__pycache__" in path.split("/") or path.endswith(".pyc") or source_of(path, found):
            continue
        if (present := names_in(folder)) is None:
            continue
        if name not in present:
            found[path] = source
        elif os.path.isdir(source):
            waiting += ((f"{place}/{child}", f"{source}/{child}") for child in os.listdir(source))
    return found


def _names_in(folder: str) -> set[str] | None:
    """Make a folder of the checkout and return its names, or None if the revision has a file or a link in the way."""
    if os.path.realpath(folder) != os.path.normpath(folder):
        return None
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        return None
    return set(os.listdir(folder))


def _link(checkout: str, path: str, source: str) -> bool:
    """Link a file or folder into the checkout, and return whether that was possible."""
    link = Path(checkout, path)
    if not path_within(checkout, str(link)):
        return False
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source, os.path.isdir(source))
    except OSError:  # as on Windows, for most users
        return False
    return True
