"""Parse an ONNX model, and drop the values of its large tensors."""

import math
from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, SparseTensorProto, TensorProto, numpy_helper

from graphdiff import limits
from graphdiff.errors import GraphdiffError
from graphdiff.files import ONNX_START
from graphdiff.formats.onnx import interface
from graphdiff.formats.onnx.summaries import summary_of
from graphdiff.formats.onnx.tensors import Form, form_of
from graphdiff.graph.stored_values import ValueSummary

# Large tensors of these types are tables of indices or masks. All other types are what weights are stored in.
_TABLE_TYPES = frozenset(
    TensorProto.DataType.Value(name)
    for name in ("BOOL", "STRING", "INT16", "UINT16", "INT32", "UINT32", "INT64", "UINT64")
)
_VALUE_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data", "string_data")


class ParsedModel:
    """An ONNX model without its large tensors. Its graph keeps it, so that it can be translated at other sizes."""

    def __init__(self, proto: ModelProto, summaries: list[ValueSummary]) -> None:
        self.proto, self._summaries = proto, summaries
        stored = {tensor.name for tensor in proto.graph.initializer}
        self.inputs = [given for given in proto.graph.input if given.name not in stored]
        declared = (interface.declared_shape(given) for given in self.inputs)
        self.open_sizes = {size for shape in declared for size in shape or () if isinstance(size, str)}

    def forms(self, is_external: bool) -> set[Form]:
        """Return the shapes and types of the tensors whose values are in other files, or else of those in memory."""
        tensors = self.proto.graph.initializer
        if is_external:
            return {form_of(tensor) for tensor in tensors if tensor.external_data}
        return {form_of(tensor) for tensor in tensors if tensor.data_location != TensorProto.EXTERNAL}

    def summary_of(self, tensor: TensorProto) -> ValueSummary | None:
        """Return the summary of a tensor whose values were dropped."""
        return self._summaries[int(tensor.doc_string)] if tensor.doc_string else None


def load(file: BinaryIO, source: str) -> ParsedModel:
    """Return the model in a file. Unlike `onnx.load`, this never opens a path that the file names."""
    return _without_large_tensors(_parsed(file.read(), source), source)


def light_copy(model: ModelProto, source: str) -> ParsedModel:
    """Return a copy of the model without the values of its large tensors."""
    return _without_large_tensors(_copy(model), source)


def _parsed(data: bytes, source: str) -> ModelProto:
    model = ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        cause = "is an ONNX file that is cut short, damaged or nested too deeply"
        raise GraphdiffError(cause if ONNX_START.match(data) else "is not an ONNX model", source) from None
    if not model.HasField("graph") and not ONNX_START.match(data):  # protobuf takes much for a message
        raise GraphdiffError("is not an ONNX model", source)
    return model


def _without_large_tensors(model: ModelProto, source: str) -> ParsedModel:
    if not model.HasField("graph"):
        raise GraphdiffError("holds no graph; it is cut short, or is not an ONNX model", source)
    if model.ir_version >= 3 and not model.opset_import:  # they are stored after the graph
        raise GraphdiffError("names no opset; it is cut short, or is not a valid ONNX model", source)
    model.ClearField("training_info")
    summaries: list[ValueSummary] = []
    for tensor in _tensors(model):
        tensor.ClearField("doc_string")
        most = limits.MAX_TABLE_VALUES if tensor.data_type in _TABLE_TYPES else limits.MAX_WEIGHT_VALUES
        if math.prod(map(float, tensor.dims)) > most:
            if summary := _summary(tensor):
                tensor.doc_string = str(len(summaries))  # unlike a name, this survives the inlining of functions
                summaries.append(summary)
            for field in _VALUE_FIELDS:
                tensor.ClearField(field)
            tensor.data_location = TensorProto.EXTERNAL
    return ParsedModel(_copy(model), summaries)  # protobuf frees a message's memory only as a whole


def _summary(tensor: TensorProto) -> ValueSummary | None:
    """Return a summary of a large tensor's values, or None if they are in another file or cannot be read."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return None
    try:
        return summary_of(numpy_helper.to_array(tensor))
    except (LookupError, TypeError, ValueError):
        return None


def _copy(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    bodies: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    while bodies:
        body = bodies.pop()
        attributes: list[AttributeProto] = [attribute for node in body.node for attribute in node.attribute]
        sparse: list[SparseTensorProto] = []
        if isinstance(body, GraphProto):
            yield from body.initializer
            sparse += body.sparse_initializer
        else:
            attributes += body.attribute_proto
        for attribute in attributes:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
            bodies += [attribute.g] if attribute.HasField("g") else attribute.graphs
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)
