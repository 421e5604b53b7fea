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
    for statement in _statements_around(frame.f_code.co_filename, line):
        if isinstance(statement, ast.Try) and line <= (statement.body[-1].end_lineno or 0):
            for handler in statement.handlers:
                if not handler.type or _names_in(handler.type) & _CATCH_A_FAILED_IMPORT:
                    return not _stops(handler.body)
        elif isinstance(statement, ast.With):
            names = {name for item in statement.items for name in _names_in(item)}
            if "suppress" in names and names & _CATCH_A_FAILED_IMPORT:
                return True
    return False


def needs_failed_import(package: str, error: BaseException, frame: FrameType, line: int) -> bool:
    """Return True if the line stopped for want of what its file imports behind `try`, and not on a path of its own."""
    file = frame.f_code.co_filename
    tries = (each for each in _statements_of(file) if isinstance(each, ast.Try)) if is_own(file) else ()
    bound = {name for each in tries if package in _packages_in(each) for name in _names_bound(each)}
    if isinstance(error, NameError):
        return error.name in bound
    if any(_names_in(test) & bound for test in _demands_at(file, line)):
        return True
    around = _statements_around(file, line)
    calls = (node.func for node in ast.walk(around[0]) if isinstance(node, ast.Call)) if around else ()
    unset = {name for name in bound if frame.f_globals.get(name, ...) is None}
    return isinstance(error, TypeError | AttributeError) and any(_names_in(called) & unset for called in calls)


def demands_cuda(frame: FrameType, line: int) -> bool:
    """Return True if the line belongs to an assertion about CUDA, or to a test of it that ends in an error."""
    for test in _demands_at(frame.f_code.co_filename, line):
        texts = {node.value for node in ast.walk(test) if isinstance(node, ast.Constant)}
        if (_names_in(test) | texts) & {"cuda", "is_cuda"}:
            return True
    return False


@cache
def _demands_at(file: str, line: int) -> list[ast.expr]:
    """Return the tests around a line that end the program if they go one way."""
    tests = []
    for statement in _statements_around(file, line):
        if isinstance(statement, ast.Assert):
            tests.append(statement.test)
        elif isinstance(statement, ast.If):
            is_in_test = line <= (statement.test.end_lineno or 0)
            branches = (each for each in (statement.body, statement.orelse) if each and _stops(each))
            if any(is_in_test or each[0].lineno <= line <= (each[-1].end_lineno or 0) for each in branches):
                tests.append(statement.test)
    return tests


def _packages_in(statement: ast.Try) -> set[str]:
    nodes = [node for each in statement.body for node in ast.walk(each)]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module.partition(".")[0] for module in modules}


def _names_bound(statement: ast.Try) -> set[str]:
    nodes = list(ast.walk(statement))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return names | {node.asname or node.name.partition(".")[0] for node in nodes if isinstance(node, ast.alias)}


def _statements_around(file: str, line: int) -> list[ast.stmt]:
    """Return the statements of one function that hold a line, the innermost first."""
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
