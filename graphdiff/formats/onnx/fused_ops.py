"""Write the fused ops of ONNX Runtime as the standard ops that they stand for.

SkipLayerNormalization(x, skip, weight, bias)        is        LayerNormalization(Add(x, skip), weight, bias)

An op with an attribute, an operand or a result that its steps would not account for stays as it is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx

from graphdiff.formats.onnx.conventions import MOVE_AXES, NUMBER_LIKE, PADDING_MASK, contrib_defaults
from graphdiff.formats.onnx.functions import set_own_opset

_OPSET = 23  # the first in which every step is an op
_PLAIN_ACTIVATIONS = (b"Relu", b"Tanh", b"Sigmoid")
_ACTIVATION_SETTINGS = {b"LeakyRelu": ("alpha",), b"HardSigmoid": ("alpha", "beta")}


class _NotWrittenOutError(Exception):
    """The op is used in a way that its steps do not cover."""


class _Steps:
    """The nodes that replace one fused op. They bear its name, and so stay in its module."""

    def __init__(self, node: Any) -> None:
        self.fused, self.nodes = node, list[Any]()
        self._defaults = contrib_defaults(f"{node.domain}.{node.op_type}")
        self._unread = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}

    def attribute(self, name: str, default: Any = None) -> Any:
        return self._unread.pop(name, self._defaults.get(name, default))

    def has_unread_attributes(self) -> bool:
        return any(value != self._defaults.get(name) for name, value in self._unread.items())

    def operands(self, count: int) -> list[str]:
        """Return the op's first operands, with "" for each that is left out."""
        if any(self.fused.input[count:]):
            raise _NotWrittenOutError
        return [*self.fused.input, *[""] * count][:count]

    def op(self, op: str, *operands: str, **attributes: Any) -> str:
        domain, _, name = op.rpartition(".")
        result = f"{self.fused.output[0]} step {len(self.nodes)}"
        node = onnx.helper.make_node(
            name, [own for own in operands if own], [result], self.fused.name, None, domain, **attributes
        )
        node.metadata_props.extend(self.fused.metadata_props)
        set_own_opset(node, _OPSET)
        self.nodes.append(node)
        return result

    def integers(self, values: int | list[int]) -> str:
        return self.op("Constant", value=onnx.numpy_helper.from_array(np.array(values, np.int64)))

    def number(self, value: float, like: str) -> str:
        return self.op(NUMBER_LIKE, self.op("Constant", value_float=value), like)

    def plus(self, data: str, other: str) -> str:
        return self.op("Add", data, other) if other else data

    def times(self, data: str, factor: float) -> str:
        return data if factor == 1 else self.op("Mul", data, self.number(factor, data))


_Results = list[str | None]  # None for a result that has no steps


def _matmul(steps: _Steps) -> _Results:
    sides = []
    for side, operand in zip("AB", steps.operands(2), strict=True):
        moves = {"batch": steps.attribute(f"transBatch{side}"), "last": steps.attribute(f"trans{side}")}
        sides.append(steps.op(MOVE_AXES, operand, **moves) if any(moves.values()) else operand)
    return [steps.times(steps.op("MatMul", *sides), steps.attribute("alpha"))]


def _gemm(steps: _Steps) -> _Results:
    own = {name: steps.attribute(name) for name in ("alpha", "beta", "transA", "transB")}
    settings = [steps.attribute(f"activation_{name}") for name in ("alpha", "beta")]
    return [_activated(steps, steps.op("Gemm", *steps.operands(3), **own), [s for s in settings if s is not None])]


def _conv(steps: _Steps) -> _Results:
    *operands, addend = steps.operands(4)
    own = {
        name: steps.attribute(name) for name in ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
    }
    total = steps.plus(steps.op("Conv", *operands, **own), addend)
    return [_activated(steps, total, steps.attribute("activation_params", []))]


def _activated(steps: _Steps, data: str, settings: list[float]) -> str:
    name = steps.attribute("activation")
    if name is None:
        return data
    if name == b"Clip" and len(settings) == 2:
        return steps.op("Clip", data, *(steps.number(limit, data) for limit in settings))
    keys = () if name in _PLAIN_ACTIVATIONS else _ACTIVATION_SETTINGS.get(name)
    if keys is None or len(keys) != len(settings):
        raise _NotWrittenOutError
    return steps.op(name.decode(), data, **dict(zip(keys, settings, strict=True)))


def _gelu(steps: _Steps) -> _Results:
    approximate = "tanh" if steps.fused.op_type == "FastGelu" else "none"
    return [steps.op("Gelu", steps.plus(*steps.operands(2)), approximate=approximate)]


def _quick_gelu(steps: _Steps) -> _Results:
    (data,) = steps.operands(1)
    return [steps.op("Mul", data, steps.op("Sigmoid", steps.times(data, steps.attribute("alpha"))))]


def _norm(steps: _Steps) -> _Results:
    op = "LayerNormalization" if steps.fused.op_type == "LayerNormalization" else "RMSNormalization"
    own = {name: steps.attribute(name) for name in ("axis", "epsilon", "stash_type")}
    return [steps.op(op, *steps.operands(3), **own)]


def _skip_norm(steps: _Steps) -> _Results:
    is_centred = steps.fused.op_type == "SkipLayerNormalization"
    data, skip, *weights, bias = steps.operands(5 if is_centred else 4)
    total = steps.plus(steps.plus(data, bias), skip)
    op = "LayerNormalization" if is_centred else "RMSNormalization"
    return [steps.op(op, total, *weights, epsilon=steps.attribute("epsilon")), None, None, total]


def _embeddings(steps: _Steps) -> _Results:
    tokens, segments, token_table, position_table, segment_table, weight, bias, mask, positions = steps.operands(9)
    total = steps.op("Gather", token_table, tokens)
    if segments:
        total = steps.plus(total, steps.op("Gather", segment_table, segments))
    if not positions:
        length = steps.op("Gather", steps.op("Shape", tokens), steps.integers(1))
        positions = steps.op("Range", steps.integers(0), length, steps.integers(1))
        positions = steps.op("Unsqueeze", positions, steps.integers([0]))
    total = steps.plus(total, steps.op("Gather", position_table, positions))
    lengths = steps.op("ReduceSum", mask, steps.integers([1]), keepdims=0) if mask else None
    return [steps.op("LayerNormalization", total, weight, bias, epsilon=steps.attribute("epsilon")), lengths, total]


def _packed_attention(steps: _Steps) -> _Results:
    data, weight, bias, mask, past, addend = steps.operands(6)
    if past or len(set(steps.attribute("qkv_hidden_sizes", []))) > 1:
        raise _NotWrittenOutError
    packed = steps.plus(steps.op("MatMul", data, weight), bias)
    width = steps.op("Div", steps.op("Shape", packed, start=2), steps.integers([3]))
    ends = [steps.op("Mul", width, steps.integers([part])) for part in range(4)]
    parts = [steps.op("Slice", packed, ends[part], ends[part + 1], steps.integers([2])) for part in range(3)]
    return [_attended(steps, parts, mask, addend)]


def _attended(steps: _Steps, parts: list[str], mask: str, addend: str) -> str:
    """Return the attention of a query, key and value whose heads lie side by side on the last axis."""
    split = steps.integers([0, 0, steps.attribute("num_heads", 1), -1])
    heads = [steps.op("Transpose", steps.op("Reshape", part, split), perm=[0, 2, 1, 3]) for part in parts]
    fill = steps.attribute("mask_filter_value")
    if mask:  # lengths or truth values, in one of five layouts
        mask = steps.op(PADDING_MASK, mask, value=fill)
    own = {"is_causal": steps.attribute("unidirectional"), "scale": steps.attribute("scale") or None}
    result = steps.op("Attention", *heads, steps.plus(mask, addend) if mask else addend, **own)
    return steps.op("Reshape", steps.op("Transpose", result, perm=[0, 2, 1, 3]), steps.integers([0, 0, -1]))


class _Fusion(NamedTuple):
    write: Callable[[_Steps], _Results]
    until: int | None = None  # the opset from which the op is a standard one


_FUSIONS = {
    "com.microsoft.FusedMatMul": _Fusion(_matmul),
    "com.microsoft.FusedGemm": _Fusion(_gemm),
    "com.microsoft.FusedConv": _Fusion(_conv),
    "com.microsoft.Gelu": _Fusion(_gelu),
    "com.microsoft.BiasGelu": _Fusion(_gelu),
    "com.microsoft.FastGelu": _Fusion(_gelu),
    "com.microsoft.QuickGelu": _Fusion(_quick_gelu),
    "com.microsoft.SkipLayerNormalization": _Fusion(_skip_norm),
    "com.microsoft.SkipSimplifiedLayerNormalization": _Fusion(_skip_norm),
    "com.microsoft.EmbedLayerNormalization": _Fusion(_embeddings),
    "com.microsoft.Attention": _Fusion(_packed_attention),
    # The runtime puts these two in the standard domain.
    ".SimplifiedLayerNormalization": _Fusion(_norm),
    ".LayerNormalization": _Fusion(_norm, until=17),
}


def written_out(model: Any) -> tuple[Any, set[str]]:
    """Return the model with steps in the place of its fused ops, and the names of those. It is not modified."""
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 1)
    fusions = {name: fusion for name, fusion in _FUSIONS.items() if not fusion.until or opset < fusion.until}
    names = set[str]()
    ops = {name.rpartition(".")[2] for name in fusions}
    if not any(node.op_type in ops and f"{node.domain}.{node.op_type}" in fusions for node in model.graph.node):
        return model, names
    read = {name for node in model.graph.node for name in node.input} | {given.name for given in model.graph.output}
    has_bodies = any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute)
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.node[:]
    for node in model.graph.node:
        fusion = fusions.get(f"{node.domain}.{node.op_type}")
        steps = _steps_of(node, fusion, set(node.output) if has_bodies else read) if fusion and node.output else None
        copy.graph.node.extend(steps or [node])
        names.update([node.op_type] if steps else [])
    return copy, names


def _steps_of(node: Any, fusion: _Fusion, read: set[str]) -> list[Any] | None:
    steps = _Steps(node)
    try:
        results = dict(zip(node.output, fusion.write(steps), strict=False))
    except _NotWrittenOutError:
        return None
    needed = [name for name in node.output if name and name in read]
    if steps.has_unread_attributes() or not all(map(results.get, needed)):
        return None
    return steps.nodes + [onnx.helper.make_node("Identity", [results[name] or ""], [name]) for name in needed]
