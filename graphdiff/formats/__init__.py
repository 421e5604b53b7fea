"""Read a file of any format as a canonical graph."""

import io
import os
import warnings
from typing import IO, Any, BinaryIO

from graphdiff.errors import GraphdiffWarning
from graphdiff.files import opened, read_any_format
from graphdiff.formats import dot, onnx
from graphdiff.formats.checkpoints import CheckpointReader
from graphdiff.formats.checkpoints.kinds import main_file
from graphdiff.formats.dot import plain
from graphdiff.formats.dot.statements import Dot
from graphdiff.formats.model_file import FileFromStream, FileInMemory, FileOnDisk, ModelFile
from graphdiff.formats.other_formats import refuse_other_format
from graphdiff.formats.reader import HEAD_BYTES, Reader, WeightsReader
from graphdiff.graph.keys import assign_keys
from graphdiff.graph.model import Graph
from graphdiff.progress import announce

# The first that accepts a file reads it. DOT accepts anything, so it stays last.
WEIGHTS_READERS: list[WeightsReader] = [CheckpointReader(), onnx.OnnxReader()]
READERS: list[Reader] = [dot.DotReader()]


def read_path(path: str) -> Graph:
    return unboxed(path_as_drawn(path))


def path_as_drawn(path: str) -> Graph:
    """Read a file, and keep one node for each box if it is a drawing."""
    refuse_other_format(path)
    if os.path.isdir(path):
        main = FileOnDisk(main_file(path))
        main.stands_for_folder = True
        return _finished(CheckpointReader().read(main), path)
    with opened(path) as file:
        return _read(file, FileOnDisk(path)) if file.seekable() else _from_stream(file, path)


def read_stream(stream: IO[bytes], source: str) -> Graph:
    return unboxed(_from_stream(stream, source))


def read_data(data: bytes, source: str) -> Graph:
    return unboxed(_from_memory(data, source))


def read_file(file: ModelFile) -> Graph:
    refuse_other_format(file.source)
    with file.opened() as stream:
        return unboxed(_read(stream, file))


def holds_weights(head: bytes, name: str) -> bool:
    """Return True for a file that should be read with `read_file`, since it may be large or name other files."""
    return any(reader.accepts(head, name) for reader in WEIGHTS_READERS)


def text_as_drawn(text: str, source: str) -> Graph:
    """Read DOT text, and keep one node for each box if it is a drawing."""
    return _finished(dot.read_text(text, source), source)


def read_onnx_model(model: Any, source: str) -> Graph:
    return _finished(onnx.read_model(model, source), source)


def unboxed(graph: Graph) -> Graph:
    """Return a drawing with its steps in the place of its boxes, and any other graph as it is."""
    if not graph.shows.layer_boxes:
        return graph
    from graphdiff.formats.unboxing import steps_of_boxes

    return steps_of_boxes(graph)


def read_alike(old: Graph, new: Graph) -> tuple[Graph, Graph]:
    """Return both graphs, read again where one file shows more than the other and so would seem to differ."""
    old, new = _labels_alone(old, new), _labels_alone(new, old)
    if all(graph.parsed is None or isinstance(graph.parsed, Dot) for graph in (old, new)):
        return old, new
    from graphdiff.formats.onnx import rereading

    return rereading.read_alike(old, new)


def _labels_alone(graph: Graph, other: Graph) -> Graph:
    """Return a drawing as plain DOT if the other graph has its labels so, as the first release stored them."""
    if not isinstance(graph.parsed, Dot) or other.shows.ops:
        return graph
    labels = plain.read(graph.parsed)
    is_related = not {node.op for node in labels.nodes}.isdisjoint(node.op for node in other.nodes)
    return _finished(labels, graph.source) if is_related else graph


def warned_if_blank(graph: Graph, depth: int = 4) -> Graph:
    if graph.is_blank():
        cause = "" if not graph.shows.ops else "; it was probably made under no_grad or after detach()"
        warnings.warn(f"{graph.source}: this graph has no operations{cause}", GraphdiffWarning, stacklevel=depth)
    return graph


def holds_model(data: bytes) -> bool:
    """Return True if the start of a file shows it to be a model's whole graph."""
    return any(reader.is_model(data[:HEAD_BYTES]) for reader in READERS)


def _from_stream(stream: IO[bytes], source: str) -> Graph:
    refuse_other_format(source, head := stream.read(HEAD_BYTES))
    if CheckpointReader().accepts(head, source):  # it may have any size
        return _finished(CheckpointReader().read(FileFromStream(head, stream, source)), source)
    return _from_memory(read_any_format(stream, source, head), source)


def _from_memory(data: bytes, source: str) -> Graph:
    return _read(io.BytesIO(data), FileInMemory(data, source))


def _read(stream: BinaryIO, file: ModelFile) -> Graph:
    source = file.source
    announce(f"reading {source}")
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    refuse_other_format(source, head)
    if with_weights := next((reader for reader in WEIGHTS_READERS if reader.accepts(head, source)), None):
        return _finished(with_weights.read(file), source)
    reader = next(reader for reader in READERS if reader.accepts(head, source))
    return _finished(reader.read(stream, source), source)


def _finished(graph: Graph, source: str) -> Graph:
    graph.source = source
    return assign_keys(graph)
