"""Cut a definition into the pieces that can run by themselves, and digest each alike on every Python.

    y = a(x) if self.fused else b(x)  # a comment

gives four pieces: the assignment, the test, and the two arms. Comments, docstrings, annotations, messages and logging
leave no trace. The code is parsed, never run.
"""

import ast
import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeGuard

from graphdiff.graph.code import MARKER

Function = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_IGNORED_FIELDS = frozenset(("ctx", "kind", "type_comment", "annotation", "returns", "type_params", "simple"))
_LOGGING = frozenset(("debug", "info", "warning", "warning_once", "warn", "error", "exception", "critical"))


class Role(Enum):
    HEADER = auto()
    STATEMENT = auto()  # or an arm of an expression
    TEST = auto()
    CHECK = auto()  # an assertion, or a test that only raises an error
    ENTRY = auto()  # of a dict whose keys are words
    END = auto()  # of a block


@dataclass(eq=False)
class Piece:
    role: Role
    line: int
    parts: Sequence[ast.AST] = ()  # its own syntax; the arms inside are pieces of their own
    guards: Sequence[tuple["Piece", bool]] = ()  # the tests around it, each with the outcome that leads here
    if_true: Sequence[ast.AST] = ()  # what a test leads to
    arms: set[ast.AST] = field(default_factory=set)
    kind: str = ""  # of a compound statement
    statement: "Piece | None" = None  # that holds an entry's table

    def nodes(self) -> Iterator[ast.AST]:
        todo = list(self.parts)
        while todo:
            node = todo.pop()
            if node not in self.arms:
                yield node
                todo += ast.iter_child_nodes(node)


def pieces_of(definition: Sequence[ast.stmt]) -> list[Piece]:
    """Return the pieces of a function, or of the statements that make a constant. A function's header is first."""
    pieces: list[Piece] = []
    _add_block(pieces, definition, ())
    return pieces


def digests_of(pieces: Sequence[Piece], constants: Mapping[str, str] | None = None) -> list[str]:
    """Return a word for each piece: a digest with the names of locals, and one that renaming them leaves as it is.

    In the second, the names in `constants` are replaced by the given words.
    """
    origins = _origins_of_locals(pieces, constants or {})
    return [MARKER if each.role is Role.END else f"{digest(each, {})}:{digest(each, origins)}" for each in pieces]


def digest(piece: Piece, names: Mapping[str, str]) -> str:
    words = [piece.kind, *(_words(part, piece.arms, names) for part in piece.parts)]
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:6]


def parameters_of(function: Function) -> dict[str, ast.expr | None]:
    """Return each named parameter with its default."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
    return {each.arg: default for each, default in zip([*positional, *arguments.kwonlyargs], defaults, strict=True)}


def tuple_fields(definition: ast.stmt) -> dict[str, ast.expr]:
    """Return the fields in `A = namedtuple("A", "b c")`, each with its default or an ellipsis, and else nothing."""
    match definition:
        case ast.Assign(value=ast.Call(ast.Name("namedtuple") | ast.Attribute(attr="namedtuple"), [_, fields], more)):
            texts = [str(node.value) for node in ast.walk(fields) if isinstance(node, ast.Constant)]
            names = " ".join(texts).replace(",", " ").split()
            given = [value for each in more for value in getattr(each.value, "elts", [each.value])]
            defaults = dict(zip(reversed(names), reversed(given), strict=False))
            return {name: defaults.get(name, ast.Constant(...)) for name in names}
    return {}


def defaults_of(definition: ast.stmt) -> dict[str, ast.expr]:
    """Return the defaults of a function's parameters, or of a class's fields."""
    if isinstance(definition, Function):
        return {name: default for name, default in parameters_of(definition).items() if default}
    defaults = tuple_fields(definition)
    if isinstance(definition, ast.ClassDef):
        for statement in definition.body:
            match statement:
                case ast.AnnAssign(ast.Name(name), _, ast.expr() as default) | ast.Assign([ast.Name(name)], default):
                    defaults[name] = default
    return defaults


def default_text(default: ast.expr) -> str:
    """Return a number, a switch or None as it is written, and else "#" and a digest."""
    with contextlib.suppress(ValueError, TypeError):  # it is no literal
        value = ast.literal_eval(default)
        if value is None or isinstance(value, int | float):
            return repr(value)
    return f"#{digest(Piece(Role.STATEMENT, 0, [default]), {})}"


Guards = Sequence[tuple[Piece, bool]]


def _add_block(pieces: list[Piece], block: Iterable[ast.AST], guards: Guards) -> None:
    for node in block:
        if _is_only_words(node) or isinstance(node, ast.ClassDef):  # its methods are definitions of their own
            continue
        if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and not node.orelse and _only_raises(node.body)):
            pieces.append(Piece(Role.CHECK, node.lineno, [node.test], guards, kind=type(node).__name__))
        elif isinstance(node, ast.If) and (choice := _as_expression(node)):
            _add_statement(pieces, choice, guards)
        elif isinstance(node, ast.If):
            guards = _add_if(pieces, node, guards)
        else:
            _add_statement(pieces, node, guards)


def _as_expression(node: ast.If) -> ast.stmt | None:
    """Return `a = b if c else d` for the statement that spells it out, so that the two have the same digests."""
    match node.body, node.orelse:
        case [ast.Assign([target], first)], [ast.Assign([other], second)] if ast.dump(target) == ast.dump(other):
            return ast.copy_location(ast.Assign([target], ast.IfExp(node.test, first, second)), node)
        case [ast.Return(ast.expr() as first)], [ast.Return(ast.expr() as second)]:
            return ast.copy_location(ast.Return(ast.IfExp(node.test, first, second)), node)
    return None


def _add_if(pieces: list[Piece], node: ast.If, guards: Guards) -> Guards:
    """Add the test and both blocks. Return the guards of what follows, which an early return adds to."""
    test = Piece(Role.TEST, node.lineno, [node.test], guards, node.body)
    pieces.append(test)
    for block, outcome in ((node.body, True), (node.orelse, False)):
        if block:
            _add_block(pieces, block, (*guards, (test, outcome)))
            pieces.append(Piece(Role.END, block[-1].lineno))
    leaves_early = isinstance(node.body[-1], ast.Return | ast.Continue | ast.Break)
    return (*guards, (test, False)) if leaves_early else guards


def _add_statement(pieces: list[Piece], node: ast.AST, guards: Guards) -> None:
    line = node.pattern.lineno if isinstance(node, ast.match_case) else getattr(node, "lineno", 0)
    blocks = [block for name in _BLOCKS if (block := getattr(node, name, None))]
    if isinstance(node, Function):
        required = [ast.Name(name, ast.Store()) for name, default in parameters_of(node).items() if default is None]
        # The defaults of an inner function are no options, since no caller outside can set them.
        defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)] if pieces else []
        pieces.append(Piece(Role.HEADER, line, [*node.decorator_list, *required, *defaults], guards, node.body))
    elif blocks:
        own = [child for child in ast.iter_child_nodes(node) if not any(child in block for block in blocks)]
        _add_piece(pieces, Piece(Role.STATEMENT, line, own, guards, blocks[0], kind=type(node).__name__))
    else:
        _add_piece(pieces, Piece(Role.STATEMENT, line, [_without_words(node)], guards))
    for block in blocks:
        _add_block(pieces, block, guards)
        pieces.append(Piece(Role.END, line))


def _add_piece(pieces: list[Piece], piece: Piece) -> None:
    """Add a piece, and then each part of it that need not run when the rest does."""
    pieces.append(piece)
    todo = list(reversed(piece.parts))
    while todo:
        node = todo.pop()
        arms: list[tuple[ast.expr, Guards]] = []
        if isinstance(node, ast.IfExp):
            test = Piece(Role.TEST, node.test.lineno, [node.test], piece.guards, [node.body])
            pieces.append(test)
            piece.arms.add(node.test)
            arms = [(node.body, (*piece.guards, (test, True))), (node.orelse, (*piece.guards, (test, False)))]
        elif isinstance(node, ast.BoolOp):
            first = Piece(Role.TEST, node.lineno, node.values[:1])
            arms = [(value, (*piece.guards, (first, isinstance(node.op, ast.And)))) for value in node.values[1:]]
        elif isinstance(node, ast.Lambda):
            arms = [(node.body, piece.guards)]
        elif _is_table(node):
            piece.arms.add(node)
            for key, value in zip(node.keys, node.values, strict=True):
                assert key
                _add_piece(pieces, Piece(Role.ENTRY, key.lineno, [key, value], piece.guards, statement=piece))
            continue
        for arm, guards in arms:
            piece.arms.add(arm)
            _add_piece(pieces, Piece(Role.STATEMENT, arm.lineno, [arm], guards))
        todo += reversed([child for child in ast.iter_child_nodes(node) if child not in piece.arms])


def _is_table(node: ast.AST) -> TypeGuard[ast.Dict]:
    if not isinstance(node, ast.Dict) or not node.keys:
        return False
    return all(isinstance(key, ast.Constant) and isinstance(key.value, str) for key in node.keys)


def _is_only_words(node: ast.AST) -> bool:
    """Return True for a statement that computes nothing: a docstring, an annotation, logging, or a test for it."""
    if isinstance(node, ast.If):
        return all(map(_is_only_words, [*node.body, *node.orelse]))
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        called = node.value.func
        return getattr(called, "id", "") == "print" or getattr(called, "attr", "") in _LOGGING
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _only_raises(block: Sequence[ast.stmt]) -> bool:
    return isinstance(block[-1], ast.Raise)


def _without_words(node: ast.AST) -> ast.AST:
    """Return a simple statement without its annotation, or without the message of the error that it raises."""
    if isinstance(node, ast.AnnAssign) and node.value:
        return ast.copy_location(ast.Assign([node.target], node.value), node)
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
        return ast.copy_location(ast.Raise(node.exc.func, None), node)
    return node


def _origins_of_locals(pieces: Sequence[Piece], constants: Mapping[str, str]) -> dict[str, str]:
    """Return for each local a word that tells it by where it is first assigned."""
    targets = [[node.id for node in piece.nodes() if is_assigned_name(node)] for piece in pieces]
    unnamed = {**constants} | {name: "" for names in targets for name in names}
    origins: dict[str, str] = {}
    for piece, names in zip(pieces, targets, strict=True):
        first = [name for name in dict.fromkeys(names) if name not in origins]
        origin = digest(piece, unnamed | origins) if first else ""
        while any(known.startswith(f"{origin} ") for known in origins.values()):  # two locals may start alike
            origin += "'"
        origins |= {name: f"{origin} {place}" for place, name in enumerate(first)}
    return {**constants} | origins


def is_assigned_name(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _words(value: object, arms: set[ast.AST], names: Mapping[str, str]) -> object:
    """Return syntax as nested lists. `ast.dump` is not used, since its text differs between Python versions."""
    if isinstance(value, ast.JoinedStr):  # some versions of Python put empty texts between its parts
        value = [each for each in value.values if not (isinstance(each, ast.Constant) and each.value == "")]
    if isinstance(value, list):
        return [_words(each, arms, names) for each in value]
    if not isinstance(value, ast.AST):
        return hex(value) if type(value) is int else value  # Python prints no decimal of over 4,300 digits
    if value in arms:
        return "arm"
    if isinstance(value, ast.Name):
        return names.get(value.id, value.id)
    if isinstance(value, ast.Constant):
        return ["Constant", type(value.value).__name__, _words(value.value, arms, names)]
    if isinstance(value, ast.Call) and getattr(value.func, "id", "") == "super":
        return "super"
    if isinstance(value, ast.Call):
        keywords = sorted(value.keywords, key=lambda keyword: keyword.arg or "")
        return [
            "Call",
            _words(value.func, arms, names),
            *(_words(each, arms, names) for each in [*value.args, *keywords]),
        ]
    fields = [(name, own) for name, own in ast.iter_fields(value) if name not in _IGNORED_FIELDS]
    return [type(value).__name__, *([name, _words(own, arms, names)] for name, own in fields if own not in (None, []))]
