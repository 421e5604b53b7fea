"""Changed code that no run reached, as the rows of a report, and the lines of a recipe that would reach it."""

from collections.abc import Iterator
from typing import NamedTuple

from graphdiff.analysis import Analysis
from graphdiff.graph.anchors import Anchor
from graphdiff.graph.code import CALL, DefinitionKind, Need
from graphdiff.graph.lines import SourceLine
from graphdiff.graph.model import INPUT, OP, Graph
from graphdiff.graph.names import last, parent
from graphdiff.wording.unreached import unreached_text

_MOST_ADVISED = 4  # options, and as many calls


class UnreachedRow(NamedTuple):
    where: str
    text: str
    file: str
    lines: tuple[int, ...]

    @property
    def source(self) -> str:
        """The file and the first line, and how many more there are."""
        if not self.lines:
            return self.file
        more = f" and {len(self.lines) - 1} more" if len(self.lines) > 1 else ""
        return f"{SourceLine(self.file, self.lines[0])}{more}"

    def one_line(self) -> str:
        return f"{self.where}: {self.text}"


def unreached_rows(analysis: Analysis) -> list[UnreachedRow]:
    """Return one row for all the pieces of a definition that lack the same."""
    lines: dict[tuple[str, str, str], set[int]] = {}
    for found, line in zip(analysis.comparison.unreached, analysis.unreached_lines, strict=True):
        own = lines.setdefault((found.where, unreached_text(found), found.file), set())
        if line:
            own.add(line)
    rows = [UnreachedRow(*key, tuple(sorted(own))) for key, own in lines.items()]
    return sorted(rows, key=lambda row: (row.file, row.lines))


def recipe_lines(analysis: Analysis) -> list[str]:
    """Return the third part of a recipe that would reach the listed code, or nothing if none is known.

    An ellipsis stands where only the author knows the value.
    """
    graph = analysis.comparison.new.graph
    named = {each.name for each in graph.code.named_variants} if graph.code else set()
    options, calls = dict[str, None](), dict[str, None]()
    for needs in (found.needs[0] for found in analysis.comparison.unreached if found.needs):
        settings = [need for need in needs if need.value != CALL]
        methods = [need.name for need in needs if need.value == CALL and need.name not in named]
        calls |= {f'"{name}": {_call_of(analysis, name)}': None for name in methods}
        if settings and len(settings) == len(needs) and _name_of(settings) not in named:
            options["{" + ", ".join(f'"{need.name}": {need.value or "..."}' for need in settings) + "}"] = None
    lines = [f'    "options": [{", ".join(list(options)[:_MOST_ADVISED])}],'] if options else []
    if calls:
        lines += ['    "calls": {', *(f"        {call}," for call in list(calls)[:_MOST_ADVISED]), "    },"]
    return ["{", *lines, "}"] if lines else []


def _name_of(settings: list[Need]) -> str:
    return ", ".join(f"{need.name}={need.value}" for need in settings)


def _call_of(analysis: Analysis, name: str) -> str:
    """Return a function that calls a method with the example's inputs, where it takes them by those names."""
    graph, lines = analysis.comparison.new.graph, analysis.lines
    users = list(_anchors_by_module(graph))
    entry = next((anchor for path, anchor in users if not path), None)
    inputs = lines.required_parameters(entry.file, entry.scope) if entry else []
    if len(inputs) != len(graph.having(INPUT)) or "model" in inputs:
        inputs = ["*inputs"]
    definitions = graph.code.definitions if graph.code else ()
    methods = [each for each in definitions if each.kind is DefinitionKind.METHOD and last(each.name) == name]
    owner, required = "model", []
    if methods:
        required = lines.required_parameters(methods[0].file, methods[0].name)
        if path := next((path for path, anchor in users if parent(anchor.scope) == parent(methods[0].name)), ""):
            owner = f'model.get_submodule("{path}")'
    arguments = ", ".join(f"{each}={each if each in inputs else '...'}" for each in required)
    return f"lambda {', '.join(['model', *inputs])}: {owner}.{name}({arguments})"


def _anchors_by_module(graph: Graph) -> Iterator[tuple[str, Anchor]]:
    """Yield each statement that called a layer or an op, with the path of the module whose code it is."""
    called = graph.module_anchors.called
    yield from ((parent(path), anchor) for path, anchor in called.items() if path)
    for node in graph.nodes:
        if node.role == OP and node.anchor and node.anchor != called.get(node.module or ""):
            yield node.module or "", node.anchor
