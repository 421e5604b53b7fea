"""Read what the project's code does around a line that is running."""

import ast
import linecache
from functools import cache
from types import FrameType

from graphdiff.record.torch.frames import is_own

_CATCH_A_FAILED_IMPORT = frozenset(("ImportError", "ModuleNotFoundError", "Exception", "BaseException"))


def survives_failed_import(frame: FrameType) -> bool:
    """Return True if the code goes on in another way when an import fails at the frame's line."""
    line = frame.f_lineno
    for statement in _statements_around(frame, line):
        if isinstance(statement, ast.Try) and line <= (statement.body[-1].end_lineno or 0):
            for handler in statement.handlers:
                if not handler.type or _names_in(handler.type) & _CATCH_A_FAILED_IMPORT:
                    return not _stops(handler.body)
        elif isinstance(statement, ast.With):
            names = {name for item in statement.items for name in _names_in(item)}
            if "suppress" in names and names & _CATCH_A_FAILED_IMPORT:
                return True
    return False


def demands_cuda(frame: FrameType, line: int) -> bool:
    """Return True if the line belongs to an assertion about CUDA, or to a test of it that ends in an error."""
    for statement in _statements_around(frame, line):
        is_demand = isinstance(statement, ast.Assert) or (isinstance(statement, ast.If) and _stops(statement.body))
        if is_demand and _names_in(statement.test) & {"cuda", "is_cuda"}:  # type: ignore[attr-defined]
            return True
    return False


def _statements_around(frame: FrameType, line: int) -> list[ast.stmt]:
    """Return the statements of the frame's own function that hold a line, the innermost first."""
    file = frame.f_code.co_filename
    found = []
    for statement in reversed(_statements_of(file) if is_own(file) else []):
        if statement.lineno <= line <= (statement.end_lineno or 0):
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                break
            found.append(statement)
    return found


@cache
def _statements_of(file: str) -> list[ast.stmt]:
    """Return a file's statements, each before those that it holds."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # the frame runs compiled or generated code
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def _stops(block: list[ast.stmt]) -> bool:
    last = block[-1]
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
        return bool(_names_in(last.value.func) & {"exit", "quit"})
    return isinstance(last, ast.Raise)


def _names_in(tree: ast.AST) -> set[str]:
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return names | {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
