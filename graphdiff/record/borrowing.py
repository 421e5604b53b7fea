"""Lend today's recipe to a revision that lacks it, and nothing else of today's code."""

import ast
import os
import posixpath
from collections.abc import Collection, Iterator
from typing import NamedTuple

from graphdiff.config.model import Recipe
from graphdiff.files import read_bytes
from graphdiff.git.trees import Tree
from graphdiff.graph.syntax import LARGEST_FILE


class Loan(NamedTuple):
    path: str
    classes: list[str]  # that came along
    uses_old_code: bool  # of the same file


def lend(recipe: Recipe, today: Tree, revision: Tree, folder: str) -> Loan | None:
    """Writes into the revision's folder. None if it has the recipe, or if there is none to lend."""
    if not (path := _file_of(recipe, today.blobs)):
        return None
    source, name = today.read(path, LARGEST_FILE) or b"", recipe.model.rpartition(":")[2].partition(".")[0]
    own_path = _file_of(recipe, revision.blobs)
    file = os.path.join(folder, own_path or path)
    if not own_path and os.path.lexists(file):  # in a submodule, or ignored
        return None
    try:
        now, before = ast.parse(source).body, ast.parse(read_bytes(file) if own_path else b"").body
    except (SyntaxError, ValueError):  # running it gives the better message
        return None
    had = {bound for statement in before for bound in _bound(statement)}
    if name in had or not any(name in _bound(statement) for statement in now):
        return None
    lent, needed = _needed(now, name, had) if own_path else (now, set())
    if not os.path.realpath(file).startswith(os.path.join(folder, "")):  # never write through a link
        return None
    os.makedirs(os.path.dirname(file), exist_ok=True)
    with open(file, "ab") as stream:
        stream.write("".join(f"\n{ast.unparse(statement)}\n" for statement in lent).encode() if own_path else source)
    defined = {bound for s in before if not isinstance(s, ast.Import | ast.ImportFrom) for bound in _bound(s)}
    return Loan(own_path or path, [s.name for s in lent if isinstance(s, ast.ClassDef)], bool(needed & defined))


def _file_of(recipe: Recipe, paths: Collection[str]) -> str | None:
    module = recipe.model.rpartition(":")[0]
    if module.endswith(".py"):
        return path if (path := posixpath.normpath(posixpath.join(recipe.folder, module))) in paths else None
    endings = [module.replace(".", "/") + ending for ending in (".py", "/__init__.py")]
    usual = (posixpath.join(recipe.folder, start, ending) for start in ("", "src") for ending in endings)
    elsewhere = sorted((path for path in paths if path.endswith(tuple(f"/{ending}" for ending in endings))), key=len)
    top_level = (
        path for path in elsewhere if f"{path.rsplit('/' + module.partition('.')[0], 1)[0]}/__init__.py" not in paths
    )
    return next((path for path in (*usual, *top_level) if path in paths), None)


def _needed(statements: list[ast.stmt], name: str, had: set[str]) -> tuple[list[ast.stmt], set[str]]:
    """The statements that the recipe depends on and the old file lacks, and all names that they use."""
    needed, lent = {name}, set[ast.stmt]()
    while more := [s for s in statements if s not in lent and not (needed - had).isdisjoint(_bound(s))]:
        lent.update(more)
        needed.update(node.id for statement in more for node in ast.walk(statement) if isinstance(node, ast.Name))
    for statement in lent:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [alias for alias in statement.names if _name_of(alias) in needed - had]
    is_postponed = any(isinstance(s, ast.ImportFrom) and s.module == "__future__" for s in statements)
    for function in (s for s in lent if isinstance(s, ast.FunctionDef) and is_postponed):
        function.returns = None  # the old file may evaluate it at once
    return [statement for statement in statements if statement in lent], needed


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _name_of(node)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not _is_script(node) and not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _is_script(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
