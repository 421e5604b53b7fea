"""A graph from `load` compares as its file does, until someone edits it."""

from pathlib import Path

import numpy as np
from helpers import titles
from onnx_samples import parsed

import graphdiff


def square_layer(transposes):
    weight = np.random.default_rng(0).normal(size=(4, 4)).astype("float32")
    return graphdiff.load(parsed(f"{{ y = Gemm<transB = {transposes}>(x, w) }}", w=weight))


def test_loaded_graphs_keep_the_values_of_their_files():
    assert titles(square_layer(0), square_layer(1)) == ["w: order of values as before → another"]


def test_an_edit_of_a_loaded_graph_counts():
    edited = square_layer(0)
    edited.nodes["output:y"]["name"] = "z"
    assert titles(square_layer(0), edited) != []


def test_a_loaded_graph_equals_what_an_earlier_release_stored():
    head = '<domain: "mine", opset_import: ["": 18]> f <a: float = 0.1> (a) => (b)'
    model = parsed("{ y = mine.f(x) }", more=head + " { b = LeakyRelu<alpha: float = @a>(a) }")
    assert titles(Path(__file__).parent / "stored_onnx/default-attribute.dot", graphdiff.load(model)) == []
