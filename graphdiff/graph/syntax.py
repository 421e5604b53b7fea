"""A Python file as statements that can be found again after the code around them has moved. It is parsed, never run."""

import ast
import hashlib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from graphdiff.graph.anchors import Anchor

LARGEST_FILE = 2 << 20  # bytes

Part = ast.stmt | ast.expr
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


@dataclass(eq=False)
class Statement:
    scope: str
    node: ast.stmt

    @cached_property
    def parts(self) -> list[Part]:
        """The statement, and then its expressions. Those of the statements inside it are not its own."""
        return [node for node in _own_nodes(self.node) if isinstance(node, Part)]

    @cached_property
    def digest(self) -> str:
        """A hash of the statement's syntax. `ast.dump` is not used, since its text differs between Python versions."""
        return _digest(_own_nodes(self.node))

    @cached_property
    def outline(self) -> str:
        """A hash like `digest` that renaming a variable leaves as it is. The names of called functions count."""
        nodes = list(_own_nodes(self.node))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        return _digest(node for node in nodes if not isinstance(node, ast.Name) or node in called)

    def line(self, place: int) -> int:
        part = self.parts[place] if 0 <= place < len(self.parts) else self.node
        if isinstance(part, ast.Call) and isinstance(part.func, ast.Attribute):  # a chain of calls may span lines
            return part.func.end_lineno or part.lineno
        return part.lineno


class Syntax:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.scopes: dict[str, list[Statement]] = {}
        self.headers: dict[str, int] = {}  # the line of each def and class
        self._by_line: dict[int, list[Statement]] = {}
        todo: list[tuple[str, ast.AST]] = [("", node) for node in reversed(tree.body)]
        while todo:
            scope, node = todo.pop()
            inner = [child for block in _BLOCKS for child in getattr(node, block, ())]
            if isinstance(node, ast.stmt):
                self.scopes.setdefault(scope, []).append(statement := Statement(scope, node))
                last = getattr(inner[0], "lineno", node.lineno) if inner else node.end_lineno or node.lineno
                for line in range(node.lineno, last + 1):
                    self._by_line.setdefault(line, []).append(statement)
            if isinstance(node, _SCOPES):
                scope = f"{scope}.{node.name}".lstrip(".")
                self.headers[scope] = node.lineno
            todo += [(scope, child) for child in reversed(inner)]

    def at(self, line: int, column: int | None, end: tuple[int | None, int | None]) -> tuple[Statement, Part] | None:
        """Return the statement and expression of an instruction. Of a method call, only the end is exact."""
        statements = self._by_line.get(line, [])
        if column is None:
            return (statements[-1], statements[-1].node) if statements else None
        ending = [(s, p) for s in statements for p in s.parts if (p.end_lineno, p.end_col_offset) == end]
        exact = [(s, p) for s, p in ending if (p.lineno, p.col_offset) == (line, column)]
        return next(reversed(exact or [(s, p) for s, p in ending if isinstance(p, ast.Call)] or ending), None)

    def anchor(self, file: str, statement: Statement, part: Part) -> Anchor:
        repeat = self.like(statement.scope, statement.digest).index(statement)
        return Anchor(file, statement.scope, statement.digest, repeat, statement.parts.index(part))

    def like(self, scope: str, digest: str) -> list[Statement]:
        """Return the statements of a scope that have this digest."""
        return [statement for statement in self.scopes.get(scope, ()) if statement.digest == digest]

    def definitions(self, name: str) -> list[ast.stmt]:
        """Return the statements that define a function, a class or a constant, by a name such as Block.forward."""
        scope, _, own = name.rpartition(".")
        return [statement.node for statement in self.scopes.get(scope, ()) if own in _names_defined(statement.node)]

    def line_of(self, anchor: Anchor) -> int | None:
        if not (found := self.like(anchor.scope, anchor.statement)):
            return None
        return found[min(max(anchor.repeat, 0), len(found) - 1)].line(anchor.part)

    def line_elsewhere(self, anchor: Anchor) -> int | None:
        """Return the statement's line after its class or function was renamed, if the file has only one such."""
        found = [statement for scope in self.scopes for statement in self.like(scope, anchor.statement)]
        return found[0].line(anchor.part) if len(found) == 1 else None


@lru_cache(maxsize=32)
def parsed(code: bytes | None) -> Syntax | None:
    if not code or len(code) > LARGEST_FILE:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return Syntax(ast.parse(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _names_defined(node: ast.stmt) -> list[str]:
    if isinstance(node, _SCOPES):
        return [node.name]
    if isinstance(node, ast.Assign):
        targets = node.targets
    else:
        targets = [node.target] if isinstance(node, ast.AnnAssign | ast.AugAssign) else []
    return [part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)]


def _digest(nodes: Iterable[ast.AST]) -> str:
    words = [(type(node).__name__, [value for _, value in ast.iter_fields(node) if _is_word(value)]) for node in nodes]
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:8]


def _own_nodes(statement: ast.stmt) -> Iterator[ast.AST]:
    todo: list[ast.AST] = [statement]
    while todo:
        yield (node := todo.pop())
        if not isinstance(node, ast.JoinedStr):  # its inside is parsed differently since Python 3.12
            children = ast.iter_child_nodes(node)
            todo += reversed([c for c in children if not isinstance(c, ast.stmt | ast.excepthandler | ast.match_case)])


def _is_word(value: object) -> bool:
    """Return True for a name or a literal, except an integer too large for Python to print."""
    return isinstance(value, str | bytes | float | complex) or (isinstance(value, int) and value.bit_length() < 1000)
