"""Quantised ops of ONNX Runtime, weights that are used again, and tree ensembles."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_samples import parsed

import graphdiff

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def whole(*shape, dtype="int8"):
    return RANDOM.integers(0, 99, shape).astype(dtype)


def told(old, new):
    report = graphdiff.diff(old, new).to_dict()
    return [finding["title"] for finding in report["findings"]], report


def lstm(op, scales="", **weights):
    body = f"{{ h = {op}<hidden_size = 3>(x, w, r, b{scales}) y = Relu(h) }}"
    model = parsed(body, "float[5,2,4] x", "float[5,1,2,3] y", b=floats(1, 24), **weights)
    model.graph.node[0].name = "/rnn/LSTM"
    return model


def table(call, **weights):
    return parsed(f"{{ h = {call} y = Relu(h) }}", "int64[2] x", "float[2,32] y", **weights)


def linear(body, **weights):
    return parsed(f"{{ {body} }}", b=floats(4), **weights)


PLAIN_LINEAR = linear("h = MatMul(x, w) y = Add(h, b)", w=floats(4, 4))
QUANTISED = {"w": whole(4, 4), "s": np.float32(0.1), "z": np.int8(0)}
BLOCKS = {"w": whole(6, 16, dtype="uint8"), "s": floats(6, 2)}
ROUNDED = "q, t, o = DynamicQuantizeLinear(x)"
PAIRS = {
    "LSTM": (
        lstm("LSTM", w=floats(1, 12, 4), r=floats(1, 12, 3)),
        lstm(
            "com.microsoft.DynamicQuantizeLSTM", ", , , , , s, z, s, z",
            w=whole(1, 4, 12), r=whole(1, 3, 12), s=floats(1), z=whole(1),
        ),
        "int8", 108, 84 + 24 * 4,
    ),
    "4-bit table": (
        table("Gather(w, x)", w=floats(6, 32)),
        table("com.microsoft.GatherBlockQuantized<block_size = 16>(w, x, s)", **BLOCKS),
        "int4", 192, 96,
    ),
    "fused with its rounding": (
        PLAIN_LINEAR, linear("y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)", **QUANTISED), "int8", 20, 32
    ),
    "fused with its scaling": (
        PLAIN_LINEAR,
        linear(f"{ROUNDED} y = com.microsoft.MatMulIntegerToFloat(q, w, t, s, o, z, b)", **QUANTISED),
        "int8", 20, 32,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("old", "new", "dtype", "count", "size"), PAIRS.values(), ids=PAIRS)
def test_a_quantised_op_is_the_layer_that_it_computes(old, new, dtype, count, size):
    titles, report = told(old, new)
    assert titles == [f"weights quantised to {dtype}"]
    assert report["parameters"] == {"old": count, "new": count} and report["costs"]["parameter_bytes"]["new"] == size
    assert all(report["costs"][name]["old"] == report["costs"][name]["new"] for name in ("flops", "activation_bytes"))


@pytest.mark.parametrize(("second", "count"), [("/fc_1/MatMul", 16), ("/other/MatMul", 32)])
def test_the_copy_for_a_second_call_of_a_layer_does_not_count(second, count):
    model = parsed("{ w_2 = Identity(w_1) h = MatMul(x, w_1) y = MatMul(h, w_2) }", w_1=floats(4, 4))
    model.graph.node[1].name, model.graph.node[2].name = "/fc/MatMul", second
    assert told(model, model)[1]["parameters"]["new"] == count


@pytest.mark.parametrize("is_stored_in_each", [False, True])
def test_a_weight_that_both_branches_read_counts_once(is_stored_in_each):
    branches = (
        f"{name}_branch = {name} () => (float[2,4] {name}_y) {{ {name}_h = MatMul(x, w) {name}_y = {op}({name}_h) }}"
        for name, op in (("then", "Relu"), ("else", "Tanh"))
    )
    model = parsed(f"{{ y = If(c) <{', '.join(branches)}> }}", "float[2,4] x, bool c", w=floats(4, 4))
    if is_stored_in_each:
        weight = model.graph.initializer.pop()
        for branch in model.graph.node[0].attribute:
            branch.g.initializer.append(weight)
    assert told(model, model)[1]["parameters"]["new"] == 16


def forest(depths, classes=2, **settings):
    """Trees in which each split has a leaf on one side."""
    nodes = [
        (tree, node, node % 2 == 0 and node < 2 * depth)
        for tree, depth in enumerate(depths)
        for node in range(2 * depth + 1)
    ]
    trees, ids, _ = zip(*nodes, strict=True)
    leaf_trees, leaves, _ = zip(*(node for node in nodes if not node[2]), strict=True)
    node = helper.make_node(
        "TreeEnsembleClassifier", ["x"], ["label", "scores"], domain="ai.onnx.ml",
        nodes_treeids=trees, nodes_nodeids=ids, nodes_featureids=[0] * len(ids), nodes_values=[0.3 + n for n in ids],
        nodes_modes=["BRANCH_LEQ" if splits else "LEAF" for *_, splits in nodes],
        nodes_truenodeids=[(n + 1) * splits for _, n, splits in nodes],
        nodes_falsenodeids=[(n + 2) * splits for _, n, splits in nodes],
        class_treeids=leaf_trees, class_nodeids=leaves, class_ids=[n % classes for n in leaves],
        class_weights=[0.1 + n for n in leaves], classlabels_int64s=range(classes), **settings,
    )  # fmt: skip
    x, scores = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, size]) for n, size in (("x", 4), ("scores", classes))
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(helper.make_graph([node], "forest", [x], [scores]), opset_imports=opsets)


@pytest.mark.parametrize(
    ("new", "title"),
    [
        (forest([2, 5, 1]), "tree ensemble: 2 → 3 trees, depth 3 → 5, 2 classes"),
        (forest([2, 3], classes=3), "tree ensemble: 2 trees, depth 3, 2 → 3 classes"),
        (forest([3, 3]), "tree ensemble with other splits: 2 trees, depth 3, 2 classes"),
    ],
)
def test_a_tree_ensemble_is_told_by_trees_depth_and_classes(new, title):
    assert told(forest([2, 3]), new)[0] == [title]


def test_a_tree_ensemble_keeps_its_other_settings():
    assert any("SOFTMAX" in title for title in told(forest([2]), forest([2, 3], post_transform="SOFTMAX"))[0])
