"""What graphdiff knows about ops. Readers map their spellings onto these names, and all later steps ask here."""

import re
from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from graphdiff.graph import multiply_adds
from graphdiff.graph.model import Node


class Family(StrEnum):
    """Ops of one family could stand in for each other."""

    ACTIVATION = "activation"
    NORMALIZATION = "normalization"
    LINEAR_MAP = "linear map"
    POOLING = "pooling"


class OpSpec(NamedTuple):
    family: Family | None = None
    commutative: bool = False
    defaults: Mapping[str, str] = MappingProxyType({})


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Single ops that some step looks for.
ADD, SUB, MUL, DIV, CAT, STACK = "add", "sub", "mul", "div", "cat", "stack"
LINEAR, CONV, CONV_TRANSPOSE, BMM, EMBEDDING = "linear", "conv", "conv_transpose", "bmm", "embedding"
RESHAPE, SLICE, CAST, COPY, DETACH = "reshape", "slice", "cast", "copy", "detach"
ONE_HOT, OPAQUE, IDENTITY = "one_hot", "opaque", "identity"
SOFTMAX, MEAN, DROPOUT, ELU, CELU = "softmax", "mean", "dropout", "elu", "celu"
POW, SQUARE, SQRT, RSQRT, VAR, STD = "pow", "square", "sqrt", "rsqrt", "var", "std"
NEG, TANH, CLAMP, RELU, RELU6, GLU = "neg", "tanh", "clamp", "relu", "relu6", "glu"
MATMUL, EINSUM, PERMUTE, MASKED_FILL, WHERE = "matmul", "einsum", "permute", "masked_fill", "where"
LAYER_NORM, RMS_NORM, BATCH_NORM, GROUP_NORM = "layer_norm", "rms_norm", "batch_norm", "group_norm"
FUSED_ATTENTION, ATTENTION_LAYER = "attention", "multi_head_attention"
AS_COMPLEX, AS_REAL = "view_as_complex", "view_as_real"
INTERPOLATE, GRID_SAMPLE = "interpolate", "grid_sample"
ITEM = "item"  # picks one of a call's several results
CONSTANT = "constant"  # a tensor that is neither an input, registered with the model, nor made during the run

# Settings of exported models that some step looks for.
OPEN_SIZES, QUANTIZED = "dynamic sizes", "quantized"
SCALES, MASK_VALUES, SIZE_LIMITS, ADDEND = "scales", "mask values", "size limits", "added operand"
CAST_THROUGH, CUT, FUSED_OPS = "cast through", "cut", "fused ops"
QUANTISER, PACKED = "quantiser", "packed"  # how a snapshot's weight was quantised, and its value for a kernel's own
TREES, TREE_DEPTH, CLASSES = "trees", "depth", "classes"
FROM_ZERO = " from 0"  # ends the value of QUANTIZED if the range holds no negative number

# These ops move no numbers, and their count varies with the PyTorch version and the memory layout.
LAYOUT = _names("view clone expand alias squeeze unsqueeze as_strided copy")

ACTIVATIONS = _names(
    """relu relu6 gelu silu mish tanh sigmoid elu celu selu leaky_relu prelu rrelu rrelu_with_noise hardtanh
    hardswish hardsigmoid softplus softsign log_sigmoid threshold glu hardshrink softshrink tanhshrink"""
)
ACTIVATION_STEPS = ACTIVATIONS | _names("add sub mul div pow erf exp neg clamp")

NORMS = _names("batch_norm layer_norm group_norm instance_norm rms_norm sync_batch_norm local_response_norm")
NORMS_WITH_STATISTICS = _names("batch_norm instance_norm")

# A norm that is written out by hand has one of these.
NORM_PARTS = _names("rsqrt sqrt norm var std var_mean normalize")
NORM_STEPS = NORM_PARTS | _names("add sub mul div pow square mean cast")

JOINS = _names("add cat")
CONCATENATIONS = _names("cat stack")
SPLITS = _names("split split_with_sizes tensor_split chunk unbind")

# With one of these in the place of a join, both paths still get through.
BLENDS = JOINS | _names("sub lerp addcmul addcdiv stack")

CONVOLUTIONS = _names("conv conv_transpose")

# Two of these in a row, with nothing non-linear between, can do no more than one.
LINEAR_MAPS = CONVOLUTIONS | {LINEAR}

# These ops have weights, whether or not a graph shows them.
WEIGHTED = (
    LINEAR_MAPS
    | NORMS
    | _names(
        "embedding embedding_bag bilinear multi_head_attention lstm gru rnn depthwise_conv separable_conv einsum_dense"
    )
)

PRODUCTS = _names("matmul bmm baddbmm einsum")

# These ops only pick, rearrange or rescale values, so they do not keep two linear maps apart.
PASS_THROUGH = LAYOUT | _names(
    "transpose permute reshape flatten unflatten contiguous dropout dropout2d cast select slice item"
)

# The results of these ops hold values of their first operand, and no others.
REARRANGING = LAYOUT | _names(
    "transpose T mT t permute reshape cast select slice narrow split chunk unbind item flip roll"
)

CLAMPS = _names("clamp clamp_min clamp_max")
VECTOR_NORMS = _names("norm linalg_norm linalg_vector_norm")

# These ops act only on values that a run may never meet.
GUARDS = CLAMPS | _names("nan_to_num isnan isinf isfinite hardtanh relu6 threshold maximum minimum gt ge lt le")

# These settings act only in training.
TRAINING_SETTINGS = _names("p dropout dropout_p momentum training train padding_idx scale_grad_by_freq sparse")

# In routed experts, the routing decides the values of these settings.
ROUTED_SETTINGS = _names("index at split_size split_sizes split_size_or_sections start length")

LOOK_UPS = _names("embedding embedding_bag")
CLASS_LOSSES = _names("cross_entropy nll_loss")
COMPARISONS = _names("eq ne gt ge lt le")
EQUALITY_TESTS = _names("eq ne")
MASK_TESTS = COMPARISONS | _names("cast rsub logical_not")

# The values of the operands decide how many rows these ops return.
SIZED_BY_VALUES = _names("nonzero argwhere masked_select unique unique_consecutive nms")

RECURRENT = _names("lstm gru rnn rnn_tanh rnn_relu")

NORMAL_DRAWS, UNIFORM_DRAWS = _names("randn normal"), _names("rand uniform bernoulli")
_OTHER_DRAWS = _names(
    """randint randint_like random randperm multinomial exponential gumbel_softmax poisson standard_gamma
    sample_dirichlet"""
)
DRAWS = NORMAL_DRAWS | UNIFORM_DRAWS | _OTHER_DRAWS

# These ops exchange tensors between ranks.
COLLECTIVES = _names("all_reduce broadcast all_gather reduce_scatter all_to_all")

# These ops write into their first operand, whose shape they keep.
SCATTERS = _names("assign update index_add index_copy index_put masked_scatter scatter scatter_add scatter_reduce")

ATTENTION = _names("attention softmax multi_head_attention")

# A parameter that one of these reads is a plain operand, and does not make it a layer.
NO_LAYERS = _names("add sub mul div cat stack expand repeat reshape slice")

# These ops read a table of positions.
TABLE_READERS = _names("embedding add slice")

# The weight of these ops lists the input width before the output width.
INPUT_FIRST = _names("embedding conv_transpose")

# The ops that the patterns in `graph.idioms` accept in one place.
SHAPING = LAYOUT | _names("transpose T mT permute reshape cast")  # between any two steps
HALVING = _names("item chunk split slice split_with_sizes")  # they take a part of a fused projection
ROTARY_PICKS = HALVING | _names("unbind narrow neg")
ROTARY_STEPS = ROTARY_PICKS | _names("mul add sub cat stack view_as_complex view_as_real")
RECIPROCALS = _names("reciprocal rdiv")
SQUEEZE_GATES = _names("sigmoid hardsigmoid")
EXPERT_CHOICES = _names("topk argmax max")
ROUTER_STEPS = _names("softmax sigmoid add mul div masked_fill softplus sqrt")
MASKING = _names("add masked_fill where")
ON_ATTENTION_OPERANDS = _names("mul div repeat repeat_interleave slice item unbind chunk split")
ON_ATTENTION_SCORES = MASKING | _names("mul div sub tanh clamp maximum max cat")
ON_ATTENTION_WEIGHTS = _names("dropout item mul masked_fill nan_to_num slice")

# The ops whose FLOPs are counted.
MULTIPLY_ADDS: dict[str, multiply_adds.Formula] = {
    **dict.fromkeys(_names("linear matmul bmm mv dot vdot inner scaled_mm int_mm"), multiply_adds.product),
    **dict.fromkeys(_names("addmm baddbmm addmv"), multiply_adds.added_product),
    **dict.fromkeys(RECURRENT, multiply_adds.recurrence),
    **dict.fromkeys(_names("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"), multiply_adds.recurrent_cell),
    CONV: multiply_adds.convolution,
    CONV_TRANSPOSE: multiply_adds.transposed_convolution,
    FUSED_ATTENTION: multiply_adds.attention,
    "multi_head_attention": multiply_adds.projected_attention,
    "addbmm": multiply_adds.summed_products,
    "bilinear": multiply_adds.bilinear,
    "einsum": multiply_adds.einsum,
    "grouped_mm": multiply_adds.grouped_product,
    "linalg_matmul": multiply_adds.product,
    "linalg_vecdot": multiply_adds.broadcast_dot,
    "tensordot": multiply_adds.tensor_product,
}

# The results of these ops take no memory of their own.
VIEWS = (REARRANGING - _names("cast clone copy flip roll")) | _names(
    """detach constant vmap movedim moveaxis diagonal split_with_sizes tensor_split view_as_real view_as_complex
    real imag"""
)

GIVE_TRUTH = COMPARISONS | _names(
    """greater greater_equal less less_equal not_equal isclose isnan isinf isposinf isneginf isfinite isin any all
    logical_not logical_and logical_or logical_xor"""
)
GIVE_INDICES = _names("arange argmax argmin argsort nonzero argwhere one_hot bucketize searchsorted randint randperm")
RANKINGS = _names("topk sort max min median kthvalue")  # their second result holds indices

SOFTMAXES = _names("softmax log_softmax softmin gumbel_softmax")
STEPS = _names("round floor ceil trunc sign sgn")  # their gradient is zero

# These ops pass a gradient only for some values.
GATES = frozenset[str]().union(
    GUARDS,
    RANKINGS,
    _names("relu hardsigmoid hardswish hardshrink softshrink rnn_relu amax amin"),
    _names("where masked_fill index index_select gather masked_select"),
)

# These ops hold no matrix product. The cost of an op that is neither here nor in MULTIPLY_ADDS is not known.
_WITHOUT_PRODUCTS = frozenset[str]().union(
    ACTIVATION_STEPS, NORMS, NORM_STEPS, BLENDS, PASS_THROUGH, REARRANGING, GUARDS, LOOK_UPS, CLASS_LOSSES, MASK_TESTS,
    SIZED_BY_VALUES, SCATTERS, NO_LAYERS, VIEWS, GIVE_TRUTH, GIVE_INDICES, RANKINGS, VECTOR_NORMS,
    _names(
        """softmax log_softmax softmin gumbel_softmax logsumexp logaddexp sum nansum prod cumsum cumprod cummax cummin
        amax amin aminmax std_mean count_nonzero bincount histc diff abs sign sgn reciprocal log log2 log10 log1p exp2
        expm1 erfc erfinv logit xlogy sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh sinc floor ceil round
        trunc frac fmod remainder mod floordiv floor_divide rfloordiv rdiv rtruediv rpow negative positive and or xor
        invert lshift rshift where masked_fill fill zero gather take take_along_dim index_select index_fill tril triu
        diag diag_embed tile repeat_interleave rot90 pad fold unfold interpolate grid_sample affine_grid pixel_shuffle
        pixel_unshuffle channel_shuffle meshgrid hstack vstack dstack outer ger polar complex angle conj zeros ones
        empty full eye linspace logspace tensor new_tensor as_tensor scalar_tensor rand randn randint_like normal
        uniform bernoulli multinomial exponential weight_norm broadcast_tensors cosine_similarity
        pairwise_distance kl_div pack_padded_sequence pad_packed_sequence pad_sequence roi_align
        padding_mask move_axes"""
    ),
)  # fmt: skip
_KINDS_WITHOUT_PRODUCTS = re.compile(
    r"\w*(pool|dropout)(\dd)?(_with_indices)?|(upsample|bitwise|special|binary_cross_entropy)\w*|[a-z1_]+_loss"
)

OPS: dict[str, OpSpec] = {
    **dict.fromkeys(ACTIVATIONS, OpSpec(Family.ACTIVATION)),
    **dict.fromkeys(NORMS, OpSpec(Family.NORMALIZATION)),
    **dict.fromkeys(CONVOLUTIONS, OpSpec(Family.LINEAR_MAP, defaults={"groups": "1"})),
    LINEAR: OpSpec(Family.LINEAR_MAP),
    BMM: OpSpec(Family.LINEAR_MAP),  # PyTorch may run a frozen linear layer as a batched product
    **dict.fromkeys(_names("add mul maximum minimum dot"), OpSpec(commutative=True)),
}

# The value of a setting that neither a node nor the graph's glossary lists.
_DEFAULTS = {
    **dict.fromkeys(
        _names("frozen unused keepdim is_causal ceil_mode bidirectional enable_gqa return_indices"), "False"
    ),
    **dict.fromkeys(_names("persistent weight_transposed track_running_stats"), "True"),
    **dict.fromkeys(_names("tied attn_mask key_padding_mask approximate"), "none"),
    **dict.fromkeys(_names("training train"), "as the mode"),
    "gradient": "kept",
    **dict.fromkeys((SIZE_LIMITS, MASK_VALUES, CAST_THROUGH), "none"),
    SCALES: "one for the tensor",
    "tensor arguments": "in order",
    "dim": "all",
    "padding_mode": "zeros",
    **dict.fromkeys(_names("dropout_p output_padding"), "0"),
}
_POOL, _UNKNOWN = OpSpec(Family.POOLING), OpSpec()


def spec(op: str | None) -> OpSpec:
    return OPS.get(op or "") or (_POOL if op and "pool" in op else _UNKNOWN)


def default_of(op: str | None, key: str) -> str | None:
    """Return the value that a setting has unless it is listed, or None if that is not known."""
    return spec(op).defaults.get(key) or _DEFAULTS.get(key)


def family(op: str | None) -> str | None:
    """Return the op's family, or the op itself if no other could stand in for it."""
    return spec(op).family or op


def has_no_products(op: str) -> bool:
    return op in _WITHOUT_PRODUCTS or bool(_KINDS_WITHOUT_PRODUCTS.fullmatch(op))


def may_have_weights(op: str) -> bool:
    """Return True for a layer, and for an unknown op, which is most often a whole module."""
    return op in WEIGHTED or not (has_no_products(op) or op in MULTIPLY_ADDS or op == IDENTITY)


def is_layout(node: Node) -> bool:
    return node.op in LAYOUT and len(node.inputs) == 1


def is_commutative(node: Node) -> bool:
    return OPS.get(node.op or "", _UNKNOWN).commutative and node.attr("alpha") in (None, "1")


def is_dropout(op: str | None) -> bool:
    return DROPOUT in (op or "")


def effect_in_training(node: Node) -> str:
    """Return what an op does only in training, as a dropout's rate or as "detach", or "" if it does nothing there."""
    if node.op == DETACH:
        return DETACH
    rate = node.attr("p" if is_dropout(node.op) else "dropout_p") or "0"
    return "" if rate == "0" else rate


def is_transposed_convolution(node: Node) -> bool:
    return node.op == CONV_TRANSPOSE or node.attr("transposed") == "True"


def is_upsampling(node: Node) -> bool:
    return is_transposed_convolution(node) or (node.op or "").startswith(("interpolate", "upsample", "pixel_shuffle"))


def keeps_linearity(node: Node) -> bool:
    """Return True if the op only rearranges, scales or shifts, as a batch norm does outside training."""
    if node.op in (MUL, DIV):
        return len(node.inputs) == 1
    return node.op in PASS_THROUGH or node.op in (ADD, "batch_norm", MEAN) or "avg_pool" in (node.op or "")


def is_resizing(op: str | None) -> bool:
    """Return True if the op's settings decide how long or wide its result is."""
    words = ("conv", "pool", "pad", "sample", "interpolate", "shuffle", "slice", "narrow", "index", "cat", "repeat")
    return any(word in (op or "") for word in words)
