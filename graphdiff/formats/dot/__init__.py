"""DOT: bytes to text, text to statements, and statements to a graph by the dialect that they are in."""

from collections.abc import Callable
from dataclasses import replace
from typing import BinaryIO

from graphdiff.files import read_stream
from graphdiff.formats.dot import plain, stable_reader, torchviz
from graphdiff.formats.dot.decode import decode
from graphdiff.formats.dot.extract import parse_document
from graphdiff.formats.dot.sniff import looks_like_dump
from graphdiff.formats.dot.statements import Dot
from graphdiff.graph.model import Graph


def _read_drawing(dot: Dot) -> Graph | None:
    from graphdiff.formats.dot import fx, keras, net_drawer, torchview  # late: a torchviz dump never needs them

    graph = next(filter(None, (tool.read(dot) for tool in (torchview, fx, keras, net_drawer))), None)
    return graph and replace(graph, parsed=dot)


# Each gives None for statements that are not in its dialect.
DIALECTS: tuple[Callable[[Dot], Graph | None], ...] = (stable_reader.read, torchviz.read, _read_drawing)


class DotReader:
    def accepts(self, head: bytes, name: str) -> bool:
        """Accept any file, since DOT may stand anywhere in a log or a page."""
        return True

    def is_model(self, head: bytes) -> bool:
        return looks_like_dump(head)

    def read(self, file: BinaryIO, source: str) -> Graph:
        return read_text(decode(read_stream(file, source), source), source)


def read_text(text: str, source: str) -> Graph:
    dot = parse_document(text, source)
    return next(filter(None, (read(dot) for read in DIALECTS)), None) or plain.read(dot)
