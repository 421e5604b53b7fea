"""A source on the command line: a path, or `-` for standard input."""

import sys

from graphdiff.api import warned_if_blank
from graphdiff.errors import GraphdiffError
from graphdiff.graph.model import Graph
from graphdiff.read import read_data, read_path
from graphdiff.read.decode import read_stream

HELP = "A path, - for standard input, or REV:path from git."


def read_sources(*sources: str) -> list[Graph]:
    if sources.count("-") > 1:
        raise GraphdiffError("only one source can be standard input")
    return [warned_if_blank(_read(source)) for source in sources]


def _read(source: str) -> Graph:
    if source == "-":
        return read_data(read_stream(sys.stdin.buffer, "standard input"), "standard input")
    return read_path(source)
