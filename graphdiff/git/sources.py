"""A source on the command line: a path, `-` for standard input, or `REV:path`."""

import contextlib
import os
import sys
from collections.abc import Iterator

from graphdiff.errors import GraphdiffError
from graphdiff.formats import read_path, read_stream, warned_if_blank
from graphdiff.graph.model import Graph
from graphdiff.project import Code, repository_around

HELP = "A path, - for standard input, or REV:path from git."


def read_sources(*sources: str, warn: bool = True) -> list[Graph]:
    if sources.count("-") > 1:
        raise GraphdiffError("only one source can be standard input")
    return [warned_if_blank(graph) if warn else graph for graph in map(_read, sources)]


@contextlib.contextmanager
def code_of(source: str, graph: Graph) -> Iterator[Code | None]:
    """Open the revision's files for a `REV:path` source. Give None, which stands for the disk, for any other."""
    if not _is_in_git(source) or not graph.anchors():
        yield None
        return
    from graphdiff.git import trees
    from graphdiff.git.repository import Repository

    revision = source.partition(":")[0]
    with contextlib.closing(Repository(repository_around(os.curdir) or os.curdir)) as repository:
        if revision:
            yield trees.of_commit(repository, repository.commit(revision), revision)
        else:
            yield trees.of_index(repository)


def _is_in_git(source: str) -> bool:
    return ":" in source and not os.path.lexists(source) and not os.path.isabs(source)


def _read(source: str) -> Graph:
    if source == "-":
        return read_stream(sys.stdin.buffer, "standard input")
    if _is_in_git(source):
        from graphdiff.git.revisions import read_revision_path

        return read_revision_path(source)
    return read_path(source)
