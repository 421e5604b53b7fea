"""What an op's schema does not say: the behaviour of old opsets, and which operands and attributes are trained."""

import re
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace

from graphdiff.formats.onnx.call import OnnxCall, TensorType, Value
from graphdiff.formats.onnx.summaries import exact_text
from graphdiff.formats.onnx.tensors import Tensor, computed
from graphdiff.formats.onnx.trees import ensemble_settings

# Before the opset that added these attributes, the op behaved as with these values, which are not their defaults.
_ASYMMETRIC = {"coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}
_IMPLIED = {
    "Upsample": (11, _ASYMMETRIC),
    "Resize": (11, _ASYMMETRIC),
    "RoiAlign": (16, {"coordinate_transformation_mode": b"output_half_pixel"}),
}
_NO_LIMIT = 3.4e38  # the default limits of Clip before opset 11 are the ends of float32

# The places of the operands that hold tables of cosines and sines.
_ANGLE_TABLES = {
    "RotaryEmbedding": (1, 2),
    "com.microsoft.RotaryEmbedding": (2, 3),
    "com.microsoft.GroupQueryAttention": (7, 8),
}
_TAKES_QUANTISED = re.compile(r"com\.microsoft\.(Q[A-Z]|\w*(Quantize[dM]|Integer|Bnb|NBits))\w*")
_FITTED = re.compile(
    r"coefficients|intercepts|support_vectors|vectors_per_class|n_supports|rho|prob_[ab]|offset|scale|imputed_value_\w+"
    r"|(nodes|leaf|class|target|base|tree|membership)_\w+"
)

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_STANDARD_WITH_CONVENTIONS = frozenset([*_IMPLIED, *_ANGLE_TABLES, *_SOFTMAXES, "RMSNormalization", "Clip"])

# Steps of fused ops that no standard op covers, since they depend on their operand's rank or type.
MOVE_AXES, PADDING_MASK, NUMBER_LIKE = "graphdiff.MoveAxes", "graphdiff.PaddingMask", "graphdiff.NumberLike"

# ONNX Runtime's own ops have no schema in onnx. A test holds these to the installed runtime.
_GEMM = {"alpha": 1.0, "transA": 0, "transB": 0}
_EXPERTS = {
    "k": 1,
    "activation_type": b"relu",
    "activation_alpha": 1.0,
    "activation_beta": 0.0,
    "normalize_routing_weights": 0,
    "use_sparse_mixer": 0,
    "swiglu_fusion": 0,
    "swiglu_limit_after_activation": 0,
}
CONTRIB_DEFAULTS: dict[str, dict[str, Any]] = {
    "Attention": {"unidirectional": 0, "do_rotary": 0, "past_present_share_buffer": 0, "mask_filter_value": -1e4},
    "MultiHeadAttention": {"unidirectional": 0, "mask_filter_value": -1e4},
    "GroupQueryAttention": {
        "local_window_size": -1,
        "do_rotary": 0,
        "rotary_interleaved": 0,
        "softcap": 0.0,
        "causal": 1,
        "qk_output": 0,
        "smooth_softmax": -1,
        "sliding_window_cache": 0,
        "qk_norm_epsilon": 1e-6,
        "k_quant_type": b"NONE",
        "v_quant_type": b"NONE",
    },
    "RotaryEmbedding": {
        "interleaved": 0,
        "num_heads": 0,
        "rotary_embedding_dim": 0,
        "scale": 1.0,
        "is_packed_batching": 0,
    },
    "EmbedLayerNormalization": {"epsilon": 1e-12},
    "SkipLayerNormalization": {"epsilon": 1e-12},
    "SkipSimplifiedLayerNormalization": {"epsilon": 1e-12},
    "GroupNorm": {"channels_last": 1, "epsilon": 1e-5},
    "SkipGroupNorm": {"channels_last": 1, "epsilon": 1e-5},
    "QuickGelu": {"alpha": 1.702},
    "FusedGemm": {**_GEMM, "beta": 1.0},
    "FusedMatMul": {**_GEMM, "transBatchA": 0, "transBatchB": 0},
    "QGemm": _GEMM,
    "MatMulNBits": {"accuracy_level": 0, "bits": 4, "weight_prepacked": 0},
    "GatherBlockQuantized": {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
    "MoE": _EXPERTS,
    "QMoE": {**_EXPERTS, "expert_weight_bits": 4, "quant_type": b"int", "weights_prepacked": -1, "accuracy_level": 0},
}


def contrib_defaults(op: str) -> dict[str, Any]:
    domain, _, name = op.rpartition(".")
    return CONTRIB_DEFAULTS.get(name, {}) if domain == "com.microsoft" else {}


def apply_conventions(call: OnnxCall) -> None:
    """Write into the call what its op implies."""
    if call.op not in _STANDARD_WITH_CONVENTIONS and "." not in call.op:
        return
    if call.op == MOVE_AXES:
        _as_transpose(call)
    if call.op == NUMBER_LIKE and (like := call.operand(1)):
        call.op, call.results = "CastLike", [TensorType((), like.dtype or call.first.dtype)]
    if call.op == "RMSNormalization" and call.result.shape is None:  # onnx infers it only in a model of opset 23
        call.results = [TensorType(call.first.shape, call.first.dtype)]
    if call.op == PADDING_MASK:
        call.op, call.results = "PaddingMask", [TensorType(None, onnx.TensorProto.FLOAT)]
    until, implied = _IMPLIED.get(call.op, (0, {}))
    if call.opset < until:
        call.attributes |= implied
    is_old_softmax = call.op in _SOFTMAXES and call.opset < 13
    if is_old_softmax and call.first.shape is None and call.attributes["axis"] != -1:  # it may not be the last axis
        call.attributes["over"] = "all later axes"
    if call.op == "Clip":
        call.attributes = {
            name: limit
            for name, limit in call.attributes.items()
            if name not in ("min", "max") or abs(limit) < _NO_LIMIT
        }
    for place in _ANGLE_TABLES.get(call.op, ()):
        if isinstance(table := call.operand(place), Tensor):
            call.operands[place] = replace(table, is_constant=True)
    if _TAKES_QUANTISED.fullmatch(call.op):
        call.operands = list(map(_quantised_operand, call.operands))
    if call.op.startswith("ai.onnx.ml."):
        call.attributes |= ensemble_settings(call.op, call.attributes)
        for name in sorted(filter(_FITTED.fullmatch, call.attributes)):
            call.slots.append(name)
            call.operands.append(_fitted_tensor(name, call.attributes.pop(name)))


def _as_transpose(call: OnnxCall) -> None:
    """Move the first axis before the last one, or swap the last two, or both, as FusedMatMul does."""
    if len(shape := call.first.shape or ()) < 2:
        call.op, call.results = "MoveAxes", [TensorType(None, call.first.dtype)]
        return
    *axes, last = range(len(shape))
    axes = [*axes[1:], axes[0], last] if call.attributes["batch"] else [*axes, last]
    axes[-2:] = axes[:-3:-1] if call.attributes["last"] else axes[-2:]
    call.op, call.attributes = "Transpose", {"perm": axes}
    call.results = [TensorType(tuple(shape[axis] for axis in axes), call.first.dtype)]


def _quantised_operand(value: Value | None) -> Value | None:
    """Return an operand of an op on quantised numbers as a scale or as a weight, whatever its type."""
    if not isinstance(value, Tensor):
        return value
    if value.values is not None and value.values.size == 1:
        scales = frozenset([exact_text(value.values)])
        return Tensor(value.shape, value.dtype, name=value.name, scales=scales)
    return replace(value, is_constant=False, stored_as=value.dtype)


def _fitted_tensor(name: str, value: Any) -> Tensor:
    """Return an attribute that fitting a classical model sets, as a weight."""
    values = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    tensor = computed(values.astype(np.float32) if values.dtype == np.float64 else values, is_constant=False)
    origin = tensor.origin if tensor.is_float else tensor.origin.as_constant()  # the ids of nodes are no parameters
    return replace(tensor, values=None, name=name, is_computed=False, origin=origin)
