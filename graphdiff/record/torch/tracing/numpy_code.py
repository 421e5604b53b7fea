"""Take a digest of the code that works on tensors as NumPy arrays. No graph shows it, nor whether its limits acted."""

import ast
import copy
import linecache
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from graphdiff.graph.probe import digest
from graphdiff.record.torch.frames import is_library, user_frames

_BACK_TO_TORCH = frozenset(("from_numpy", "tensor", "as_tensor", "new_tensor", "Tensor"))
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr)


def running_numpy_code() -> str:
    """Return a digest of the statements that go on from the array which the user's code is making just now."""
    texts: list[str] = []
    for frame in user_frames():
        if function := _function_of(frame.f_code):
            parts = list(_on_arrays(function, frame.f_lineno))
            texts += _texts(parts, frame.f_code, {**frame.f_globals, **frame.f_locals}, set())
        if frame.f_code.co_name == "forward":
            break
    return digest("\n".join(texts))


@lru_cache(maxsize=8)
def _functions_in(source: str) -> dict[tuple[int, str], ast.AST]:
    """Return the functions by their first line and name, as their code objects have them."""
    found: dict[tuple[int, str], ast.AST] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            found[min([node.lineno, *(each.lineno for each in node.decorator_list)]), node.name] = node
        elif isinstance(node, ast.Lambda):
            found[node.lineno, "<lambda>"] = node
    return found


def _function_of(code: CodeType) -> ast.AST | None:
    linecache.checkcache(code.co_filename)
    try:
        return _functions_in("".join(linecache.getlines(code.co_filename))).get((code.co_firstlineno, code.co_name))
    except SyntaxError:  # the file was edited after it was imported
        return None


def _parts(function: ast.AST) -> list[ast.stmt | ast.expr]:
    """Return a function's simple statements and the heads of its branches and loops, without its docstring."""
    parts: list[ast.stmt | ast.expr] = []
    for node in ast.walk(function):
        if isinstance(node, _SIMPLE) and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            parts.append(node)
        elif isinstance(node, ast.If | ast.While):
            parts.append(node.test)
        elif isinstance(node, ast.For):
            parts.append(ast.copy_location(ast.NamedExpr(node.target, node.iter), node.iter))  # type: ignore[arg-type]
        elif isinstance(node, ast.Lambda) and node is function:
            parts.append(node.body)
    return sorted(parts, key=lambda part: (part.lineno, part.col_offset))


def _on_arrays(function: ast.AST, line: int) -> Iterator[ast.AST]:
    """Yield the part on this line, and those that read what it makes, until that is a tensor again."""
    arrays: set[str] = set()
    for part in _parts(function):
        names = [node for node in ast.walk(part) if isinstance(node, ast.Name)]
        read = {name.id for name in names if isinstance(name.ctx, ast.Load) or isinstance(part, ast.AugAssign)}
        written = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        if not (part.lineno <= line <= (part.end_lineno or 0) or read & arrays):
            continue
        yield part
        if any(isinstance(node, ast.Attribute) and node.attr in _BACK_TO_TORCH for node in ast.walk(part)):
            arrays -= written
        else:
            arrays |= written


def _texts(parts: list[Any], code: CodeType, scope: Mapping[str, Any], seen: set[CodeType]) -> Iterator[str]:
    """Yield the parts with their variables numbered, and then the numbers and the user's functions that they name."""
    numbered: dict[str, str] = {}
    named: list[Any] = []
    for part in map(copy.deepcopy, parts):
        for node in ast.walk(part):  # an attribute comes before its owner
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self":
                named.append(getattr(scope.get("self"), node.attr, None))
            elif isinstance(node, ast.Name) and node.id in code.co_varnames:  # its value may come from the data
                node.id = numbered.setdefault(node.id, f"v{len(numbered)}")
            elif isinstance(node, ast.Name):
                named.append(scope.get(node.id))
        yield ast.unparse(part)
    for value in named:
        helper = getattr(value, "__func__", value) if callable(value) else None
        if isinstance(value, int | float):
            yield repr(value)
        elif isinstance(helper, FunctionType) and helper.__code__ not in seen:
            own = helper.__code__
            seen.add(own)
            if not is_library(own.co_filename) and (function := _function_of(own)):
                yield repr([each for each in helper.__defaults__ or () if isinstance(each, int | float)])
                yield from _texts(_parts(function), own, {**helper.__globals__, "self": scope.get("self")}, seen)
