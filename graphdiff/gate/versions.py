"""A file on one side of a change, read no further than is needed."""

import hashlib
import posixpath
from dataclasses import dataclass, field
from functools import cached_property

from graphdiff.errors import GraphdiffError
from graphdiff.files import LFS_POINTER, ONNX_START, read_head
from graphdiff.formats import holds_model, read_data
from graphdiff.formats.onnx import OnnxReader, has_onnx_name
from graphdiff.formats.reader import HEAD_BYTES
from graphdiff.git import lfs
from graphdiff.git.trees import Tree
from graphdiff.graph.model import Graph

_LARGEST_UNKNOWN_POINTER = 64 << 20  # bytes; a larger LFS file with no extension is not fetched just to look at it


@dataclass(eq=False)
class FileVersion:
    tree: Tree
    path: str
    source: str  # how a message names it
    _onnx_graph: Graph | GraphdiffError | None = field(default=None, init=False)

    @cached_property
    def may_be_dump(self) -> bool:
        """True if the file's first bytes, or for an unfetched LFS file its name and size, allow it to be a dump."""
        start = self.tree.read(self.path, HEAD_BYTES) or b""
        if not start.startswith(LFS_POINTER):
            return holds_model(start)
        if stored := lfs.local_object(self.tree.repository, start):
            return holds_model(read_head(stored, HEAD_BYTES))
        extension = posixpath.splitext(self.path.lower().removesuffix(".gz"))[1]
        return extension in (".dot", ".gv") or (not extension and lfs.size_of(start) <= _LARGEST_UNKNOWN_POINTER)

    @property
    def may_be_onnx(self) -> bool:
        if has_onnx_name(self.path):
            return True
        start = self.tree.read(self.path, HEAD_BYTES) or b""
        return not self.may_be_dump if start.startswith(LFS_POINTER) else bool(ONNX_START.match(start))

    @cached_property
    def content(self) -> bytes:
        """The file's bytes. An ONNX file is mostly weights, so it is parsed at once and only its digest is kept."""
        data = lfs.resolved(self.tree.repository, self.tree.read(self.path) or b"", self.tree.prefix + self.path)
        if not OnnxReader().accepts(data, self.path):
            return data
        try:
            self._onnx_graph = read_data(data, self.source)
        except GraphdiffError as error:
            self._onnx_graph = type(error)(error.cause, error.source)  # its traceback would keep the file alive
        return hashlib.sha256(data).digest()

    @cached_property
    def graph(self) -> Graph:
        content = self.content
        if isinstance(self._onnx_graph, GraphdiffError):
            raise self._onnx_graph
        return self._onnx_graph or read_data(content, self.source)

    @cached_property
    def content_or_none(self) -> bytes | None:
        """None for an unreadable file, which is reported when it is checked and not while moves are paired."""
        try:
            return self.content
        except GraphdiffError:
            return None

    @cached_property
    def graph_or_none(self) -> Graph | None:
        try:
            return self.graph
        except GraphdiffError:
            return None
