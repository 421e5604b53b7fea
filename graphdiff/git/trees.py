"""The files of a commit, of the index or of the working tree, behind one interface."""

import os
import posixpath
import shutil
import tempfile
from dataclasses import dataclass, field
from enum import Enum, auto

from graphdiff.config.loading import config_in
from graphdiff.config.model import Config
from graphdiff.files import read_bytes, read_head
from graphdiff.git.repository import Repository

_ON_DISK = ""  # in place of a blob's id
_FILE, _LINK, _SUBMODULE = "100", "120", "160"  # how git's modes start


class TreeKind(Enum):
    COMMIT = auto()
    INDEX = auto()
    WORKING_TREE = auto()


@dataclass(eq=False)
class Tree:
    repository: Repository
    label: str
    blobs: dict[str, str]  # by path; plain files only, so that no link leads outside
    prefix: str = ""  # makes a path a source that `graphdiff diff` takes
    commits: tuple[str, ...] = ()  # where its history starts
    links: dict[str, str] = field(default_factory=dict)  # like `blobs`
    kind: TreeKind = TreeKind.COMMIT
    submodules: dict[str, str] = field(default_factory=dict)  # the commit of each, by path
    _configs: dict[str, Config] = field(default_factory=dict)

    def read(self, path: str, most: int | None = None) -> bytes | None:
        """Return a file's content, or its first bytes, or None if the tree has no such file."""
        if (oid := self.blobs.get(path)) is None:
            return None
        if oid != _ON_DISK:
            return self.repository.blob(oid, self.prefix + path, most)
        on_disk = os.path.join(self.repository.root, path)
        return read_bytes(on_disk) if most is None else read_head(on_disk, most)

    def paths(self) -> list[str]:
        return list(self.blobs)

    def config(self, folder: str) -> Config:
        """Return the nearest configuration, from a folder upward."""
        if folder not in self._configs:
            found = config_in(folder, self.read)
            self._configs[folder] = found or (self.config(posixpath.dirname(folder)) if folder else Config())
        return self._configs[folder]

    def config_for(self, path: str) -> Config:
        return self.config(posixpath.dirname(path))

    def link_text(self, path: str) -> str:
        if (oid := self.links[path]) == _ON_DISK:
            return os.readlink(os.path.join(self.repository.root, path))
        return os.fsdecode(self.repository.blob(oid, path))

    def link_target(self, path: str) -> str | None:
        """Return the file of this tree that a link leads to, or None."""
        if path not in self.links:
            return None
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), self.link_text(path)))
        return target if target in self.blobs else None

    def differing(self, other: "Tree") -> list[str]:
        """Return the paths whose content may differ between the two trees."""
        return sorted({path for path, _ in self.blobs.items() ^ other.blobs.items()})


def importable_modules(tree: Tree) -> set[str]:
    """Return the names under which a tree's Python code can be imported, from its root or from any plain folder."""
    names = set()
    for path in (path for path in tree.blobs if path.endswith(".py")):
        parts = path.removesuffix(".py").split("/")
        packages = (depth for depth in range(1, len(parts)) if "/".join([*parts[:depth], "__init__.py"]) in tree.blobs)
        names.update([parts[0], parts[next(packages, len(parts)) - 1]])
    return names


def of_commit(repository: Repository, commit: str | None, label: str) -> Tree:
    """Return a commit's files. With no commit, return the empty tree that comes before the first one."""
    tree = Tree(repository, label, {}, f"{(commit or '')[:10]}:", (commit,) if commit else ())
    by_mode = {_FILE: tree.blobs, _LINK: tree.links, _SUBMODULE: tree.submodules}
    if commit:
        for record in repository.records("ls-tree", "-r", "-z", "--full-tree", commit):
            about, _, path = record.partition("\t")
            by_mode[about[:3]][path] = about.rpartition(" ")[2]
    return tree


def of_index(repository: Repository) -> Tree:
    """Return the staged files. One in conflict has no single version there, so it is read from disk."""
    tree = Tree(repository, "index", {}, kind=TreeKind.INDEX)
    by_mode = {_FILE: tree.blobs, _LINK: tree.links, _SUBMODULE: tree.submodules}
    for record in repository.records("ls-files", "--stage", "-z"):
        about, _, path = record.partition("\t")
        if about[-1] == "0" or about[:3] != _FILE:
            by_mode[about[:3]][path] = about[7:-2]
        elif _is_plain_file(repository, path):
            tree.blobs[path] = _ON_DISK
    return tree


def of_working_tree(repository: Repository) -> Tree:
    """Return the files on disk. New ones count before they are added, unless git ignores them."""
    index = of_index(repository)
    blobs, links = index.blobs, index.links
    for path in _edited(repository) + repository.records("ls-files", "--others", "--exclude-standard", "-z"):
        if _is_plain_file(repository, path):
            blobs[path] = _ON_DISK
        else:
            blobs.pop(path, None)
        if os.path.islink(os.path.join(repository.root, path)):
            links[path] = _ON_DISK
        else:
            links.pop(path, None)
    return Tree(repository, "working tree", blobs, links=links, kind=TreeKind.WORKING_TREE)


def _edited(repository: Repository) -> list[str]:
    """Return the paths that differ from the index. `git diff` rewrites the index as it goes, so it gets a copy."""
    index = os.path.join(repository.root, repository.line("rev-parse", "--git-path", "index") or "")
    options = ["--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules", "-z"]
    if not os.path.isfile(index):
        return []
    with tempfile.TemporaryDirectory() as folder:
        return repository.records("diff", *options, env={"GIT_INDEX_FILE": shutil.copy2(index, folder)})


def _is_plain_file(repository: Repository, path: str) -> bool:
    on_disk = os.path.join(repository.root, path)
    return os.path.isfile(on_disk) and not os.path.islink(on_disk)
