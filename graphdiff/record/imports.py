"""Tell whether importing two versions of a source does the same, apart from defining functions that never run."""

import ast
from collections.abc import Collection


def import_alike(old: bytes, new: bytes, ran: Collection[str]) -> bool:
    """Return True if the two differ only inside functions other than those that `ran`.

    >>> import_alike(b"def f(x=1): return x", b"def f(x=2): return -x", ran=())
    True
    >>> import_alike(b"SIZE = 1", b"SIZE = 2", ran=())
    False
    """
    try:
        return _outline(old, ran) == _outline(new, ran)
    except (SyntaxError, ValueError):
        return False


def _outline(source: bytes, ran: Collection[str]) -> str:
    todo: list[ast.AST] = [module := ast.parse(source)]
    for node in todo:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            todo += ast.iter_child_nodes(node)
        elif node.name not in ran:
            node.body, node.returns = [], None
            if not any(isinstance(each, ast.Call) for each in ast.walk(node.args)):  # a default is computed at import
                node.args = ast.arguments([], [], None, [], [], None, [])
    return ast.dump(module)
