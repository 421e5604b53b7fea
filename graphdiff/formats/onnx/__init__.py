"""Read ONNX: parse a file, drop its large weights, and translate the rest to a graph."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, BinaryIO

from graphdiff.errors import GraphdiffError, MissingPackageError
from graphdiff.files import LFS_POINTER, ONNX_START, check_onnx_size
from graphdiff.formats.model_file import FileOnDisk, ModelFile
from graphdiff.graph.model import Graph

if TYPE_CHECKING:
    from onnx import ModelProto

REQUIREMENT = "onnx>=1.18"  # as in the extra


class OnnxReader:
    def accepts(self, head: bytes, name: str) -> bool:
        return bool(ONNX_START.match(head)) or has_onnx_name(name)

    def read(self, file: ModelFile) -> Graph:
        with file.opened() as stream:
            _check_before_parsing(stream, file.source)
        from graphdiff.formats.onnx.loading import load
        from graphdiff.formats.onnx.translate import translate

        return translate(load(file), file.source)


def read_model(model: ModelProto, source: str) -> Graph:
    """Return the graph of a model in memory, which is not modified."""
    from graphdiff.formats.onnx.loading import light_copy
    from graphdiff.formats.onnx.translate import translate

    return translate(light_copy(model, source), source)


@contextlib.contextmanager
def on_disk(graph: Graph) -> Iterator[str]:
    """Give a path that a runtime can open for a graph that was read from ONNX, with its external data beside it."""
    from graphdiff.formats.onnx.loading import ParsedModel

    if not isinstance(model := graph.parsed, ParsedModel):
        raise GraphdiffError("is not an ONNX model", graph.source)
    with model.file.opened():  # raises if the file is no longer the one that was read
        pass
    # Runtimes refuse external data behind a link, as a download cache makes them.
    is_linked = any(os.path.islink(file.path) for file in model.external.files.values())
    if not model.external.files or (isinstance(model.file, FileOnDisk) and not is_linked):
        yield model.file.path
        return
    with tempfile.TemporaryDirectory(prefix="graphdiff-") as folder:
        main = f"{os.path.basename(folder)}.onnx"  # no external data has this name
        for name, file in {**model.external.files, main: model.file}.items():
            os.makedirs(os.path.dirname(target := os.path.join(folder, name)), exist_ok=True)
            shutil.copyfile(file.path, target)
        yield os.path.join(folder, main)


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
