"""Read from a class's source which expression makes each of its modules and tensors."""

import ast
import inspect
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import nn

from graphdiff.graph.syntax import Statement, Syntax

_REGISTERING = ("add_module", "register_module", "register_buffer", "register_parameter")


class Expression(NamedTuple):
    file: str
    statement: Statement
    node: ast.expr


class Assignments:
    def __init__(self, syntax_of: Callable[[str], Syntax | None]) -> None:
        self._syntax_of = syntax_of
        self._by_class: dict[type, dict[str, list[Expression]]] = {}

    def of_attribute(self, owner: nn.Module, name: str, value: object) -> Expression | None:
        """Return the expression that sets an attribute. Of several, prefer the one that names the value's class."""
        found = self._assigned(type(owner)).get(name, [])
        named = [expression for expression in found if _calls_of(expression.node, value)]
        real = [expression for expression in found if not isinstance(expression.node, ast.Constant)]
        return next(iter(named or real), None)

    def of_child(self, owner: nn.Module, name: str, child: nn.Module, whole: Expression | None) -> Expression | None:
        """Return the expression that makes a child module. `whole` makes the owner, which may be a container."""
        if found := self.of_attribute(owner, name, child):
            return found
        if not isinstance(owner, nn.Sequential | nn.ModuleList | nn.ModuleDict):
            return None
        whole = next(iter(self._assigned(type(owner)).get("__init__", [])), whole)
        if not whole:
            return None
        if item := _item(whole.node, list(owner._modules), name):
            return whole._replace(node=item)
        if len(calls := _calls_of(whole.node, child)) == 1:
            return whole._replace(node=calls[0])
        syntax = self._syntax_of(whole.file)
        appended = [
            Expression(whole.file, statement, call)
            for statement in (syntax.scopes[whole.statement.scope] if syntax and not calls else ())
            if isinstance(statement.node, ast.Expr | ast.AugAssign | ast.Assign) and not _attributes_set(statement)
            for call in _calls_of(statement.node, child)
        ]
        return appended[0] if len(appended) == 1 else None

    def _assigned(self, kind: type) -> dict[str, list[Expression]]:
        """Return the expressions that the class's methods assign, by attribute."""
        if kind not in self._by_class:
            found = self._by_class[kind] = {}
            for file, statement in self._statements(kind):
                for name, node in _attributes_set(statement):
                    found.setdefault(name, []).append(Expression(file, statement, node))
        return self._by_class[kind]

    def _statements(self, kind: type) -> Iterator[tuple[str, Statement]]:
        for base in kind.__mro__:
            for name, method in sorted(vars(base).items(), key=lambda item: item[0] != "__init__"):
                if name != "forward" and base is not nn.Module and inspect.isfunction(method):
                    code = getattr(inspect.unwrap(method), "__code__", method.__code__)
                    if syntax := self._syntax_of(code.co_filename):
                        own = syntax.scopes.get(code.co_qualname.replace(".<locals>", ""), [])
                        yield from ((code.co_filename, s) for s in own if s.node.lineno >= code.co_firstlineno)


def _attributes_set(statement: Statement) -> list[tuple[str, ast.expr]]:
    """Return each attribute that a statement sets, with its value. `super().__init__(...)` counts as `__init__`."""
    node, found = statement.node, list[tuple[str, ast.expr]]()
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        pairs = [(target, node.value) for target in targets]
        for target, value in pairs:
            if isinstance(target, ast.Tuple):
                values = value.elts if isinstance(value, ast.Tuple) else [value] * len(target.elts)
                pairs += zip(target.elts, values, strict=False)
            elif isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
                found.append((target.attr, value))
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and call.args:
        if _callee(call) in _REGISTERING and isinstance(call.args[0], ast.Constant):
            found.append((str(call.args[0].value), call.args[1] if len(call.args) > 1 else call))
        elif _callee(call) == "__init__":
            found.append(("__init__", call))
    return found


def _item(container: ast.expr, names: list[str], name: str) -> ast.expr | None:
    """Return the expression for one item of a container that is written item by item, or as a comprehension."""
    for node in ast.walk(container):
        if isinstance(node, ast.keyword) and node.arg == name:
            return node.value
        if isinstance(node, ast.Dict):
            named = (v for key, v in zip(node.keys, node.values, strict=True) if getattr(key, "value", None) == name)
            if value := next(named, None):
                return value
    items = list(container.args) if isinstance(container, ast.Call) else []
    while len(items) == 1:
        only = items[0].value if isinstance(items[0], ast.Starred) else items[0]
        if isinstance(only, ast.ListComp | ast.GeneratorExp):
            return only.elt
        if isinstance(only, ast.Call) and _callee(only) == "OrderedDict":
            items = list(only.args)
        elif isinstance(only, ast.List | ast.Tuple):
            items = list(only.elts)
        else:
            break
    is_spelt_out = len(items) == len(names) and not any(isinstance(item, ast.Starred) for item in items)
    return items[names.index(name)] if is_spelt_out else None


def _calls_of(node: ast.AST, value: object) -> list[ast.Call]:
    """Return the calls inside `node` of the class that `value` has."""
    return [call for call in ast.walk(node) if isinstance(call, ast.Call) and _callee(call) == type(value).__name__]


def _callee(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)
