"""What reading two revisions tells about the code behind a snapshot. Nothing is run, so this needs no torch."""

import ast
import contextlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from typing import NamedTuple

from graphdiff.git.trees import Tree, TreeKind, of_commit
from graphdiff.graph.anchors import Anchor
from graphdiff.graph.code import Definition, DefinitionKind
from graphdiff.graph.model import Graph
from graphdiff.graph.pieces import default_text, defaults_of, digests_of, pieces_of
from graphdiff.graph.syntax import LARGEST_FILE, Syntax, parsed
from graphdiff.record.states import NO_DATA

_OWN_FOLDER = ".graphdiff/"


class _Outline(NamedTuple):
    """What a snapshot stores of a definition, as far as that can be worked out without running it."""

    digests: list[str]
    defaults: dict[str, str]

    def is_spelt_like(self, other: "_Outline") -> bool:
        return self._half(0) == other._half(0) and self.defaults == other.defaults

    def is_like(self, other: "_Outline") -> bool:
        """Return True if at most the names of locals differ."""
        return self.is_spelt_like(other) or (self._half(-1) == other._half(-1) and self.defaults == other.defaults)

    def _half(self, which: int) -> list[str]:
        return [word.split(":")[which] for word in self.digests]


class CodeChanges:
    def __init__(self, before: Tree, after: Tree) -> None:
        self._before, self._after = before, after
        self._syntax = cache(_syntax)  # a snapshot has many anchors in one file

    @cached_property
    def paths(self) -> list[str]:
        """The changed files, links and submodules that a model could depend on. Comments and layout are no change."""
        before, after = self._before, self._after
        files = [path for path in before.differing(after) if not path.endswith(NO_DATA)]
        files = [path for path in files if not path.startswith(_OWN_FOLDER) and not self._is_only_reformatted(path)]
        links = {path for path, _ in before.links.items() ^ after.links.items() if not path.endswith(NO_DATA)}
        return [*files, *sorted(links), *self._changed_submodules()]

    def edited_place(self, snapshot: Graph) -> tuple[str, str] | None:
        """Return the file and the function of code that this change edited, and that the snapshot shows as it was.

        Moving it or renaming its variables is no edit. A snapshot without digests knows only the statements of its ops.
        """
        before, after = self._before.blobs, self._after.blobs
        definitions = snapshot.code.definitions if snapshot.code else ()
        changed = (each for each in definitions if before.get(each.file) != after.get(each.file))
        places = [(each.file, each.name) for each in changed if self._is_left_behind(each)]
        anchors = (anchor for anchor in snapshot.anchors() if before.get(anchor.file) != after.get(anchor.file))
        places += [(anchor.file, anchor.scope) for anchor in anchors if self._is_edited(anchor)]
        return min(places, default=None)

    def lacks_statements_of(self, snapshot: Graph) -> bool:
        """Return True if a changed file is not as it was when the snapshot was taken, if only in a variable's name."""
        for anchor in snapshot.anchors():
            syntax = self._syntax(self._after, anchor.file) if anchor.file in self.paths else None
            if syntax and not syntax.like(anchor.scope, anchor.statement):
                return True
        definitions = snapshot.code.definitions if snapshot.code else ()
        for each in definitions:
            now = _outline(self._syntax(self._after, each.file), each) if each.file in self.paths else None
            if now and not now.is_spelt_like(_stored_outline(each)):
                return True
        return False

    def reached_from(self, sources: Iterable[str]) -> list[str]:
        """Return the changed paths among these sources, all that they import, and the files that any of those names."""
        reached, todo = set[str](), list(sources)
        while todo:
            path = todo.pop()
            if path not in reached:
                reached.add(path)
                todo += [found for name in self._names_in(path) for found in self._paths_by_name.get(name, ())]
        return [path for path in self.paths if path in reached]

    def _is_only_reformatted(self, path: str) -> bool:
        if not path.endswith(".py"):
            return False
        old, new = (self._syntax(tree, path) for tree in (self._before, self._after))
        return old is not None and new is not None and ast.dump(old.tree) == ast.dump(new.tree)

    def _changed_submodules(self) -> list[str]:
        before, after = self._before, self._after
        if after.kind is not TreeKind.WORKING_TREE:
            return sorted({path for path, _ in before.submodules.items() ^ after.submodules.items()})
        if not before.submodules:
            return []
        command = ["--literal-pathspecs", "diff-index", "--name-only", "-z", before.commits[0], "--"]
        return before.repository.records(*command, *before.submodules)

    def _is_left_behind(self, stored: Definition) -> bool:
        old, new = (_outline(self._syntax(tree, stored.file), stored) for tree in (self._before, self._after))
        return bool(old and new and old.is_like(_stored_outline(stored)) and not old.is_like(new))

    def _is_edited(self, anchor: Anchor) -> bool:
        old, new = self._syntax(self._before, anchor.file), self._syntax(self._after, anchor.file)
        originals = old.like(anchor.scope, anchor.statement) if old else []
        if not originals:
            return False
        outline = originals[0].outline
        if new and anchor.scope in new.scopes:
            return sum(statement.outline == outline for statement in new.scopes[anchor.scope]) <= anchor.repeat
        return outline not in self._outlines_in_changed_files

    @cached_property
    def _outlines_in_changed_files(self) -> Collection[str]:
        files = filter(None, (self._syntax(self._after, path) for path in self.paths if path.endswith(".py")))
        return {statement.outline for syntax in files for scope in syntax.scopes.values() for statement in scope}

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        """Each source and each changed path, by its own name and, for a module, by the name that imports it."""
        found = defaultdict(list)
        for path in {*self.paths, *(path for path in self._after.blobs if path.endswith(".py"))}:
            found[posixpath.basename(path)].append(path)
            if path.endswith(".py"):
                found[posixpath.basename(path.removesuffix(".py").removesuffix("/__init__"))].append(path)
        return found

    def _names_in(self, path: str) -> set[str]:
        """Return the parts of all that a source imports, and the file names in its strings."""
        syntax = self._syntax(self._after, path) if path.endswith(".py") else None
        names = set[str]()
        if not syntax:
            return names
        for node in ast.walk(syntax.tree):
            if isinstance(node, ast.alias):
                names.update(node.name.split("."))
            elif isinstance(node, ast.ImportFrom) and node.module:
                names.update(node.module.split("."))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value:
                names.add(re.split(r"[/\\]", node.value)[-1])
        return names


def _stored_outline(stored: Definition) -> _Outline:
    return _Outline(stored.digests.split(), {option.name: option.default for option in stored.options})


def _outline(syntax: Syntax | None, stored: Definition) -> _Outline | None:
    """Return the outline that a stored definition has in this file, or None if it is not there."""
    nodes = syntax.definitions(stored.name) if syntax else []
    if not nodes:
        return None
    digests = [] if stored.kind is DefinitionKind.FIELDS else digests_of(pieces_of(nodes))
    return _Outline(digests, {name: default_text(default) for name, default in defaults_of(nodes[0]).items()})


def _syntax(tree: Tree, path: str) -> Syntax | None:
    return parsed(tree.read(path, LARGEST_FILE + 1))


def has_outdated_code(snapshot: Graph, path: str, working_tree: Tree) -> bool:
    """Return True if code that the snapshot describes was edited since its last commit.

    A check that cannot run the code fails such a snapshot, so it has to be written again even if the model is the same.
    """
    repository = working_tree.repository
    with contextlib.closing(repository):
        commit = repository.line("--literal-pathspecs", "rev-list", "-1", "HEAD", "--", repository.relative(path))
        if not commit:
            return False
        return CodeChanges(of_commit(repository, commit, "HEAD"), working_tree).edited_place(snapshot) is not None
