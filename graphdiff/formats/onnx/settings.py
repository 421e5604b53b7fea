"""ONNX's names for ops and attributes, in PyTorch's words. What is not listed keeps its own name."""

import zlib
from functools import cache, lru_cache
from typing import Any

import onnx

from graphdiff.formats import onnx_names
from graphdiff.formats.onnx.call import OnnxCall
from graphdiff.formats.onnx.conventions import contrib_defaults
from graphdiff.formats.onnx.summaries import preview, text
from graphdiff.formats.onnx.tensors import Tensor, dtype_name

# A linear layer and an embedding are found by their weights, so these are the ops' other uses.
_OPS = {"Gemm": "addmm", "Gather": "index_select", "GatherElements": "gather", "ScatterElements": "scatter"}
_OPS |= {"ScatterND": "index_put", "Transpose": "permute", "Trilu": "triu", "Tile": "repeat"}
_OPS |= {"ReduceL2": "linalg_vector_norm", "ReduceLogSumExp": "logsumexp"}
_KEYS = {
    "axis": "dim",
    "axes": "dim",
    "keepdims": "keepdim",
    "epsilon": "eps",
    "strides": "stride",
    "to": "dtype",
    "dilations": "dilation",
    "pads": "padding",
    "group": "groups",
    "kernel_shape": "kernel_size",
    "perm": "dims",
    "scales": "scale_factor",
    "sizes": "size",
    "constant_value": "value",
    "K": "k",
    "LeakyRelu alpha": "negative_slope",
}
# As operands these are settings, if they are fixed.
SETTING_SLOTS = frozenset(
    """axes axis pads split min max starts ends steps k K scales sizes roi shape repeats constant_value depth ratio
    training_mode max_output_boxes_per_class iou_threshold score_threshold M""".split()  # noqa: SIM905
)
_PER_AXIS = {"stride": 1, "dilation": 1, "padding": 0, "output_padding": 0, "kernel_size": None}
_SHOWN_BY_SHAPES = {"shape", "split", "num_outputs", "allowzero", "consumed_inputs"}
_ALWAYS_SHOWN = {"dim", "eps", "negative_slope", "mode"}


@lru_cache(maxsize=1024)
def op_name(op: str) -> str:
    return _OPS.get(op) or (op if "." in op else onnx_names.op_name(op))


def name_of(call: OnnxCall) -> str:
    kernel = call.attributes.get("kernel_shape") if "Pool" in call.op else None
    return op_name(call.op) + (f"{len(kernel)}d" if kernel else "")


@cache
def schema_of(op: str, opset: int, domain: str) -> Any:
    try:
        return onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def defaults_of(op: str, opset: int, domain: str = "") -> dict[str, Any]:
    attributes = schema.attributes.items() if (schema := schema_of(op, opset, domain)) else ()
    return {key: onnx.helper.get_attribute_value(a.default_value) for key, a in attributes if a.default_value.type}


def is_setting(slot: str, value: object) -> bool:
    """Return True if an operand is a known constant in a slot that PyTorch takes as a plain argument."""
    return slot in SETTING_SLOTS and isinstance(value, Tensor) and value.values is not None


def settings_of(call: OnnxCall, defaults: dict[str, str]) -> dict[str, str]:
    """Return the call's settings, except those at the newest opset's default, which are added to `defaults`."""
    if not call.attributes and "." not in call.op and SETTING_SLOTS.isdisjoint(call.slots):
        return {}
    given = {
        slot: call.setting(slot)
        for slot, value in zip(call.slots, call.operands, strict=True)
        if is_setting(slot, value)
    }
    usual, found = defaults_of(call.op, onnx.defs.onnx_opset_version()), {}
    for name, value in {**call.attributes, **given}.items():
        key = _KEYS.get(f"{call.op} {name}") or _KEYS.get(name, name) if "." not in call.op else name
        if value == [] or (name in _SHOWN_BY_SHAPES and "." not in call.op and call.result.shape is not None):
            continue
        told = setting_text(call, key, value)
        default = _PER_AXIS.get(key) if call.op.startswith("Conv") or "Pool" in call.op else None
        default = usual.get(name, default)
        if default is not None and key not in _ALWAYS_SHOWN:
            defaults[f"{name_of(call)} {key}"] = setting_text(call, key, default)
        if default is None or key in _ALWAYS_SHOWN or told != setting_text(call, key, default):
            found[key] = told
    if call.op == "AveragePool" and not {"padding", "auto_pad"} & found.keys():
        found.pop("count_include_pad", None)
    if call.op == "Pad" and found.get("value") == "0":
        del found["value"]
    for name, value in contrib_defaults(call.op).items():
        defaults[f"{call.op} {name}"] = text(value)
    return found


def setting_text(call: OnnxCall, key: str, value: Any) -> str:
    """Return an attribute's value as a snapshot would write it."""
    if isinstance(value, onnx.TensorProto):
        return _tensor_text(value)
    if "." in call.op:
        return text(value)
    if key == "dtype" and isinstance(value, int):
        return dtype_name(value)
    if key == "dim" and call.op not in ("Unsqueeze", "OneHot"):
        axes = [call.axis(axis) for axis in (value if isinstance(value, list) else [value])]
        value = sorted(axes) if call.op.startswith("Reduce") else axes
    if key == "padding" and isinstance(value, list) and value[: len(value) // 2] == value[len(value) // 2 :]:
        value = value[: len(value) // 2]
    if isinstance(value, list) and value and (len(value) == 1 or (key in _PER_AXIS and len(set(value)) == 1)):
        value = value[0]
    return str(bool(value)) if key in ("keepdim", "ceil_mode", "count_include_pad") else text(value)


def _tensor_text(proto: Any) -> str:
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        return f"a tensor {text(list(proto.dims))}"
    values = onnx.numpy_helper.to_array(proto)
    return text(values) if values.size < 1_000 else f"[{preview(values)}] {zlib.crc32(values.tobytes()):08x}"
