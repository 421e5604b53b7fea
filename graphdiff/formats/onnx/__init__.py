"""Read ONNX: parse a file, drop its large weights, and translate the rest to a graph."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, BinaryIO

from graphdiff.errors import GraphdiffError, MissingPackageError
from graphdiff.files import LFS_POINTER, ONNX_START, check_onnx_size
from graphdiff.graph.model import Graph

if TYPE_CHECKING:
    from onnx import ModelProto

REQUIREMENT = "onnx>=1.18"  # as in the extra


class OnnxReader:
    def accepts(self, head: bytes, name: str) -> bool:
        return bool(ONNX_START.match(head)) or has_onnx_name(name)

    def is_model(self, head: bytes) -> bool:
        """Return False: repositories hold ONNX files as test data too, so only those that are named are gated."""
        return False

    def read(self, file: BinaryIO, source: str) -> Graph:
        _check_before_parsing(file, source)
        from graphdiff.formats.onnx.loading import load
        from graphdiff.formats.onnx.translate import translate

        return translate(load(file, source), source)


def read_model(model: ModelProto, source: str) -> Graph:
    """Return the graph of a model in memory, which is not modified."""
    from graphdiff.formats.onnx.loading import light_copy
    from graphdiff.formats.onnx.translate import translate

    return translate(light_copy(model, source), source)


def has_onnx_name(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _check_before_parsing(file: BinaryIO, source: str) -> None:
    """Refuse a file with an obvious fault, before asking for the onnx package, which would not mend it."""
    head, size = file.read(len(LFS_POINTER)), file.seek(0, os.SEEK_END)
    file.seek(0)
    if not head:
        raise GraphdiffError("is empty", source)
    if head == LFS_POINTER:
        raise GraphdiffError("is a Git LFS pointer, not the model itself; run `git lfs pull`", source)
    check_onnx_size(size, source)
    if not find_spec("onnx"):
        cause = (
            "reading ONNX needs the extra model-graphdiff[onnx]; run `pip install onnx` where graphdiff is installed"
        )
        raise MissingPackageError(cause, source)
