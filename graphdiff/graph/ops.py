"""What graphdiff knows about ops, by their canonical names."""

from graphdiff.graph.model import Node


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They move no numbers, and their count varies with the PyTorch version and the memory layout.
LAYOUT = _names("view clone expand alias squeeze unsqueeze as_strided copy")

COMMUTATIVE = _names("add mul maximum minimum dot")

ACTIVATIONS = _names(
    """relu relu6 gelu silu mish tanh sigmoid elu celu selu leaky_relu prelu rrelu rrelu_with_noise hardtanh
    hardswish hardsigmoid softplus softsign log_sigmoid threshold glu hardshrink softshrink tanhshrink"""
)

NORMS = _names("batch_norm layer_norm group_norm instance_norm rms_norm sync_batch_norm local_response_norm")

# A norm that is written out by hand has one of these.
NORM_PARTS = _names("rsqrt sqrt norm var std var_mean normalize")

JOINS = _names("add cat")

# With one of these in the place of a join, both paths still get through.
BLENDS = JOINS | _names("sub lerp addcmul addcdiv stack")

# Two of these in a row, with nothing non-linear between, can do no more than one.
LINEAR_MAPS = _names("linear conv conv_transpose")

# They only pick, rearrange or rescale values, so they do not keep two linear maps apart.
PASS_THROUGH = LAYOUT | _names(
    "transpose permute reshape flatten unflatten contiguous dropout dropout2d cast select slice item"
)

ATTENTION = _names("attention softmax multi_head_attention")


def is_layout(node: Node) -> bool:
    return node.op in LAYOUT and len(node.inputs) == 1


def is_commutative(node: Node) -> bool:
    return node.op in COMMUTATIVE and node.attr("alpha") in (None, "1")


def keeps_linearity(node: Node) -> bool:
    """Batch norm counts, since outside training it only scales and shifts."""
    if node.op in ("mul", "div"):
        return len(node.inputs) == 1
    return node.op in PASS_THROUGH or node.op in ("add", "batch_norm", "mean") or "avg_pool" in (node.op or "")


def is_resizing(op: str | None) -> bool:
    """Whether the op's settings decide how long or wide its result is."""
    words = ("conv", "pool", "pad", "sample", "interpolate", "shuffle", "slice", "narrow", "index", "cat", "repeat")
    return any(word in (op or "") for word in words)


def family(op: str | None) -> str | None:
    """The kind of op that could stand in for this one."""
    if op in ACTIVATIONS:
        return "activation"
    if op in NORMS:
        return "normalization"
    if op in LINEAR_MAPS or op == "bmm":  # PyTorch may run a frozen linear layer as a batched product
        return "linear map"
    return "pooling" if op and "pool" in op else op
