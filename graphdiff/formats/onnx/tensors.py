"""Tensors that do not depend on the model's inputs, and how to tell a setting from a weight."""

import math
import re
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from graphdiff.graph import ops
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.model import BUFFER, PARAMETER, Node, Shape
from graphdiff.graph.probe import Sketch

Form = tuple[Shape, int]  # a stored tensor's shape and ONNX's number for its type

_MOST_SHOWN = 8
_MADE_UP = re.compile(
    r"(val|const|scalar|tensor|lifted|arange|ones|zeros|full|to_copy).*|.*(_|\b)\d+|.*\d{3}.*|.*_cast", re.I
)
_QUANTISERS = re.compile(r"(_Transposed)?(_quantized)?$")
# What an optimiser calls a layer's weight once it has multiplied the next op's factor into it.
_RESCALED = re.compile(r".*_weight_fused|(.*/)?[Mm]ul[_\d]*(output_0)?_weight")
_DTYPES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: Shape
    dtype: int  # ONNX's number for the type
    values: Any = None  # None if they were not loaded
    name: str = ""  # only if a person gave it
    is_computed: bool = False  # by the graph, and so certainly not learned
    stored_as: int = 0  # the type in the file, if a later op converts it
    cut_from: str = ""
    is_rescaled: bool = False

    @property
    def is_float(self) -> bool:
        return "float" in dtype_name(self.dtype)

    @property
    def number(self) -> float | None:
        """The tensor's one value, if that is a plain number and not a learned one."""
        is_plain = self.values is not None and self.values.size == 1 and not (self.name and self.is_float)
        return self.values.item() if is_plain and self.values.dtype.kind not in "OSUc" else None

    @property
    def is_fixed(self) -> bool:
        """True if training cannot have given the values: it leaves no exact 0 or 1 among others, and no mask."""
        if self.values is None or self.stored_as or (dtype_name(self.dtype) in ("int8", "uint8") and self.name):
            return False
        if self.is_computed or not self.is_float or self.number is not None or not self.values.size:
            return True
        values = self.values.astype(np.float64)
        return bool(values.min() < MASKED_BELOW or (np.isin(values, (0, 1)).any() and values.min() != values.max()))

    def node(self, name: str | None, is_weight: bool) -> Node:
        """Return a new node for this tensor. `is_weight` says that a layer reads it as a weight."""
        is_table = not is_weight and self.is_fixed and (not self.is_float or np.unique(self.values).size > 1)
        attrs = {"dtype": dtype_name(self.stored_as or self.dtype)}
        node = Node(BUFFER if is_table else PARAMETER, name=name, shape=self.shape, attrs=attrs)
        if not is_weight and (self.is_fixed or self._is_typed_in()):
            node.add_details(values=_sketch(self.values), preview=preview(self.values))
        node.add_details(cut_from=self.cut_from, rescaled=self.is_rescaled)
        return node

    def _is_typed_in(self) -> bool:
        """Return True for a few numbers of at most three digits, which a person wrote and training did not."""
        if self.values is None or self.values.size > _MOST_SHOWN or self.stored_as or self.values.itemsize < 4:
            return False
        return all(float(f"{value:.3g}") == float(f"{value:.7g}") for value in self.values.ravel().tolist())


def tensor_of(proto: Any, is_computed: bool = False, is_hidden: bool = False) -> Tensor:
    is_loaded = proto.data_location != onnx.TensorProto.EXTERNAL and not is_hidden
    values = onnx.numpy_helper.to_array(proto) if is_loaded else None
    name = _QUANTISERS.sub("", proto.name, count=1)
    is_given = re.fullmatch(r"[A-Za-z]\w*(\.\w+)*", name) and (
        "." in name or not (_MADE_UP.fullmatch(name) or ops.has_no_products(name))
    )
    is_rescaled = bool(_RESCALED.fullmatch(name))
    name = name if is_given and not is_computed and not is_rescaled else ""
    return Tensor(*form_of(proto), values, name, is_computed, is_rescaled=is_rescaled)


def form_of(proto: Any) -> Form:
    return tuple(proto.dims), proto.data_type


def computed(values: Any) -> Tensor:
    array = np.asarray(values)
    dtype = onnx.TensorProto.STRING if array.dtype.kind in "OSU" else onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return Tensor(array.shape, dtype, array, is_computed=True)


def dtype_name(dtype: int) -> str:
    name = str(onnx.TensorProto.DataType.Name(dtype)).lower()
    return _DTYPES.get(name, name)


def text(value: Any) -> str:
    """Return a value as a snapshot would write it. Six digits hide how two exporters round."""
    if isinstance(value, np.ndarray):
        return text(value.ravel().tolist() if value.size != 1 else value.item())
    if isinstance(value, list | tuple):
        return f"({', '.join(map(text, value))})"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def preview(values: Any) -> str:
    first = ", ".join(map(text, values.ravel()[:_MOST_SHOWN].tolist()))
    return f"[{first}{', …' if values.size > _MOST_SHOWN else ''}]"


def _sketch(values: Any) -> Sketch:
    if values.dtype.kind in "OSUc":
        values = np.array([zlib.crc32(text(value).encode()) % 9973 for value in values.ravel().tolist()])
    flat = np.nan_to_num(values.astype(np.float64).ravel(), nan=1 / 7).clip(-1e30, 1e30)
    flat = np.where(flat < MASKED_BELOW, -1.5, np.arcsinh(flat))
    if not (length := float(np.linalg.norm(flat))):
        return Sketch(flat.size, 0.0, (0.0,) * 4)
    places = np.arange(1, flat.size + 1, dtype=np.float64)
    marks = (float(np.sin(places * places * step + step) @ flat) / length for step in (0.73, 1.19, 1.91, 2.63))
    return Sketch(flat.size, length / math.sqrt(flat.size), tuple(round(mark, 8) for mark in marks))
