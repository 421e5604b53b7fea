"""Bytes to text, text to DOT statements, statements to a canonical graph."""

from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import Graph
from graphdiff.progress import announce
from graphdiff.read import plain, stable, torchviz
from graphdiff.read.decode import decode, read_bytes
from graphdiff.read.extract import parse_document

# Each takes the statements, and gives None when they are not in its dialect.
_DIALECTS = (stable.read, torchviz.read)


def read_path(path: str) -> Graph:
    return read_data(read_bytes(path), path)


def read_data(data: bytes, source: str) -> Graph:
    return read_text(decode(data, source), source)


def read_text(text: str, source: str) -> Graph:
    announce(f"reading {source}")
    dot = parse_document(text, source)
    graph = next(filter(None, (read(dot) for read in _DIALECTS)), None) or plain.read(dot)
    graph.source = source
    return assign_keys(graph)
