"""A file on one side of a change, read no further than is needed."""

import hashlib
import io
import posixpath
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from graphdiff.errors import GraphdiffError
from graphdiff.files import LFS_POINTER, ONNX_START, read_head
from graphdiff.formats import holds_model, holds_weights, read_data, read_file
from graphdiff.formats.model_file import ModelFile
from graphdiff.formats.onnx import has_onnx_name
from graphdiff.formats.other_formats import refuse_other_format
from graphdiff.formats.reader import HEAD_BYTES
from graphdiff.git import lfs
from graphdiff.git.model_files import FileInTree
from graphdiff.git.trees import Tree
from graphdiff.graph.model import Graph

_LARGEST_UNKNOWN_POINTER = 64 << 20  # bytes; a larger LFS file with no extension is not fetched just to look at it


@dataclass(eq=False)
class FileVersion:
    tree: Tree
    path: str
    source: str  # how a message names it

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
    def _with_weights(self) -> ModelFile | None:
        """The file, if it may be too large for memory or may name other files."""
        start = self.tree.read(self.path, HEAD_BYTES) or b""
        refuse_other_format(self.source, start)
        file = FileInTree(self.tree, self.path, self.source)
        if start.startswith(LFS_POINTER) and not holds_weights(b"", self.path):
            start = read_head(file.path, HEAD_BYTES)
        return file if holds_weights(start, self.path) else None

    def mentions(self, texts: Collection[bytes]) -> bool:
        """Return True if a file with weights may hold one of these texts. It is not parsed for that."""
        overlap, kept = max(map(len, texts)), b""
        try:
            if not self._with_weights:
                return False
            with self._with_weights.opened() as stream:
                while chunk := stream.read(1 << 22):
                    kept = kept[-overlap:] + chunk
                    if any(text in kept for text in texts):
                        return True
        except GraphdiffError:  # which is reported when the file is checked
            return True
        return False

    @cached_property
    def content(self) -> bytes:
        """The file's bytes, or their digest if they are mostly weights."""
        if not self._with_weights:
            return lfs.resolved(self.tree.repository, self.tree.read(self.path) or b"", self.tree.prefix + self.path)
        with self._with_weights.opened() as stream:
            return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").digest()

    @cached_property
    def graph(self) -> Graph:
        return read_file(self._with_weights) if self._with_weights else read_data(self.content, self.source)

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
