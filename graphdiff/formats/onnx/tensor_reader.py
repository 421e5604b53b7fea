"""Read the tensors that a file stores: initialisers, Constant nodes and sparse tensors."""

import re
from typing import Any

import onnx
from msgspec.structs import replace

from graphdiff.formats.onnx.call import OnnxCall
from graphdiff.formats.onnx.loading import ParsedModel
from graphdiff.formats.onnx.reading import Reading
from graphdiff.formats.onnx.summaries import exact_text
from graphdiff.formats.onnx.tensors import Tensor, computed, form_of, is_table, stored_tensor

# Some exporters store every weight in a Constant node, under its name in the model, such as `conv2d_0.w_0`.
WEIGHT_NAME = re.compile(r"[A-Za-z]\w*(\.\w+)*\.[A-Za-z]\w*")


class TensorReader:
    def __init__(self, model: ParsedModel, reading: Reading) -> None:
        self._model, self._reading = model, reading

    def initialiser(self, proto: Any) -> Tensor:
        is_hidden = bool(self._reading.hidden) and form_of(proto) in self._reading.hidden
        tensor = stored_tensor(proto, self._model.summary_of(proto), is_hidden)
        if tensor.is_float and tensor.values is not None and is_table(tensor.values, self._reading.file_details):
            return replace(tensor, is_table=True)
        return tensor

    def constant(self, node: Any, call: OnnxCall) -> Tensor:
        """Return the value of a Constant node."""
        (value,) = call.attributes.values()
        is_constant = not any(map(WEIGHT_NAME.fullmatch, node.output))
        if isinstance(value, onnx.SparseTensorProto):
            return replace(self.sparse(value), is_constant=is_constant)
        if isinstance(value, onnx.TensorProto):
            return self._given_by_node(value, is_constant)
        tensor = computed(value)
        return computed(tensor.values.astype("float32")) if tensor.is_float else tensor

    def _given_by_node(self, proto: Any, is_constant: bool) -> Tensor:
        tensor = stored_tensor(proto, self._model.summary_of(proto))
        is_constant = is_constant or (tensor.is_constant and not tensor.is_float) or not tensor.shape
        return replace(tensor, name="", is_computed=True, is_constant=is_constant)

    def sparse(self, proto: Any) -> Tensor:
        """Return a sparse tensor, with its indices as a setting."""
        values, indices = (stored_tensor(part, self._model.summary_of(part)) for part in (proto.values, proto.indices))
        settings = {} if indices.values is None else {"indices": exact_text(indices.values)}
        return Tensor(tuple(proto.dims), values.dtype, origin=values.origin, settings=settings)
