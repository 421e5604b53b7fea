"""The reader works out a repeated node once. A node that only looks like an earlier one must not get its result."""

import pytest
from helpers import compare, titles
from onnx_samples import parsed

from graphdiff.formats.onnx.modules import ModulePaths


def clamped_lengths(limit):
    """The fixed input has the open one's sample length, so both `Min` nodes read equal numbers."""
    body = f"""{{
        limit = Constant<value = int64[1] {{{limit}}}>()
        fixed_size = Shape(fixed)  fixed_end = Min(fixed_size, limit)
        open_size = Shape(open)  open_end = Min(open_size, limit)
        start = Constant<value = int64[1] {{0}}>()
        head = Slice(open, start, open_end)
        y = Relu(head)
    }}"""
    return parsed(body, "float[3] fixed, float[n] open", "float[] y")


def test_a_limit_on_an_open_size_is_found_after_the_same_sum_on_a_fixed_one():
    assert compare(clamped_lengths(512), clamped_lengths(512)).identical
    (title,) = titles(clamped_lengths(512), clamped_lengths(256))
    assert "512 → 256" in title


def test_equal_constant_nodes_that_are_named_as_weights_count_twice():
    value = "Constant<value = float[2,2] {0.5123, 1.2345, 2.3456, 3.4567}>()"
    model = parsed(f"{{ a = {value} b = {value} h = MatMul(x, a) y = MatMul(h, b) }}", "float[3,2] x", "float[3,2] y")
    for node, name in zip(model.graph.node, ("first.w_0", "second.w_0"), strict=False):
        for reader in model.graph.node:
            reader.input[:] = [name if own == node.output[0] else own for own in reader.input]
        node.output[0] = name
    assert compare(model, model).to_dict()["parameters"]["new"] == 8


@pytest.mark.parametrize(
    ("names", "modules"),
    [
        (["/blocks/blocks.0/blocks.0.1/Conv", "/blocks/blocks.1/Relu", "Add"], ["blocks.0.1", "blocks.1", ""]),
        (["/a/relu/Relu", "/a/relu_1/Relu", "/b/relu_1/Relu"], ["a.relu", "a.relu", "b.relu_1"]),
        (["/ln_1/Sub", "/ln/Sub", "/ln_1/Div"], ["ln_1", "ln", "ln_1"]),
    ],
)
def test_a_scope_names_one_module(names, modules):
    assert list(map(ModulePaths().in_name, names)) == modules
