"""Read from a test which arguments, or fields of a configuration, would make it go the other way."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import product

from graphdiff.graph.code import ATTRIBUTE, Need, Needs
from graphdiff.graph.pieces import Function, Piece, Role, parameters_of
from graphdiff.redaction import is_secret_name

_MOST_GROUPS = 4
_MOST_STEPS = 4  # from a local to an attribute to a constructor's local to its argument
_WORD = re.compile(r"[\w.+-]{1,24}")  # a longer text might be a path or a secret


class Settings:
    """Follows the names in one function back to what a caller can set."""

    def __init__(self, function: Function, constructors: Sequence[Function], plain_names: Collection[str]) -> None:
        """`plain_names` are those of the arguments that were seen to be plain values. Other required ones are data."""
        self._function, self._constructors, self._plain_names = function, constructors, plain_names
        self._parameters = {
            name
            for name, default in parameters_of(function).items()
            if default or name in plain_names or (function.name == "__init__" and name != "self")
        }

    def needs(self, test: ast.expr, wanted: bool, steps: int = _MOST_STEPS) -> Needs:
        """Return the groups of settings of which any one makes a test come out as wanted."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self.needs(test.operand, not wanted, steps)
        if isinstance(test, ast.BoolOp):
            operands = [self.needs(value, wanted, steps) for value in test.values]
            if isinstance(test.op, ast.And) == wanted:
                return all_of(operands)
            return tuple(group for each in operands for group in each)[:_MOST_GROUPS]
        if isinstance(test, ast.Compare) and len(test.ops) == 1 and (name := self.setting(test.left)):
            is_secret = is_secret_name(name) or _names_a_secret(test)
            values = [""] if is_secret else _values(test.ops[0], test.comparators[0], wanted)
            return tuple((Need(name, value),) for value in values)[:_MOST_GROUPS]
        if name := self.setting(test):
            return ((Need(name, repr(wanted)),),)
        match test:
            case ast.Compare(ast.Attribute() as held, [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
                assigned = self._assigned(held)
                if assigned and isinstance(assigned[1], ast.IfExp):
                    return self.needs(held, wanted == isinstance(operator, ast.IsNot), steps)
            case ast.IfExp(condition, _, ast.Constant(None | False)):
                return self.needs(condition, wanted, steps)
            case ast.IfExp(condition, ast.Constant(None | False), _):
                return self.needs(condition, not wanted, steps)
            case ast.Call(ast.Name("hasattr")):  # the arguments that made an object do not decide this
                return ((),)
        if steps and (assigned := self._assigned(test)):
            needs = assigned[0].needs(assigned[1], wanted, steps - 1)
            if isinstance(test, ast.Attribute) and not any(needs):  # as in `self.flash = hasattr(F, ...)`
                return ((Need(ATTRIBUTE + test.attr, repr(wanted)),),)
            return needs
        return (tuple(map(Need, dict.fromkeys(self._settings_in(test, steps)))),)

    def setting(self, node: ast.AST, steps: int = _MOST_STEPS) -> str | None:
        """Return the parameter or field whose value an expression is, or None if it is computed."""
        if isinstance(node, ast.Name) and node.id in self._parameters:
            return node.id
        if steps and (assigned := self._assigned(node)):
            return assigned[0].setting(assigned[1], steps - 1)
        holder, field = _field_access(node)
        return field if holder and self._is_configuration(holder) else None

    def read_by(self, piece: Piece) -> set[str]:
        """Return the settings that a piece reads, also through attributes and locals."""
        if piece.role is Role.HEADER:
            return set()
        return {name for part in piece.parts for name in self._settings_in(part, _MOST_STEPS)}

    def fields_read(self) -> list[str]:
        """Return the fields of configurations that the function reads."""
        accesses = map(_field_access, ast.walk(self._function))
        return [field for holder, field in accesses if holder and self._is_configuration(holder)]

    def _is_configuration(self, node: ast.expr) -> bool:
        """Return True for what a constructor was given, and for `**kwargs`. A parameter of `forward` is data."""
        if isinstance(node, ast.Name):
            keywords = self._function.args.kwarg
            is_given = node.id in self._parameters and self._function.name == "__init__"
            return is_given or (keywords is not None and node.id == keywords.arg)
        assigned = self._assigned(node)
        return bool(assigned and isinstance(assigned[1], ast.Name) and assigned[0]._is_configuration(assigned[1]))

    def _assigned(self, node: ast.AST) -> "tuple[Settings, ast.expr] | None":
        """Return the expression that a local, or an attribute of `self`, is first given."""
        if isinstance(node, ast.Name):
            functions: Sequence[Function] = [self._function]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
            functions = self._constructors
        else:
            return None
        wanted = ast.unparse(node)
        for function in functions:
            if value := _first_values(function).get(wanted):
                return Settings(function, self._constructors, self._plain_names), value
        return None

    def _settings_in(self, node: ast.AST, steps: int) -> Iterator[str]:
        if isinstance(getattr(node, "ctx", None), ast.Store):
            return
        if name := self.setting(node):
            yield name
        elif steps and (assigned := self._assigned(node)):
            yield from assigned[0]._settings_in(assigned[1], steps - 1)
        elif isinstance(node, ast.IfExp):  # as in `Norm() if has_norm else None`
            yield from self._settings_in(node.test, steps)
        else:
            for child in ast.iter_child_nodes(node):
                yield from self._settings_in(child, steps)


def all_of(conditions: Sequence[Needs]) -> Needs:
    """Return the groups that meet all of the conditions."""
    groups = (tuple(dict.fromkeys(need for group in chosen for need in group)) for chosen in product(*conditions))
    return tuple(group for group, _ in zip(groups, range(_MOST_GROUPS), strict=False))


def words_in(function: Function) -> list[str]:
    """Return the short texts that the function compares something with, as literals."""
    tests = [node for node in ast.walk(function) if isinstance(node, ast.Compare) and not _names_a_secret(node)]
    compared = [part for node in tests for part in ast.walk(node)]
    texts = [node for node in compared if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return list(filter(None, map(literal, texts)))


def _names_a_secret(test: ast.Compare) -> bool:
    """Return True for a test such as `self.password == "..."` or `env["API_KEY"] == "..."`."""
    sides = (
        side for side in (test.left, *test.comparators) if not isinstance(side, ast.Constant | ast.Tuple | ast.List)
    )
    return any(is_secret_name(name) for side in sides for name in re.findall(r"\w+", ast.unparse(side)))


def _values(operator: ast.cmpop, other: ast.expr, wanted: bool) -> list[str]:
    """Return literals for which a comparison comes out as wanted. An empty one stands for a value that is not known."""
    if isinstance(operator, ast.Eq | ast.Is if wanted else ast.NotEq | ast.IsNot):
        return [literal(other)]
    if isinstance(operator, ast.In if wanted else ast.NotIn) and isinstance(other, ast.Tuple | ast.List | ast.Set):
        return list(map(literal, other.elts)) or [""]
    return [""]


def literal(node: ast.AST) -> str:
    """Return the text of a short constant, and else nothing."""
    is_short = isinstance(node, ast.Constant) and _WORD.fullmatch(str(node.value))
    return ast.unparse(node) if is_short else ""


def _field_access(node: ast.AST) -> tuple[ast.expr | None, str]:
    """Return the holder and the field in `a.b`, `a["b"]`, `a.get("b")` or `getattr(a, "b")`."""
    match node:
        case ast.Attribute(value=holder, attr=field) | ast.Subscript(value=holder, slice=ast.Constant(str(field))):
            return holder, field
        case ast.Call(func=ast.Name("getattr"), args=[holder, ast.Constant(str(field)), *_]):
            return holder, field
        case ast.Call(func=ast.Attribute(value=holder, attr="get" | "pop"), args=[ast.Constant(str(field)), *_]):
            return holder, field
    return None, ""


@lru_cache(maxsize=256)
def _first_values(function: Function) -> dict[str, ast.expr]:
    """Return what each name is first given. What only one block of an `if` fills gets `value if test else None`."""
    first = {ast.unparse(target): value for target, value in reversed(list(_assignments(function)))}
    nothing = ast.Constant(None)
    for node in (each for each in function.body if isinstance(each, ast.If)):
        if_true, if_false = (_attributes_filled(block) for block in (node.body, node.orelse))
        for name in if_true.keys() ^ if_false.keys():
            if isinstance(first[name], ast.Constant) or first[name] in (*if_true.values(), *if_false.values()):
                first[name] = ast.IfExp(node.test, if_true.get(name, nothing), if_false.get(name, nothing))
    return first


def _attributes_filled(block: list[ast.stmt]) -> dict[str, ast.expr]:
    assignments = (each for statement in block for each in _assignments(statement))
    return {
        ast.unparse(target): value
        for target, value in assignments
        if isinstance(target, ast.Attribute) and getattr(value, "value", True) not in (None, False)
    }


def _assignments(code: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in ast.walk(code):
        if isinstance(node, ast.AnnAssign) and node.value:
            yield node.target, node.value
        if not isinstance(node, ast.Assign):
            continue
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts, strict=False)
            else:
                yield target, node.value
