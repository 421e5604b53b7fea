"""Parse an ONNX model, with its external data, and leave the values of its large tensors in their files."""

import math
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError, EncodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, SparseTensorProto, TensorProto, numpy_helper

from graphdiff import limits
from graphdiff.errors import GraphdiffError
from graphdiff.files import ONNX_START
from graphdiff.formats.model_file import FileInMemory, ModelFile
from graphdiff.formats.onnx import interface
from graphdiff.formats.onnx.external_data import ExternalData
from graphdiff.formats.onnx.large_tensors import LargeTensor, Locator
from graphdiff.formats.onnx.summaries import summary_of
from graphdiff.formats.onnx.tensors import Form, form_of
from graphdiff.graph.stored_values import ValueSummary

# Large tensors of these types are tables of indices or masks. All other types are what weights are stored in.
_TABLE_TYPES = frozenset(
    TensorProto.DataType.Value(name)
    for name in ("BOOL", "STRING", "INT16", "UINT16", "INT32", "UINT32", "INT64", "UINT64")
)
_PLAIN_ATTRIBUTES = frozenset([AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT])
_VALUE_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data", "string_data")


class ParsedModel:
    """An ONNX model without its large tensors. Its graph keeps it, so that it can be translated at other sizes."""

    def __init__(
        self, proto: ModelProto, file: ModelFile, external: ExternalData, large: list[tuple[ValueSummary, LargeTensor]]
    ) -> None:
        self.proto, self.file, self.external = proto, file, external
        self._summaries, self.large_tensors = [summary for summary, _ in large], dict(large)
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


def load(file: ModelFile) -> ParsedModel:
    """Return the model in a file. Unlike `onnx.load`, this holds only one tensor of the external data at a time."""
    with file.opened() as stream:
        data = stream.read()
    return _without_large_tensors(_parsed(data, file.source), file, Locator(file, data))


def light_copy(model: ModelProto, source: str) -> ParsedModel:
    """Return a model in memory as if it were a file, so that later changes to it change nothing here."""
    try:
        data = model.SerializeToString()
    except (EncodeError, ValueError):
        cause = "is larger than the 2 GiB that protobuf allows; save it with external data, and pass the path"
        raise GraphdiffError(cause, source) from None
    file = FileInMemory(data, source)
    return _without_large_tensors(_copy(model), file, Locator(file, data))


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


def _without_large_tensors(model: ModelProto, file: ModelFile, locator: Locator) -> ParsedModel:
    source = file.source
    if not model.HasField("graph"):
        raise GraphdiffError("holds no graph; it is cut short, or is not an ONNX model", source)
    if model.ir_version >= 3 and not model.opset_import:  # they are stored after the graph
        raise GraphdiffError("names no opset; it is cut short, or is not a valid ONNX model", source)
    model.ClearField("training_info")
    external, large = ExternalData(file), list[tuple[ValueSummary, LargeTensor]]()
    for tensor in _tensors(model):
        tensor.ClearField("doc_string")
        is_external = tensor.data_location == TensorProto.EXTERNAL
        place = external.bytes_of(tensor) if is_external and tensor.external_data else None
        if place:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        most = limits.MAX_TABLE_VALUES if tensor.data_type in _TABLE_TYPES else limits.MAX_WEIGHT_VALUES
        if math.prod(map(float, tensor.dims)) <= most:
            if place:
                tensor.raw_data = place.read()
            continue
        outside = LargeTensor(tensor.data_type, math.prod(tensor.dims), place) if place else None
        values = outside.whole().reshape(tensor.dims) if outside else None if is_external else _values(tensor)
        if values is not None:
            tensor.doc_string = str(len(large))  # unlike a name, this survives the inlining of functions
            large.append((summary_of(values), outside or locator.large_tensor(tensor, values)))
        for field in _VALUE_FIELDS:
            tensor.ClearField(field)
        tensor.data_location = TensorProto.EXTERNAL
    return ParsedModel(_copy(model), file, external, large)  # protobuf frees a message's memory only as a whole


def _values(tensor: TensorProto) -> Any:
    """Return a tensor's values, or None if they cannot be read."""
    try:
        return numpy_helper.to_array(tensor)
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
            if attribute.type in _PLAIN_ATTRIBUTES:
                continue
            if attribute.type == AttributeProto.TENSOR:
                yield attribute.t
                continue
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
            bodies += [attribute.g] if attribute.HasField("g") else attribute.graphs
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)
