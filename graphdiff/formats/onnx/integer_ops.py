"""Write an op on quantised numbers as the steps that it stands for, so that both quantised formats read alike.

QLinearAdd(a, scale, zero, b, …)      becomes      DequantizeLinear, DequantizeLinear, Add, QuantizeLinear
"""

from typing import Any

from onnx import TensorProto
from onnx.helper import make_node

_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
# For each op: the plain op, the places of its quantised operands, that of its result's scale, and that of its bias.
# A scale and a zero point follow each quantised operand.
_LAYOUTS: dict[tuple[str, str], tuple[str, tuple[int, ...], int, int | None]] = {
    ("", "QLinearConv"): ("Conv", (0, 3), 6, 8),
    ("", "QLinearMatMul"): ("MatMul", (0, 3), 6, None),
    ("com.microsoft", "QGemm"): ("Gemm", (0, 3), 7, 6),
    **{("com.microsoft", f"QLinear{op}"): (op, (0, 3), 6, None) for op in ("Add", "Mul")},
    **{("com.microsoft", f"QLinear{op}"): (op, (0,), 3, None) for op in _UNARY},
    ("com.microsoft", "QLinearConcat"): ("Concat", (), 0, None),
    ("com.microsoft", "QLinearWhere"): ("Where", (1, 4), 7, None),
}
_FUSED_PRODUCTS = (("com.microsoft", "DynamicQuantizeMatMul"), ("com.microsoft", "MatMulIntegerToFloat"))
OP_TYPES = frozenset(op for _, op in (*_LAYOUTS, *_FUSED_PRODUCTS))


def as_steps(node: Any, opset: int) -> list[Any]:
    """Return the nodes that stand for such an op, and none for any other."""
    if (key := (node.domain, node.op_type)) in _FUSED_PRODUCTS and node.output:
        return _product_steps(node)
    layout = _LAYOUTS.get(key)
    if not layout or not node.output:
        return []
    own = {a.name: a.i for a in node.attribute if a.name in ("channels_last", "opset")}
    if own.get("channels_last") or (own.get("opset", opset) < 13) != (opset < 13):
        return []
    (op, places, result_place, bias_place), result = layout, node.output[0]
    names = [*node.input, *[""] * 9]
    is_transposed = any(a.name == "transB" and a.i for a in node.attribute)
    axis = 0 if op == "Conv" or is_transposed else 1
    quantised = [names[place : place + 3] for place in places or range(2, len(node.input), 3)]
    if bias_place and names[bias_place]:
        quantised.append([names[bias_place], names[4]])
    steps = [
        make_node("DequantizeLinear", operands, [f"{result} operand {n}"], axis=axis if n == 1 else 0)
        for n, operands in enumerate(quantised)
    ]
    operands = (names[:1] if op == "Where" else []) + [step.output[0] for step in steps]
    scale, zero = names[result_place : result_place + 2]
    plain = make_node(op, operands, [f"{result} unrounded" if scale else result], node.name)
    plain.attribute.extend(attribute for attribute in node.attribute if attribute.name not in own)
    plain.metadata_props.extend(entry for entry in node.metadata_props if entry.key.startswith("pkg."))
    steps.append(plain)
    if scale:
        steps.append(make_node("QuantizeLinear", [plain.output[0], scale, zero], [result]))
    return steps


def _product_steps(node: Any) -> list[Any]:
    """Return the steps of a dynamically quantised linear layer, which ONNX Runtime fuses into one op."""
    names, result, steps = [*node.input, *[""] * 7], node.output[0], list[Any]()

    def step(op: str, *operands: str, **attributes: Any) -> str:
        steps.append(make_node(op, operands, [f"{result} step {len(steps)}"], node.name, **attributes))
        steps[-1].metadata_props.extend(entry for entry in node.metadata_props if entry.key.startswith("pkg."))
        return str(steps[-1].output[0])

    if node.op_type == "DynamicQuantizeMatMul":
        data, weight, weight_scale, weight_zero, bias = names[:5]
        data, scale, zero = step("DynamicQuantizeLinear", data), f"{result} scale", f"{result} zero point"
        steps[0].output.extend([scale, zero])
    else:
        data, weight, scale, weight_scale, zero, weight_zero, bias = names[:7]
    product = step("Cast", step("MatMulInteger", data, weight, zero, weight_zero), to=TensorProto.FLOAT)
    scaled = step("Mul", product, step("Mul", scale, weight_scale))
    if bias:
        step("Add", scaled, bias)
    steps[-1].output[0] = result
    return steps
