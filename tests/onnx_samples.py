"""Small ONNX models, for the tests of everything around their translation."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, parser


def weight(name, *shape, dtype="float32"):
    return numpy_helper.from_array(np.random.default_rng(0).normal(0, 9, shape).astype(dtype), name)


def parsed(body, given="float[2,4] x", gives="float[2,4] y", opset=18, more="", **tensors):
    """A model in onnx's text syntax. Each keyword is an initialiser; `__` in its name stands for a dot."""
    domains = '"mine": 1, "com.microsoft": 1, "ai.onnx.ml": 1'
    text = f'<ir_version: 10, opset_import: ["": {opset}, {domains}]> model ({given}) => ({gives}) {body} {more}'
    model = parser.parse_model(text)
    for name, values in tensors.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name.replace("__", ".")))
    for node in model.graph.node:
        node.input[:] = [name.replace("__", ".") for name in node.input]
    return model


def network(activation="Relu", width=80):
    nodes = [
        helper.make_node("MatMul", ["x", "first.weight"], ["a"]),
        helper.make_node(activation, ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "last.weight"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 64]) for name in "xy")
    graph = helper.make_graph(
        nodes, "net", [x], [y], [weight("first.weight", 64, width), weight("last.weight", width, 64)]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


RELU, TANH, WIDER = (model.SerializeToString() for model in (network(), network("Tanh"), network(width=96)))
