"""Read the versioned DOT that `save` writes. docs/formats.md describes it."""

import re
from functools import reduce
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from graphdiff.errors import GraphdiffError, NewerFormatError
from graphdiff.formats.dot import plain, torchviz
from graphdiff.formats.dot.statements import Attrs, Dot
from graphdiff.graph.anchors import Uses, spread
from graphdiff.graph.code import ModelCode
from graphdiff.graph.details import Details
from graphdiff.graph.facts import GraphFacts
from graphdiff.graph.glossary import Glossary
from graphdiff.graph.model import OP, OUTPUT, PLAIN_DOT, SNAPSHOT, TORCHVIZ, Graph, Node, Shape
from graphdiff.graph.probe import Probe
from graphdiff.graph.texts import from_texts
from graphdiff.graph.versions import upgraded
from graphdiff.graph.visibility import FORWARD_PASS, Visibility

VERSION_KEY, VERSION = "graphdiff_format", 4
FACT, SETTING, SIZE, DETAIL = "fact.", "attr.", "size.", "detail."
PROBE, GLOSSARY, SOURCES, CODE = "probe.", "glossary.", "sources.", "code."

_Record = TypeVar("_Record", bound=msgspec.Struct)
_NUMBER = re.compile(r"[0-9]{1,18}")


def read(dot: Dot) -> Graph | None:
    """Return the graph, or None if the DOT is not of this dialect."""
    if (version := dot.attrs.get(VERSION_KEY)) is None:
        return None
    if _number(version, "the format version", dot.source, 1) > VERSION:
        raise NewerFormatError(int(version), VERSION, dot.source)
    merged = dot.merged()
    names = list(dict.fromkeys([*(name for name, _, _ in dot.declarations), *merged]))
    if undeclared := [name for name in merged if "role" not in merged[name][0]]:
        cause = f"node {undeclared[0]!r} has no role; if a merge or an edit damaged the file, write it again"
        raise GraphdiffError(cause, dot.source, next(iter(merged[undeclared[0]][1]), None))
    names = _with_outputs_in_order(names, merged, dot.source)
    nodes = {name: _node(*merged[name], dot.source) for name in names}
    position = {name: index for index, name in enumerate(names)}
    slots = [_number(attrs.get("slot", "0"), "a slot", dot.source, None) for _, _, attrs, _ in dot.edges]
    for place in sorted(range(len(slots)), key=slots.__getitem__):
        tail, head, _, _ = dot.edges[place]
        nodes[head].inputs.append(position[tail])
    origin, ordered = unquote(dot.attrs.get("origin", PLAIN_DOT)), dot.attrs.get("ordered") == "true"
    shows = Visibility.named(dot.attrs["shows"].split()) if "shows" in dot.attrs else shown_in_format_1(origin)
    graph = Graph(list(nodes.values()), origin, shows, ordered, _typed(dot.attrs, FACT, GraphFacts, dot.source, 1))
    graph.probe, graph.glossary = upgraded(_probe(dot)), _record(dot, GLOSSARY, Glossary) or Glossary()
    anchors, graph.module_anchors = spread(_records(dot, SOURCES, Uses, "table of sources"))
    graph.code = _code(dot)
    if anchors:
        for name, node in nodes.items():
            node.anchor = anchors.get(_decoded(name))
    return graph


def _record(dot: Dot, prefix: str, kind: type[_Record]) -> _Record | None:
    return _joined(pieces, kind, prefix.rstrip("."), dot.source) if (pieces := _prefixed(dot.attrs, prefix)) else None


def _probe(dot: Dot) -> Probe | None:
    """Return the probe, whose fields stand under their paths, with each long list in numbered parts."""
    parts = _prefixed(dot.attrs, PROBE)
    if not parts or "0" in parts:  # format 2 has one JSON text in numbered pieces
        return _record(dot, PROBE, Probe)
    whole: dict[str, Any] = {}
    try:
        for key in sorted(parts, key=lambda key: int(n) if (n := key.rpartition(".")[2]).isdecimal() else 0):
            *path, last = key.split(".")
            value, is_part = msgspec.json.decode(parts[key]), last.isdecimal()
            owner = reduce(lambda inner, name: inner.setdefault(name, {}), path[:-1] if is_part else path, whole)
            if is_part:
                owner.setdefault(path[-1], []).extend(value)
            else:
                owner[last] = value
        return msgspec.convert(whole, Probe)
    except (msgspec.MsgspecError, AttributeError, IndexError, TypeError) as error:
        raise GraphdiffError(f"its probe is damaged ({error}); take the snapshot again", dot.source) from None


def _code(dot: Dot) -> ModelCode | None:
    parts = _records(dot, CODE, ModelCode, "description of the code")
    definitions = sorted((each for part in parts for each in part.definitions), key=lambda each: (each.name, each.file))
    attributes = sorted((each for part in parts for each in part.attributes), key=lambda each: each.name)
    named_variants = tuple(each for part in parts for each in part.named_variants)
    return ModelCode(tuple(definitions), tuple(attributes), named_variants) if parts else None


def _records(dot: Dot, prefix: str, kind: type[_Record], what: str) -> list[_Record]:
    records: dict[str, dict[str, str]] = {}
    for key, piece in (_prefixed(dot.attrs, prefix) or {}).items():
        name, _, number = key.partition(".")
        records.setdefault(name, {})[number] = piece
    return [_joined(pieces, kind, what, dot.source) for pieces in records.values()]


def _joined(pieces: dict[str, str], kind: type[_Record], what: str, source: str) -> _Record:
    """Return a record that was stored as JSON in numbered pieces."""
    try:
        return msgspec.json.decode("".join(pieces.get(str(n), "") for n in range(len(pieces))), type=kind)
    except msgspec.DecodeError as error:
        cause = f"its {what} is damaged ({error}); take the snapshot again"
        raise GraphdiffError(cause, source) from None


def shown_in_format_1(origin: str) -> Visibility:
    """Return the visibility of a format 1 file, which names only the program that first made the graph."""
    return {SNAPSHOT: FORWARD_PASS, TORCHVIZ: torchviz.SHOWS}.get(origin, plain.SHOWS)


def _with_outputs_in_order(
    names: list[str], merged: dict[str, tuple[Attrs, tuple[int, ...]]], source: str
) -> list[str]:
    """Return the names with the outputs sorted by position, since Graphviz reorders statements when it saves."""
    outputs = [name for name in names if merged[name][0]["role"] == OUTPUT]
    outputs.sort(key=lambda name: -_number(merged[name][0].get("position", "0"), "a position", source, None))
    return [outputs.pop() if merged[name][0]["role"] == OUTPUT else name for name in names]


def _node(attrs: Attrs, lines: tuple[int, ...], source: str) -> Node:
    def text(key: str) -> str | None:
        return _decoded(attrs[key]) if key in attrs else None

    role = text("role") or OP
    shape: Shape | None = None
    if "dims" in attrs:
        sizes = filter(None, attrs["dims"].strip("()").split(","))
        shape = tuple(_number(size.strip(), "a dimension", source, next(iter(lines), None)) for size in sizes)
    return Node(
        role, text("op") or ("" if role == OP else None), text("named"), shape, _prefixed(attrs, SETTING), lines,
        sizes=_prefixed(attrs, SIZE), spelling=text("spelling"), module=text("module"),
        details=_typed(attrs, DETAIL, Details, source, next(iter(lines), None)),
    )  # fmt: skip


def _typed(attrs: Attrs, prefix: str, kind: type[_Record], source: str, line: int | None) -> _Record:
    """Return the attributes that start with `prefix` as one record."""
    try:
        return from_texts(texts, kind) if (texts := _prefixed(attrs, prefix)) else kind()
    except ValueError as error:
        raise GraphdiffError(f"a {prefix}* attribute is damaged ({error}); write it again", source, line) from None


def _prefixed(attrs: Attrs, prefix: str) -> dict[str, str] | None:
    found = {_decoded(key[len(prefix) :]): _decoded(value) for key, value in attrs.items() if key.startswith(prefix)}
    return found or None


def _decoded(text: str) -> str:
    return unquote(text) if "%" in text else text


def _number(text: str, what: str, source: str, line: int | None) -> int:
    if not _NUMBER.fullmatch(text):
        raise GraphdiffError(f"{what} must be a whole number, not {text[:40]!r}", source, line)
    return int(text)
