"""What reading two revisions tells about the code behind a snapshot. Nothing is run, so this needs no torch."""

import ast
import contextlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache, cached_property

from graphdiff.git.trees import Tree, TreeKind, of_commit
from graphdiff.graph.anchors import Anchor
from graphdiff.graph.model import Graph
from graphdiff.graph.syntax import LARGEST_FILE, Syntax, parsed
from graphdiff.record.states import NO_DATA

_OWN_FOLDER = ".graphdiff/"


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

    def edited_statement(self, snapshot: Graph) -> Anchor | None:
        """Return a statement that made a part of the snapshot, and was edited or deleted by this change.

        Moving it or renaming its variables is no edit.
        """
        before, after = self._before.blobs, self._after.blobs
        anchors = (anchor for anchor in snapshot.anchors() if before.get(anchor.file) != after.get(anchor.file))
        return min(filter(self._is_edited, anchors), key=lambda anchor: (anchor.file, anchor.scope), default=None)

    def lacks_statements_of(self, snapshot: Graph) -> bool:
        """Return True if a changed file is not as it was when the snapshot was taken, if only in a variable's name."""
        for anchor in snapshot.anchors():
            syntax = self._syntax(self._after, anchor.file) if anchor.file in self.paths else None
            if syntax and not syntax.like(anchor.scope, anchor.statement):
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


def _syntax(tree: Tree, path: str) -> Syntax | None:
    return parsed(tree.read(path, LARGEST_FILE + 1))


def has_outdated_anchors(snapshot: Graph, path: str, working_tree: Tree) -> bool:
    """Return True if a statement of the snapshot was edited since its last commit.

    A check that cannot run the code fails such a snapshot, so it has to be written again even if the model is the same.
    """
    repository = working_tree.repository
    with contextlib.closing(repository):
        commit = repository.line("--literal-pathspecs", "rev-list", "-1", "HEAD", "--", repository.relative(path))
        if not commit:
            return False
        return CodeChanges(of_commit(repository, commit, "HEAD"), working_tree).edited_statement(snapshot) is not None
