"""Tensors that do not depend on the model's inputs, and whether each is a constant or may be trained."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from msgspec import Struct
from msgspec.structs import replace

from graphdiff.formats.onnx import summaries
from graphdiff.formats.onnx.origins import LazySummary, Origin, StoredTensor
from graphdiff.graph import ops
from graphdiff.graph.masks import MASKED_BELOW
from graphdiff.graph.model import BUFFER, PARAMETER, Node, Shape
from graphdiff.graph.stored_values import StoredValues, ValueSummary

Form = tuple[Shape, int]  # a stored tensor's shape and ONNX's number for its type

_MADE_UP = re.compile(
    r"(val|const|scalar|tensor|lifted|arange|ones|zeros|full|to_copy).*|.*(_|\b)\d+|.*\d{3}.*|.*_cast", re.I
)
_PATH = re.compile(r"[A-Za-z]\w*(\.\w+)*")
# What an optimiser calls a layer's weight once it has multiplied the next op's factor into it.
_RESCALED = re.compile(r".*_weight_fused|(.*/)?[Mm]ul[_\d]*(output_0)?_weight")
_DTYPES = {"float": "float32", "double": "float64"}
_PLAIN_TYPES = {onnx.TensorProto.FLOAT: "<f4", onnx.TensorProto.INT64: "<i8"}
_WEIGHT_INTEGERS = ("int8", "uint8", "int4", "uint4", "int2", "uint2")


class Tensor(Struct, frozen=True, eq=False):
    shape: Shape
    dtype: int  # ONNX's number for the type
    values: Any = None  # None if they were not loaded
    name: str = ""  # only if a person gave it
    is_computed: bool = False  # a Constant node or an op gives it, and no initialiser
    is_constant: bool = False  # the file shows that it is not trained, wherever it is used
    is_table: bool = False  # a float initialiser with values that training does not give; see `is_table`
    stored_as: int = 0  # the type in the file, if a later op converts it
    cut_from: str = ""
    is_rescaled: bool = False
    origin: Origin = Origin()
    is_external: bool = False
    scales: frozenset[str] = frozenset()
    settings: Mapping[str, str] = {}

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
        """True if the values are known and are part of the code, unless a layer reads them as its weight."""
        if self.values is None or self.stored_as or (dtype_name(self.dtype) in ("int8", "uint8") and self.name):
            return False
        return self.is_computed or self.is_table or not self.is_float or self.number is not None or not self.values.size

    def transposed(self, axes: Sequence[int]) -> "Tensor":
        values = None if self.values is None else self.values.reshape(self.shape).transpose(axes)
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, shape=shape, values=values, origin=self.origin.transposed(self.shape, axes))

    def node(self, name: str | None, is_weight: bool) -> Node:
        """Return a new node for this tensor. `is_weight` says that a layer reads it as a weight."""
        is_fixed = not is_weight and self.is_fixed
        is_buffer = is_fixed and (not self.is_float or np.unique(self.values).size > 1)
        attrs = {"dtype": dtype_name(self.stored_as or self.dtype)}
        node = Node(BUFFER if is_buffer else PARAMETER, name=name, shape=self.shape, attrs=attrs)
        if self.cut_from or self.is_rescaled:
            node.add_details(cut_from=self.cut_from, rescaled=self.is_rescaled)
        node.add_file_settings({**self.settings, ops.CUT: self.origin.cut} if self.origin.cut else self.settings)
        if self.values is not None and (self.is_constant or is_fixed or (not is_weight and self._is_typed_in())):
            sketch, digest = summaries.sketch_of(self.values), summaries.digest(self.values)
            node.add_details(values=sketch, digest=digest, preview=summaries.preview(self.values))
            if self.is_float and not digest and (levels := summaries.mask_values(self.values)):
                node.add_file_settings({ops.MASK_VALUES: levels})
        source = LazySummary(self.origin)
        is_constant = self.is_constant or is_buffer
        node.stored = StoredValues(source, is_constant, is_weight, self.is_external, self.scales, self.origin)
        return node

    def _is_typed_in(self) -> bool:
        """Return True for a few numbers of at most three digits, which a person wrote and training did not."""
        if self.values.size > summaries.MOST_SHOWN or self.stored_as or self.values.itemsize < 4:
            return False
        return all(float(f"{value:.3g}") == float(f"{value:.7g}") for value in self.values.ravel().tolist())


def stored_tensor(proto: Any, summary: ValueSummary | None, is_hidden: bool = False) -> Tensor:
    """Return an initialiser. `summary` stands for values that were too many to keep."""
    is_loaded = proto.data_location != onnx.TensorProto.EXTERNAL and not is_hidden and is_known_dtype(proto.data_type)
    values = _array(proto) if is_loaded else None
    name = proto.name.removesuffix("_quantized").removesuffix("_Transposed")
    is_rescaled, shape, dtype = bool(_RESCALED.fullmatch(name)), tuple(proto.dims[:]), proto.data_type
    name = name if is_given_name(name) and not is_rescaled else ""
    part = StoredTensor(shape, values, None if is_hidden else summary, math.prod(shape))
    return Tensor(
        shape, dtype, values, name, is_rescaled=is_rescaled, origin=Origin((part,)),
        is_constant=not may_hold_weights(dtype) or (not shape and not name),
        is_external=is_hidden or (proto.data_location == onnx.TensorProto.EXTERNAL and bool(proto.external_data)),
    )  # fmt: skip


def is_given_name(name: str) -> bool:
    """Return True for a name that a person gave, and False for one that an exporter made up."""
    return bool(_PATH.fullmatch(name)) and ("." in name or not (_MADE_UP.fullmatch(name) or ops.has_no_products(name)))


def _array(proto: Any) -> Any:
    """Return a tensor's values. The usual case is read directly, in a quarter of the time that onnx takes."""
    if (dtype := _PLAIN_TYPES.get(proto.data_type)) and (data := proto.raw_data):
        return np.frombuffer(data, dtype).reshape(proto.dims[:])
    return onnx.numpy_helper.to_array(proto)


def is_table(values: Any, allows_rounding: bool) -> bool:
    """Return True for floats that training does not give: a mask, or an exact 0 or 1 among other values.

    With `allows_rounding`, a 1 among numbers of half precision counts only if all of them are sixteenths.
    """
    if not values.size or float(values.item(values.argmin())) < MASKED_BELOW:
        return True
    if np.count_nonzero(values) == values.size and not np.count_nonzero(values == 1):
        return False
    with np.errstate(all="ignore"):
        numbers = values.astype(np.float64)
        if numbers.min() == numbers.max():
            return False
        is_half = not (np.frexp(numbers)[0] * 2**11 % 1).any()  # also after a cast to float32
        is_rounded = allows_rounding and is_half and (numbers * 16 % 1).any()
    return bool(not is_rounded or (numbers == 0).any())


def form_of(proto: Any) -> Form:
    return tuple(proto.dims[:]), proto.data_type


def computed(values: Any, is_constant: bool = True) -> Tensor:
    """Return a tensor that the graph works out. It is a constant unless a weight may have gone into it."""
    array = np.asarray(values)
    dtype = onnx.TensorProto.STRING if array.dtype.kind in "OSU" else onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    origin = Origin((StoredTensor(array.shape, array, parameters=0 if is_constant else array.size),))
    return Tensor(array.shape, dtype, array, is_computed=True, is_constant=is_constant, origin=origin)


@cache
def is_known_dtype(dtype: int) -> bool:
    """Return False for a type that is newer than the installed onnx."""
    return dtype in onnx.TensorProto.DataType.values()


@cache
def may_hold_weights(dtype: int) -> bool:
    return "float" in (name := dtype_name(dtype)) or name in _WEIGHT_INTEGERS or not is_known_dtype(dtype)


@cache
def dtype_name(dtype: int) -> str:
    name = str(onnx.TensorProto.DataType.Name(dtype)).lower() if is_known_dtype(dtype) else f"type {dtype}"
    return _DTYPES.get(name, name)
