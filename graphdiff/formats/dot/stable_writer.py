"""Write a canonical graph as versioned DOT: the same model always gives the same bytes.

Each node is one line with the edges that leave it, so that inserting an op changes a few lines
however many consumers it has.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import msgspec

from graphdiff.formats.dot.stable_reader import (
    CODE,
    DETAIL,
    FACT,
    GLOSSARY,
    PROBE,
    SETTING,
    SIZE,
    SOURCES,
    VERSION,
    VERSION_KEY,
)
from graphdiff.graph.code import ModelCode
from graphdiff.graph.details import NO_DETAILS
from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import BUFFER, INPUT, OUTPUT, PARAMETER, Graph, Node, show_shape
from graphdiff.graph.redacting import redacted_graph
from graphdiff.graph.texts import to_texts
from graphdiff.graph.versions import shareable

_LONGEST_PIECE = 4_000  # Graphviz refuses a string of over 16,384 bytes
_LONGEST_LINE, _ITEMS_IN_A_LINE = 1_000, 16
_COLOURS = {PARAMETER: "lightblue", BUFFER: "lightyellow", INPUT: "white", OUTPUT: "darkolivegreen1"}
# DOT cannot escape a backslash, so percent signs stand for whatever a string could not hold as it is.
_AWKWARD = re.compile(r'[%"\\\0-\x1f\x7f-\xa0\u2028-\u202e\ud800-\udfff\ufeff]')


def render(graph: Graph, is_private: bool = False) -> str:
    """Return the graph's text. Only a private one, which is not for a user's files, has runs on small inputs."""
    graph = redacted_graph(graph if is_private else shareable(graph))
    graph = assign_keys(replace(graph, nodes=[node.reading(node.inputs) for node in graph.nodes]))
    about = {
        VERSION_KEY: str(VERSION),
        "origin": graph.origin,
        "ordered": str(graph.ordered).lower(),
        "shows": " ".join(graph.shows.names()),
    }
    lines = [
        "digraph model {",
        f"  graph [{_attributes({**about, **_prefixed(FACT, to_texts(graph.facts))})}]",
        "  node [fontname=monospace fontsize=10 shape=box style=filled]",
        *_statements(graph),
        *_record(GLOSSARY, graph.glossary),
        *_sources(graph),
        *_code(graph),
        *_probe(graph),
        "}\n",
    ]
    return "\n".join(lines)


def _statements(graph: Graph) -> Iterator[str]:
    keys = [_quoted(node.key) for node in graph.nodes]
    leaving: list[list[str]] = [[] for _ in keys]
    for key, node in zip(keys, graph.nodes, strict=True):
        for slot, source in enumerate(node.inputs):
            leaving[source].append(f"{keys[source]} -> {key}" + (f" [slot={slot}]" if slot else ""))
    positions = {index: str(place) for place, index in enumerate(graph.having(OUTPUT))}
    for index, node in enumerate(graph.nodes):
        declaration = f"  {keys[index]} [label={_label(node)} {_attributes(_facts(node, positions.get(index)))}]"
        yield "; ".join([declaration, *leaving[index]])


def _sources(graph: Graph) -> Iterator[str]:
    """Yield a line for each anchor, so that git can merge edits of different statements."""
    for uses in graph.anchor_table():
        name = hashlib.sha256(msgspec.json.encode(uses.anchor)).hexdigest()[:10]
        yield from _record(f"{SOURCES}{name}.", uses)


def _code(graph: Graph) -> Iterator[str]:
    """Yield a line for each definition and each attribute."""
    if not graph.code:
        return
    parts = [ModelCode((each,)) for each in graph.code.definitions]
    parts += [ModelCode((), (each,)) for each in graph.code.attributes]
    parts.append(ModelCode(named_variants=graph.code.named_variants))
    for part in parts:
        name = hashlib.sha256(msgspec.json.encode(part)).hexdigest()[:10]
        yield from _record(f"{CODE}{name}.", part)


def _record(prefix: str, record: msgspec.Struct) -> Iterator[str]:
    """Yield a record as JSON in numbered pieces, one in each line."""
    text = msgspec.json.encode(record).decode()
    if text == "{}":
        return
    for place, start in enumerate(range(0, len(text), _LONGEST_PIECE)):
        yield _graph_line({f"{prefix}{place}": text[start : start + _LONGEST_PIECE]})


def _probe(graph: Graph) -> Iterator[str]:
    """Yield the probe in short lines, so that an edit rewrites only the parts that it changes."""
    if graph.probe:
        yield from _by_path(PROBE.rstrip("."), msgspec.to_builtins(graph.probe))


def _by_path(path: str, value: Any) -> Iterator[str]:
    """Yield a line for a short value, and else lines for its fields or for numbered parts of its items."""
    text = msgspec.json.encode(value).decode()
    if isinstance(value, dict) and (len(text) > _LONGEST_LINE or "." not in path):
        for name, field in value.items():
            yield from _by_path(f"{path}.{name}", field)
    elif isinstance(value, tuple | list) and len(text) > _LONGEST_LINE:
        for part, start in enumerate(range(0, len(value), _ITEMS_IN_A_LINE)):
            yield _graph_line({f"{path}.{part}": msgspec.json.encode(value[start : start + _ITEMS_IN_A_LINE]).decode()})
    else:
        yield _graph_line({path: text})


def _graph_line(values: Mapping[str, str]) -> str:
    return f"  graph [{_attributes(values)}]"


def _facts(node: Node, position: str | None) -> dict[str, str | None]:
    """Return a node's attributes."""
    return {
        "role": node.role,
        "op": node.op,
        "named": node.name,  # Graphviz keeps `name` and `shape` for itself
        "dims": None if node.shape is None else show_shape(node.shape),
        "module": node.module,
        "position": position,
        "spelling": node.spelling,
        **_prefixed(SETTING, node.attrs),
        **_prefixed(SIZE, node.sizes),
        **_prefixed(DETAIL, None if node.details == NO_DETAILS else to_texts(node.details)),
        "fillcolor": _COLOURS.get(node.role),
    }


def _label(node: Node) -> str:
    lines = (node.name or node.op or node.role).split("\n")
    lines += [] if node.shape is None else [show_shape(node.shape)]
    return '"' + "\\n".join(_encoded(line[:200]) for line in lines[:20]) + '"'


def _prefixed(prefix: str, values: Mapping[str, str] | None) -> dict[str, str]:
    return {prefix + key: value for key, value in sorted((values or {}).items())}


def _attributes(values: Mapping[str, str | None]) -> str:
    return " ".join(
        f"{_quoted(key) if '.' in key else key}={_quoted(value)}" for key, value in values.items() if value is not None
    )


def _quoted(text: str) -> str:
    return f'"{_encoded(text)}"'


def _encoded(text: str) -> str:
    return _AWKWARD.sub(lambda found: quote(found[0], safe="", errors="replace"), text)
