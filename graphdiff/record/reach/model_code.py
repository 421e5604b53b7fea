"""Gather the model's own code: the classes of its modules, the functions that ran, and all that unrun code names."""

import ast
import contextlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import FunctionType, ModuleType
from typing import Any

from msgspec.structs import replace

from graphdiff.graph.code import CALL, Definition, DefinitionKind, Gap, Need, Needs, Option, Reading, Unrun
from graphdiff.graph.pieces import (
    Function,
    Piece,
    default_text,
    defaults_of,
    digests_of,
    is_assigned_name,
    parameters_of,
    pieces_of,
    tuple_fields,
)
from graphdiff.graph.syntax import Syntax
from graphdiff.record.reach.coverage import Coverage
from graphdiff.record.reach.gaps import gaps_in, never_taken
from graphdiff.record.reach.needs import Settings, all_of, literal, words_in
from graphdiff.record.reach.seen import SeenValues

Opener = Callable[[str], tuple[str, Syntax] | None]  # from a file to its path in the project, and its syntax
_ONLY_DESCRIBING = ("__repr__", "__str__", "extra_repr")


@dataclass(eq=False)
class Found:
    """A definition in the model's code, with what the runs showed of it."""

    file: str
    name: str
    kind: DefinitionKind
    nodes: Sequence[ast.stmt]
    namespace: dict[str, Any]
    coverage: Coverage
    named_by: "tuple[Found, Piece] | None" = None  # the first piece with a gap that leads to it

    @cached_property
    def pieces(self) -> list[Piece]:
        return [] if self.kind is DefinitionKind.FIELDS else pieces_of(self.nodes)

    @cached_property
    def gaps(self) -> dict[Piece, Gap]:
        if self.kind is DefinitionKind.CONSTANT or not self.pieces:
            return dict.fromkeys(self.pieces, Gap.UNUSED)
        return gaps_in(self.pieces, partial(self.coverage.runs_of, self.file))

    @property
    def was_entered(self) -> bool:
        return self.kind is not DefinitionKind.CONSTANT and Gap.NOT_CALLED not in self.gaps.values()

    def is_named_through(self, other: "Found") -> bool:
        return self is other or bool(self.named_by and self.named_by[0].is_named_through(other))

    def nodes_read(self, in_gaps: bool) -> Iterator[tuple[int, ast.AST]]:
        """Yield the syntax of the pieces with a gap, or of the others, each node with its piece's place."""
        for place, piece in enumerate(self.pieces):
            if (piece in self.gaps) == in_gaps:
                yield from (
                    (place, node) for node in piece.nodes() if not isinstance(getattr(node, "ctx", 0), ast.Store)
                )


class CodeFinder:
    def __init__(
        self,
        coverage: Coverage,
        opener: Opener,
        classes: Iterable[type],
        saw_construction: bool,
        compiled: Iterable[type] = (),
    ) -> None:
        """`compiled` are the classes whose methods ran as TorchScript."""
        self._coverage, self._open, self._seen = coverage, opener, SeenValues(coverage)
        self._choosers: dict[Piece, str] = {}  # for an entry of a table, the setting by which it is looked up
        self.found: dict[tuple[str, str], Found] = {}
        self._constructors: dict[str, list[Function]] = {}  # by the class's name, with those of its bases
        for kind in dict.fromkeys(classes):
            self._add_class(kind, are_methods=True)
        if not saw_construction:
            self._leave_out_construction()
        entered_names = {entered.code.co_qualname for entered in coverage.entered.values()}
        for entered in coverage.entered.values():
            self._add(entered.namespace, _outermost(entered.code.co_qualname, entered_names), entered.code.co_filename)
        for value in coverage.objects.values():
            if inspect.getattr_static(value, "_modules", None) is None:  # a dict of settings may raise KeyError
                self._add(_namespace_of(type(value)), type(value).__qualname__, kind=DefinitionKind.FIELDS)
        self._compiled: set[Found] = set()
        self._add_compiled(compiled)
        self._add_what_gaps_name()
        for found in list(self.found.values()):
            self._note_look_ups(found)
        self._add_what_gaps_name()

    @cached_property
    def names_that_ran(self) -> set[str]:
        """The names and attributes that pieces without a gap read."""
        nodes = (node for found in self.found.values() for _, node in found.nodes_read(in_gaps=False))
        return {getattr(node, "id", "") or getattr(node, "attr", "") for node in nodes}

    @cached_property
    def names_set(self) -> set[object]:
        """The attributes that any piece assigns, and all texts, since `register_buffer` takes a name as one."""
        nodes = [node for found in self.found.values() for piece in found.pieces for node in piece.nodes()]
        assigned = {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
        return {*assigned, *(node.value for node in nodes if isinstance(node, ast.Constant))}

    def definitions(self) -> tuple[Definition, ...]:
        described = (self._described(found) for found in self.found.values())
        return tuple(sorted(described, key=lambda each: (each.name, each.file)))

    def _add_class(self, kind: type, are_methods: bool) -> list[Found]:
        """Add and return the methods of a class. `are_methods` says that the model holds an instance."""
        foreign = [base for base in kind.__mro__ if not self._open(_namespace_of(base).get("__file__") or "")]
        added, constructors = [], list[Function]()
        for base in (base for base in reversed(kind.__mro__) if base not in foreign):
            for name in self._members(_namespace_of(base), base.__qualname__):
                overrides = any(name.rpartition(".")[2] in vars(other) for other in foreign)
                role = DefinitionKind.OVERRIDE if overrides else DefinitionKind.METHOD
                if found := self._add(_namespace_of(base), name, kind=role if are_methods else DefinitionKind.FUNCTION):
                    added.append(found)
                    if name.endswith(".__init__") and isinstance(found.nodes[0], Function):
                        constructors = [found.nodes[0], *constructors]
            self._constructors[base.__qualname__.replace(".<locals>", "")] = constructors
        return added

    def _leave_out_construction(self) -> None:
        """Drop the constructors of a model that was built unwatched, and the uncalled methods that they name."""
        todo = [found for found in self.found.values() if found.name.endswith(".__init__")]
        for found in todo:
            del self.found[found.file, found.name]
            called = {getattr(node, "attr", "") for _, node in found.nodes_read(in_gaps=True)}
            uncalled = [each for each in self.found.values() if not each.was_entered]
            todo += [each for each in uncalled if each.name.rpartition(".")[2] in called and each not in todo]

    def _members(self, namespace: dict[str, Any], owner: str) -> list[str]:
        """Return the full names of the methods of a class."""
        opened = self._open(namespace.get("__file__") or "")
        statements = opened[1].scopes.get(owner.replace(".<locals>", ""), []) if opened else []
        names = (each.node.name for each in statements if isinstance(each.node, Function))
        return [f"{owner}.{name}" for name in names if name not in _ONLY_DESCRIBING]

    def _add(
        self, namespace: dict[str, Any], name: str, file: str = "", kind: DefinitionKind = DefinitionKind.FUNCTION
    ) -> Found | None:
        """Add a definition by its name in its file, and return it, or None if the project has no such."""
        file, name = file or namespace.get("__file__") or "", name.replace(".<locals>", "")
        if (file, name) not in self.found and (opened := self._open(file)) and (nodes := opened[1].definitions(name)):
            if isinstance(nodes[0], ast.ClassDef) or tuple_fields(nodes[0]):
                kind = DefinitionKind.FIELDS
            elif not isinstance(nodes[0], Function):
                kind = DefinitionKind.CONSTANT
            self.found[file, name] = Found(file, name, kind, nodes, namespace, self._coverage)
        return self.found.get((file, name))

    def _add_compiled(self, classes: Iterable[type]) -> None:
        """Add the code that the runs used, and that Python never entered since it was compiled."""
        used = [found for kind in dict.fromkeys(classes) for found in self._add_class(kind, are_methods=True)]
        used = [found for found in used if not found.name.endswith(".__init__")]
        for found in list(self.found.values()):
            for _, node in found.nodes_read(in_gaps=False):
                used += [
                    each
                    for name in _compiled(node, found.namespace)
                    for each in self._named(found.namespace, name, set())
                ]
        for found in used:
            self._mark_compiled(found)

    def _mark_compiled(self, found: Found) -> None:
        if Gap.NOT_CALLED in found.gaps.values():
            found.gaps.update(dict.fromkeys(found.pieces, Gap.UNSEEN))
            self._compiled.add(found)

    def _add_what_gaps_name(self) -> None:
        read_by_runs = {getattr(node, "id", "") for each in self.found.values() for _, node in each.nodes_read(False)}
        done: set[Found] = set()
        while todo := [found for found in self.found.values() if found not in done]:
            done.update(todo)
            for found in sorted(todo, key=lambda each: not each.was_entered):
                for place, node in found.nodes_read(in_gaps=True):
                    for named in [*self._named(found.namespace, node, read_by_runs), *self._methods_named(node)]:
                        if not named.was_entered and not named.named_by and not found.is_named_through(named):
                            named.named_by = found, found.pieces[place]
                            if found in self._compiled:
                                self._mark_compiled(named)

    def _methods_named(self, node: ast.AST) -> Iterator[Found]:
        """Yield the methods that an attribute may be: of a module, or of a helper such as a cache."""
        if not isinstance(node, ast.Attribute):
            return
        for each in list(self.found.values()):
            method = f"{each.name}.{node.attr}"
            if each.name.endswith(f".{node.attr}"):
                yield each
            elif each.kind is DefinitionKind.FIELDS and method in self._members(each.namespace, each.name):
                yield from filter(None, [self._add(each.namespace, method)])

    def _named(self, namespace: dict[str, Any], node: ast.AST, read_by_runs: set[str]) -> list[Found]:
        """Add and return the function, the methods or the constant that a name or `module.name` stands for."""
        if isinstance(node, ast.Attribute) and isinstance(holder := _value_of(node.value, namespace), ModuleType):
            namespace, name = vars(holder), node.attr
        elif isinstance(node, ast.Name):
            name = node.id
        else:
            return []
        if name not in namespace or isinstance(value := namespace[name], ModuleType):
            return []
        if isinstance(value, type):
            methods = self._add_class(value, are_methods=False)
            return [each for each in methods if each.kind is not DefinitionKind.METHOD]  # a caller calls those
        if callable(value) and (function := self._add(_namespace_of(value), str(getattr(value, "__qualname__", "")))):
            return [function]
        if name in read_by_runs and not callable(value):  # the runs show a change to a constant that they read
            return []
        return self._constant(namespace, name)

    def _constant(self, namespace: dict[str, Any], name: str) -> list[Found]:
        """Add and return the statements that make a global name, also if it was imported."""
        value = namespace[name]
        homes = (home for home in (namespace, *self._own_namespaces) if name in home and home[name] is value)
        return next(([found] for home in homes if (found := self._add(home, name))), [])

    def _note_look_ups(self, found: Found) -> None:
        """Give a gap to each entry of a table that a function looks words up in, unless the runs gave its word."""
        settings = self._settings(found)
        for piece in found.pieces:
            for table, key in filter(None, map(_look_up, piece.nodes())):
                for holder, entry in self._entries(found, piece, table):
                    word = getattr(entry.parts[0], "value", "")
                    if piece in found.gaps or word not in self._seen.words:
                        holder.gaps[entry] = Gap.NOT_CHOSEN
                        self._choosers[entry] = (settings and piece not in found.gaps and settings.setting(key)) or ""
                    elif holder is not found:
                        holder.gaps.pop(entry, None)

    def _entries(self, found: Found, piece: Piece, table: ast.expr) -> list[tuple[Found, Piece]]:
        """Return the entries of a table that is written in place, or that a local or a constant holds."""
        if not isinstance(table, ast.Name):
            return [(found, each) for each in found.pieces if each.statement is piece and table in piece.arms]
        is_global = isinstance(found.namespace.get(table.id), dict)
        return [
            (holder, each)
            for holder in [found, *(self._constant(found.namespace, table.id) if is_global else [])]
            for each in holder.pieces
            if each.statement and (holder is not found or table.id in _assigned_names(each.statement))
        ]

    @cached_property
    def _own_namespaces(self) -> list[dict[str, Any]]:
        namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
        return [each for each in namespaces if self._coverage.is_own(each.get("__file__"))]

    def _described(self, found: Found) -> Definition:
        opened, node = self._open(found.file), found.nodes[0]
        assert opened
        unrun = tuple(
            Unrun(place, found.gaps[piece], self._needs(found, piece))
            for place, piece in enumerate(found.pieces)
            if piece in found.gaps
        )
        digests = " ".join(digests_of(found.pieces, self._constants.get(found.file)))
        definition = Definition(opened[0], found.name, found.kind, digests, unrun, tuple(self._options(found)))
        settings = self._settings(found)
        if not settings or not isinstance(node, Function):
            return definition
        required = [name for name, default in parameters_of(node).items() if default is None and name != "self"]
        return replace(
            definition,
            settings=_once([*required, *settings.fields_read()]),
            readings=self._readings(found, settings),
            words=_once(words_in(node)),
        )

    @cached_property
    def _constants(self) -> dict[str, dict[str, str]]:
        """For each file, a word for each of its constants that tells it by its value and not by its name."""
        words: dict[str, dict[str, str]] = defaultdict(dict)
        for found in self.found.values():
            if found.kind is DefinitionKind.CONSTANT:
                words[found.file][found.name] = " ".join(word[-6:] for word in digests_of(found.pieces))
        return words

    def _readings(self, found: Found, settings: Settings) -> tuple[Reading, ...]:
        readers = defaultdict(list)
        for place, piece in enumerate(found.pieces):
            names = settings.read_by(piece)
            for name in names.union(*(self._passed[found.name, name] for name in names)):
                readers[name].append(place)
        return tuple(filter(None, (self._seen.reading(name, tuple(readers[name])) for name in sorted(readers))))

    @cached_property
    def _passed(self) -> dict[tuple[str, str], set[str]]:
        """For a plain function and one of its parameters, the settings that its callers pass under other names."""
        functions = {each.name: each.nodes[0] for each in self.found.values()}
        passed: dict[tuple[str, str], set[str]] = defaultdict(set)
        for caller in self.found.values():
            settings = self._settings(caller)
            for _, call in caller.nodes_read(in_gaps=False):
                if not (settings and isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
                    continue
                if not isinstance(function := functions.get(call.func.id), Function):
                    continue
                given = dict(zip(parameters_of(function), call.args, strict=False))
                given |= {each.arg: each.value for each in call.keywords if each.arg}
                for parameter, value in given.items():
                    if name := settings.setting(value):
                        passed[function.name, parameter].add(name)
        return passed

    def _settings(self, found: Found) -> Settings | None:
        node, constructors = found.nodes[0], self._constructors.get(found.name.rpartition(".")[0], [])
        return Settings(node, constructors, self._seen.plain_names) if isinstance(node, Function) else None

    def _needs(self, found: Found, piece: Piece) -> Needs:
        """Return what would reach a piece, or make a test go the way that it never went."""
        conditions: list[Needs] = []
        owner, _, name = found.name.rpartition(".")
        if self._choosers.get(piece):
            return ((Need(self._choosers[piece], literal(piece.parts[0])),),)
        if found.named_by:
            conditions.append(self._needs(*found.named_by) or ((),))
        elif not found.was_entered and found.kind is DefinitionKind.METHOD and owner and not name.startswith("_"):
            conditions.append(((Need(name, CALL),),))
        if settings := self._settings(found):
            conditions += [settings.needs(test, outcome) for test, outcome in _closed_tests(found, piece)]
        needs = all_of(conditions)
        return needs if any(needs) else ()

    def _options(self, found: Found) -> Iterator[Option]:
        node = found.nodes[0]
        calls = [each for each in self._coverage.entered.values() if each.code.co_filename == found.file]
        calls = [each for each in calls if each.code.co_qualname.replace(".<locals>", "") == found.name]
        for name, default in defaults_of(node).items():
            if isinstance(node, ast.ClassDef):
                instances = (each for each in self._coverage.objects.values() if type(each).__name__ == node.name)
                seen = [getattr(each, name, None) for each in instances]
            else:
                seen = [value for each in calls for value in each.arguments[name]]
            yield Option(name, default_text(default), _is_among(default, seen) and name in self.names_that_ran)


def _is_among(default: ast.expr, seen: Sequence[Any]) -> bool:
    with contextlib.suppress(ValueError, TypeError):  # it is no literal
        value = ast.literal_eval(default)
        return any(type(each) is type(value) and each == value for each in seen)
    return False


def _outermost(name: str, entered: set[str]) -> str:
    """Return the name of the definition that an inner function is a part of. One that ran unwatched is none."""
    outer, _, inner = name.rpartition(".<locals>.")
    is_part = outer and "." not in inner and (outer in entered or "<" in outer.rpartition(".")[2])
    return _outermost(outer, entered) if is_part else name


def _closed_tests(found: Found, piece: Piece) -> list[tuple[ast.expr, bool]]:
    """Return the tests that stand in a piece's way, each with the outcome that it never had."""
    runs_of, closed = partial(found.coverage.runs_of, found.file), []
    if found.gaps[piece] in (Gap.NEVER_RAN, Gap.NOT_CALLED):
        closed = [(test, outcome) for test, outcome in piece.guards if never_taken(test, outcome, runs_of)]
    if found.gaps[piece] is Gap.CHECK:
        closed.append((piece, piece.kind == "If"))
    elif found.gaps[piece] is Gap.ONE_WAY:
        closed.append((piece, never_taken(piece, True, runs_of)))
    return [(test.parts[0], outcome) for test, outcome in closed if isinstance(test.parts[0], ast.expr)]


def _compiled(node: ast.AST, namespace: dict[str, Any]) -> Sequence[ast.expr]:
    """Return the functions that a call compiles, or the compiled function that it calls."""
    if not isinstance(node, ast.Call):
        return []
    if getattr(node.func, "attr", "") == "script":
        return [each for each in node.args if isinstance(_value_of(each, namespace), FunctionType)]
    return [node.func] if type(_value_of(node.func, namespace)).__name__ == "ScriptFunction" else []


def _look_up(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """Return the table and the key in `table[key]` or `table.get(key)`, unless the key is a constant."""
    match node:
        case ast.Subscript(table, key, ast.Load()) | ast.Call(ast.Attribute(table, "get"), [key, *_]):
            return None if isinstance(key, ast.Constant) else (table, key)
    return None


def _assigned_names(piece: Piece) -> set[str]:
    return {node.id for node in piece.nodes() if is_assigned_name(node)}


def _value_of(node: ast.expr, namespace: dict[str, Any]) -> Any:
    """Return what a dotted name stands for, as far as it leads through Python modules."""
    if isinstance(node, ast.Attribute) and isinstance(holder := _value_of(node.value, namespace), ModuleType):
        return vars(holder).get(node.attr)
    return namespace.get(node.id) if isinstance(node, ast.Name) else None


def _namespace_of(value: Any) -> dict[str, Any]:
    """Return the globals of the module that defines a class or a function."""
    namespace: dict[str, Any] = getattr(sys.modules.get(getattr(value, "__module__", None) or ""), "__dict__", {})
    return namespace


def _once(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))
