"""Write a revision's files into a folder, such that code which runs there cannot change the user's files."""

import contextlib
import os
import shutil
import tempfile
from collections import deque
from pathlib import Path

from graphdiff.errors import GraphdiffError
from graphdiff.git.repository import Repository
from graphdiff.project import path_within

_SUBMODULE = "160000"
_LARGE = 4 << 20  # bytes; such a file is copied from the working tree if that has the same, which spares Git LFS
_MOST_COPIED_BYTES, _MOST_COPIED_FILES = 256 << 20, 2_000  # of ignored files; the rest is copied before a write


def check_out(repository: Repository, commit: str | None, folder: str) -> list[str]:
    """Write out a commit, or with None the index. Return the files and submodules that this clone lacks."""
    os.makedirs(os.path.join(folder, ".git"))  # marks the project's root, from which source paths are given
    links: deque[Path] = deque()
    missing = _write(repository, commit, folder, {}, links)
    _copy_within_budget(folder, links)
    return missing


def unshare(checkout: str, path: str) -> None:
    """Before `path` is written, replace each link on the way to it that leaves the checkout by a copy."""
    if path.startswith(os.path.join(checkout, "")):
        for place in (*reversed(Path(path).parents), Path(path)):
            if place.is_relative_to(checkout) and _leads_outside(checkout, place):
                _replace_by_copy(place)


def _write(
    repository: Repository, commit: str | None, folder: str, env: dict[str, str], links: deque[Path]
) -> list[str]:
    """Write one repository's files and link its ignored ones. Add all links to `links`, and return what is lacking."""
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
        place = {"GIT_DIR": os.path.join(inner, ".git"), "GIT_WORK_TREE": inner}
        try:
            inside = _write(Repository(inner), ids[path], os.path.join(folder, path), place, links)
            missing += [f"{path}/{name}" for name in inside]
        except (GraphdiffError, OSError):
            missing.append(path)
    links += (Path(folder, path) for path, row in rows.items() if row.startswith("120"))
    for path in repository.ignored(env):
        links += _link(folder, Path(repository.root, path), Path(folder, path))
    return missing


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


def _link(checkout: str, real: Path, link: Path) -> list[Path]:
    """Link today's ignored file into a checkout, and return the new links. Bytecode would bring today's code along."""
    if "__pycache__" in link.parts or link.suffix == ".pyc" or not path_within(checkout, str(link)):
        return []
    if real.is_dir() and link.is_dir() and not link.is_symlink():
        return [made for child in real.iterdir() for made in _link(checkout, child, link / child.name)]
    with contextlib.suppress(OSError):  # the revision's own file stays; a model that misses one says so
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(real, real.is_dir())
        return [link]
    return []


def _copy_within_budget(checkout: str, links: deque[Path]) -> None:
    """Replace links by copies, the shallowest first, since a write by C code cannot be seen coming."""
    size, count = _MOST_COPIED_BYTES, _MOST_COPIED_FILES
    while links:
        with contextlib.suppress(OSError):
            if not _leads_outside(checkout, link := links.popleft()):
                continue
            if link.is_file() and link.stat().st_size <= size:
                size -= link.stat().st_size
                _replace_by_copy(link)
            elif len(names := os.listdir(link)) <= count and {"pyvenv.cfg", "conda-meta"}.isdisjoint(names):
                count -= len(names)
                links += _replace_by_copy(link)


def _leads_outside(checkout: str, place: Path) -> bool:
    return place.is_symlink() and not place.resolve().is_relative_to(checkout)


def _replace_by_copy(link: Path) -> list[Path]:
    """Replace a link by a copy of its file, or by a folder of links to its folder's entries. Return the new links."""
    real = link.resolve()
    entries = [entry for entry in real.iterdir() if entry.name != "__pycache__"] if real.is_dir() else []
    link.unlink()
    if real.is_dir():
        link.mkdir()
    elif real.is_file():
        shutil.copy2(real, link)
    for entry in entries:
        (link / entry.name).symlink_to(entry, entry.is_dir())
    return [link / entry.name for entry in entries]
