"""Dialects, versions and devices: one model is one graph, and a real difference survives."""

import re

import pytest
import torch
from helpers import FIXTURES, HEADER, OLD, Op, Weight, dump, kinds, linear, notes, run, written
from torch import nn

import graphdiff


def test_the_canonical_graph_has_no_plumbing_and_no_address():
    graph = graphdiff.loads(dump(nn.Sequential(nn.Linear(3, 4), nn.ReLU()), torch.ones(2, 3), show_saved=True))
    assert [(key, data["role"], data["op"], data["shape"]) for key, data in graph.nodes(data=True)] == [
        ("0.weight", "parameter", None, (4, 3)),
        ("0.bias", "parameter", None, (4,)),
        ("0/linear", "op", "linear", None),
        ("0/relu", "op", "relu", None),
        ("output", "output", None, (2, 4)),
    ]
    assert not re.search(r"\d{7}", repr(graph.nodes(data=True)))


def test_a_doubled_edge_fills_two_slots():
    x = linear("a")
    assert graphdiff.loads(written(Op("Mul0", x, x))).edges["a/linear", "a/mul"]["slots"] == (0, 1)


@pytest.mark.parametrize("other", ["resnet-unnamed.dot", "resnet-attrs-saved.dot"])
def test_other_make_dot_options_are_no_change_but_get_a_note(other):
    assert kinds(OLD, FIXTURES / other) == {}
    assert "not compared" in notes(OLD, FIXTURES / other)


def test_the_old_dialect_equals_the_new():
    model = Op("Relu0", linear("b", linear("a")))
    assert kinds(written(model, legacy=True), written(model)) == {}
    assert kinds(written(model, legacy=True).replace(" fillcolor=darkolivegreen1", ""), written(model)) == {}


@pytest.mark.parametrize("label", ["Variable\n (8)", "None\n (8)", "(8)"])
def test_home_made_labels_have_no_name(label):
    text = written(Op("Mul0", Weight(None, 8)), legacy=True).replace('"\n (8)"', f'"{label}"')
    assert [(d["name"], d["shape"]) for _, d in graphdiff.loads(text).nodes(data=True) if d["role"] == "parameter"] == [
        (None, (8,))
    ]


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight


class Busy(nn.Module):
    """Has a custom function, a view for an output, and an output that is saved too."""

    def __init__(self):
        super().__init__()
        self.fc, self.gain = nn.Linear(4, 4), nn.Parameter(torch.ones(4))

    def forward(self, x):
        hidden = self.fc(x)
        return Gate.apply(hidden.sin(), self.gain).view(-1), hidden


def test_saved_tensors_are_neither_data_flow_nor_lost_outputs():
    plain, saved = (dump(Busy(), torch.ones(2, 4), show_saved=flag) for flag in (False, True))
    assert kinds(plain, saved) == kinds(saved, plain) == {}
    assert "show_saved hides an output" in notes(plain, saved)
    assert set(graphdiff.loads(saved).pred["gain/gate"]) == {"fc/sin", "gain"}


W, B, V = Weight("c.weight", 8, 8, 3, 3), Weight("c.bias", 8), Weight("c.weight", 8)
M, X = Weight("c.weight", 8, 8), linear("a")
SAME = {
    "conv": (Op("MkldnnConvolution", X, W), Op("Convolution0", X, W)),
    "cudnn bias": (Op("Add0", Op("CudnnConvolution", X, W), Op("View", B)), Op("Convolution0", X, W, B)),
    "batch norm": (Op("CudnnBatchNorm0", X, V, B), Op("NativeBatchNorm0", X, V, B)),
    "case": (Op("MaxPool2dBackward", X), Op("MaxPool2DWithIndices0", X)),
    "split linear": (Op("Add0", Op("UnsafeView", Op("Mm", X, Op("T", M))), B), Op("Addmm0", B, X, Op("T0", M))),
    "split frozen bias": (Op("Add0", Op("Mm", X, Op("T", M))), Op("Addmm0", X, Op("T0", M))),
    "backend linear": (Op("Linear0", X, M, B), Op("Addmm0", B, X, Op("T0", M))),
    "dropout": (Op("NativeDropout0", X), Op("Mul0", X)),
    "layer norm": (
        Op("Addcmul", B, Op("View", Op("NativeBatchNorm", Op("View", X))), V),
        Op("NativeLayerNorm0", X, V, B),
    ),
    "weight norm": (
        Op("Mul0", M, Op("Div0", B, Op("View", Op("Norm1", Op("View", M))))),
        Op("WeightNormInterface0", M, B),
    ),
    "cast": (Op("CopyBackwards", X), Op("ToCopy0", X)),
    "maximum": (Op("Max2", X, M), Op("Maximum0", X, M)),
    "layout": (Op("Relu0", Op("Clone0", Op("Expand0", X))), Op("Relu0", X)),
    "negative dim": (Op("Softmax0", X, dim=2**64 - 1), Op("Softmax0", X, dim=2**32 - 1)),
    "cut value": (Op("Permute0", X, dims="(0, 2..."), Op("Permute0", X, dims="(0, 2, 1)")),
    "sizes": (Op("NativeGroupNorm0", X, N=1, group=2), Op("NativeGroupNorm0", X, N=4, group=2)),
    "upsampling": (
        Op("UpsampleNearest2D1", X, output_size=None, scale_factors="(2.0, 2.0)"),
        Op("UpsampleNearest2D0", X, output_size="(8, 8)", scales_h=2.0, scales_w=2.0),
    ),
}
DIFFERENT = {
    "transposed weight": (Op("Mm0", X, M), Op("Mm0", X, Op("T0", M)), "modified"),
    "transposed conv": (Op("SlowConv2D", X, W), Op("SlowConvTranspose2D", X, W), "modified"),
    "frozen bias": (Op("Mm0", X, Op("T0", M)), Op("Addmm0", X, Op("T0", M)), "modified"),
    "constant": (Op("Mm0", X, Op("T0", M)), Op("Add0", Op("Mm0", X, Op("T0", M))), "added"),
    "threshold": (Op("Threshold0", X), Op("Relu0", X), "replaced"),
    "second derivative": (Op("Sigmoid0", X), Op("SigmoidBackwardBackward0", X), "replaced"),
    "cast": (Op("Relu0", X), Op("Relu0", Op("ToCopy0", X)), "added"),
    "square": (Op("Mul0", X, X), Op("Mul0", X), "rewired"),
    "cut value": (Op("Permute0", X, dims="(1, 2..."), Op("Permute0", X, dims="(0, 2, 1)"), "modified"),
    "new bound": (Op("Clamp1", X, max=None), Op("Clamp1", X, max=6.0), "modified"),
    "mask": (
        *(Op("ScaledDotProductFlashAttention0", X, attn_mask=mask) for mask in (None, "[saved tensor]")),
        "modified",
    ),
}


@pytest.mark.parametrize("case", SAME)
def test_another_version_or_device_is_no_change(case):
    old, new = map(written, SAME[case])
    assert kinds(old, new) == kinds(new, old) == {}


@pytest.mark.parametrize("case", DIFFERENT)
def test_a_lookalike_is_a_change(case):
    old, new, kind = DIFFERENT[case]
    assert kinds(written(old), written(new)) == {kind: 1}


def test_threshold_is_relu_in_an_old_dump():
    assert kinds(written(Op("Threshold0", Op("Mm", M))), written(Op("Relu0", Op("Mm0", M)))) == {}


@pytest.mark.parametrize(
    ("case", "kind", "note"), [("layout", "removed", "Layout-only"), ("conv", "modified", "spell 1 op")]
)
def test_what_is_set_aside_gets_a_note_and_counts_when_strict(case, kind, note):
    old, new = map(written, SAME[case])
    assert note in notes(old, new)
    assert set(kinds(old, new, strict=True)) == {kind}


def test_a_dump_without_operations_loads_with_a_warning():
    with torch.no_grad():
        modern = dump(nn.Linear(2, 2), torch.ones(2))
    for text in (modern, HEADER + "1 [label=NoneType fillcolor=darkolivegreen1]\n}"):
        with pytest.warns(graphdiff.GraphdiffWarning, match="no_grad"):
            assert [role for _, role in graphdiff.loads(text).nodes(data="role")] == ["output"]


def test_any_other_digraph_loads_by_its_labels():
    old, new = "digraph { 1 [label=Conv]; 1 -> b -> 1 }", 'digraph { b -> 7 -> b; 7 [label="Conv"] }'
    assert sorted(op for _, op in graphdiff.loads(old).nodes(data="op")) == ["Conv", "b"]
    assert kinds(old, new) == {}
    assert kinds(old, new.replace("Conv", "Dense")) == {"replaced": 1}


def test_an_input_that_needs_a_gradient_is_not_the_weight(tmp_path):
    (tmp_path / "m.dot").write_text(dump(nn.Linear(5, 7), torch.ones(3, 5, requires_grad=True)))
    assert "linear 5→7" in run("show", tmp_path / "m.dot").stdout
