"""Lend today's recipe to a revision that lacks it, and nothing else of today's code."""

import ast
import os
import posixpath
from collections.abc import Collection, Iterator
from typing import NamedTuple

from graphdiff.config.model import Recipe
from graphdiff.errors import GraphdiffError
from graphdiff.git.trees import Tree
from graphdiff.graph.syntax import LARGEST_FILE
from graphdiff.graph.target import parse_target
from graphdiff.project import path_within


class Loan(NamedTuple):
    path: str
    code: bytes  # to append to that file
    is_new_file: bool
    classes: list[str]  # that came along, those inside the recipe too
    uses_old_code: bool  # of the same file


def loan_for(recipe: Recipe, today: Tree, revision: Tree, replaces_its_own: bool = False) -> Loan | None:
    """Return the code that the revision has to borrow, or None if it has the recipe or there is none to lend."""
    path, own_path = file_of(recipe, today.blobs), file_of(recipe, revision.blobs)
    if not path:
        return None
    target = parse_target(recipe.model)
    name = target.function.partition(".")[0]
    try:
        source, old_source = today.read(path, LARGEST_FILE) or b"", revision.read(own_path or path, LARGEST_FILE) or b""
        now, before = ast.parse(source).body, ast.parse(old_source).body
    except (SyntaxError, ValueError, GraphdiffError):  # running it gives the better message
        return None
    had = {bound for statement in before for bound in _names_bound(statement)}
    if replaces_its_own:
        had.discard(name)
    if target.is_script and own_path:  # a script is lent whole or not at all
        return None
    if not target.is_script and (name in had or not any(name in _names_bound(statement) for statement in now)):
        return None
    lent, needed = _needed(now, name, had) if own_path else (now, set())
    code = "".join(f"\n{ast.unparse(statement)}\n" for statement in lent).encode() if own_path else source
    defined = {bound for s in before if not isinstance(s, ast.Import | ast.ImportFrom) for bound in _names_bound(s)}
    classes = [node.name for statement in lent for node in ast.walk(statement) if isinstance(node, ast.ClassDef)]
    return Loan(own_path or path, code, not own_path, classes, bool(needed & defined))


def lend(loan: Loan, folder: str) -> bool:
    """Write the loan into a checkout. Return False if a submodule, an ignored file or a link is in its place."""
    file = os.path.join(folder, loan.path)
    if (loan.is_new_file and os.path.lexists(file)) or not path_within(folder, file):
        return False
    os.makedirs(os.path.dirname(file), exist_ok=True)
    with open(file, "ab") as stream:
        stream.write(loan.code)
    return True


def file_of(recipe: Recipe, paths: Collection[str]) -> str | None:
    """Return the one of these paths that holds the recipe's module, if any."""
    module = parse_target(recipe.model).module
    if module.endswith(".py"):
        return path if (path := posixpath.normpath(posixpath.join(recipe.folder, module))) in paths else None
    endings = [module.replace(".", "/") + ending for ending in (".py", "/__init__.py")]
    usual = (
        posixpath.normpath(posixpath.join(recipe.folder, start, ending)) for start in ("", "src") for ending in endings
    )
    if found := next((path for path in usual if path in paths), None):
        return found
    suffixes, package = tuple(f"/{ending}" for ending in endings), "/" + module.partition(".")[0]
    elsewhere = sorted((path for path in paths if path.endswith(suffixes)), key=len)
    return next((path for path in elsewhere if f"{path.rsplit(package, 1)[0]}/__init__.py" not in paths), None)


def _needed(statements: list[ast.stmt], name: str, had: set[str]) -> tuple[list[ast.stmt], set[str]]:
    """Return the statements that the recipe depends on and the old file lacks, and all names that they use."""
    needed, lent = {name}, set[ast.stmt]()
    while more := [s for s in statements if s not in lent and not (needed - had).isdisjoint(_names_bound(s))]:
        lent.update(more)
        needed.update(node.id for statement in more for node in ast.walk(statement) if isinstance(node, ast.Name))
    for statement in lent:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [alias for alias in statement.names if _imported_name(alias) in needed - had]
    is_postponed = any(isinstance(s, ast.ImportFrom) and s.module == "__future__" for s in statements)
    for function in (s for s in lent if isinstance(s, ast.FunctionDef) and is_postponed):
        function.returns = None  # the old file may evaluate it at once
    return [statement for statement in statements if statement in lent], needed


def _names_bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _imported_name(node)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not _is_main_guard(node) and not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _names_bound(child)


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)


def _imported_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
