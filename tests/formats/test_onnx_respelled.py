"""A model against its export, and a file against what ONNX Runtime makes of it."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from decoder import Decoder
from helpers import compare, titles
from onnx_exports import exported
from onnx_samples import parsed
from torch import nn
from torch.nn import functional as F

import graphdiff
from graphdiff.formats.onnx.fused_ops import written_out

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGE, SEQUENCE, TOKENS = torch.rand(2, 3, 8, 8), torch.rand(2, 5, 8), torch.arange(14).reshape(2, 7) % 5
EXPORTED = "model: respelled by the exporter"


class Forward(nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


def convolutions():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    return nn.Sequential(*layers)


MODELS = {
    "convolutions": lambda: (convolutions(), IMAGE),
    "decoder": lambda: (Decoder(), TOKENS),
    "encoder layer": lambda: (nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)), SEQUENCE),
    "stacked lstm": lambda: (Forward(lambda m, x: m.r(x)[0][:, -1], r=nn.LSTM(8, 4, 2, batch_first=True)), SEQUENCE),
    "decomposed ops": lambda: (Forward(lambda m, x: F.normalize(F.glu(m.fc(x))), fc=nn.Linear(8, 8)), SEQUENCE),
}


def snapshot(model, example):
    return graphdiff.snapshot(model.eval(), example, probe=False)


def rules(old, new):
    return {
        violation.rule for violation in graphdiff.check(compare(old, new), config={}) if violation.severity != "info"
    }


def optimised(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return folder / "optimised.onnx"


@pytest.mark.parametrize("name", MODELS)
def test_a_faithful_export_and_its_optimised_file_are_one_finding_each(name, tmp_path):
    model, example = MODELS[name]()
    file = exported(model, example, **({"dynamo": True} if name == "decoder" else {}))
    recorded, fast = snapshot(model, example), optimised(file, tmp_path)
    assert titles(recorded, file) == [EXPORTED]
    assert titles(file, recorded) == ["model: no longer spelled as the exporter does"]
    assert titles(recorded, fast) == [EXPORTED]
    assert all(title.startswith("model: optimised by ONNX Runtime") for title in titles(file, fast))
    assert not rules(recorded, file) | rules(file, fast)


def test_an_export_with_a_dynamic_size_is_read_at_the_size_of_the_example():
    model = convolutions()
    file = exported(model, IMAGE, dynamic_axes={"x": {0: "batch"}})
    assert titles(snapshot(model, IMAGE), file) == [EXPORTED]


def block(m, x, act=F.relu, factor=2.5, place=0, skip=1, drop=False):
    h = F.dropout(act(m.norm(m.a(x))), 0.3, drop) * factor
    return m.b(x + h if skip else h)[:, place]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"act": F.gelu}, "relu → gelu"),
        ({"act": lambda x: x}, "relu removed"),
        ({"act": lambda x: x.relu().clamp(max=3)}, "clamp"),
        ({"factor": 2.6}, "2.6"),
        ({"place": -1}, "start 0 → 4"),
        ({"skip": 0}, "skip connection removed"),
        ({"drop": True}, "dropout"),
    ],
)
def test_what_only_the_export_does_is_told(fault, words):
    def forward(m, x):
        return block(m, x, **(fault if torch.onnx.is_in_onnx_export() else {}))

    model = Forward(forward, a=nn.Linear(8, 8), norm=nn.LayerNorm(8), b=nn.Linear(8, 3))
    file = exported(model, SEQUENCE)
    (told,) = (title for title in titles(snapshot(model, SEQUENCE), file) if title != EXPORTED)
    assert words in told


def attend(m, x, heads=2, drops=False, **options):
    query, key, value = m.qkv(x).reshape(2, 5, 3, heads, -1).permute(2, 0, 3, 1, 4)
    if drops:
        result = F.dropout((query @ key.transpose(2, 3) / 2).softmax(-1)) @ value
    else:
        result = F.scaled_dot_product_attention(query, key, value, **options)
    return m.out(result.transpose(1, 2).reshape(x.shape))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"heads": 4}, "heads 2 → 4"),
        ({"scale": 1.0}, "scale"),
        ({"is_causal": True}, "causal False → True"),
        ({"drops": True}, "dropout False → True"),
    ],
)
def test_an_attention_that_the_export_sets_otherwise_is_told(fault, words):
    def forward(m, x):
        return attend(m, x, **(fault if torch.onnx.is_in_onnx_export() else {}))

    model = Forward(forward, qkv=nn.Linear(8, 24), out=nn.Linear(8, 8))
    file = exported(model, SEQUENCE)
    assert words in " ".join(titles(snapshot(model, SEQUENCE), file))


class Masked(nn.Module):
    def __init__(self, is_ignored_in_export):
        super().__init__()
        self.table, self.is_ignored_in_export = nn.Embedding(5, 8), is_ignored_in_export

    def forward(self, tokens):
        x = self.table(tokens)[:, None]
        is_skipped = torch.onnx.is_in_onnx_export() == self.is_ignored_in_export
        return F.scaled_dot_product_attention(x, x, x, None if is_skipped else (tokens > 0)[:, None, None])


def test_a_mask_that_the_export_ignores_is_told():
    model = Masked(is_ignored_in_export=True)
    assert "attention" in " ".join(titles(snapshot(model, TOKENS), exported(model, TOKENS)))


def test_an_edit_beside_an_optimisation_is_told(tmp_path):
    old, new = convolutions(), convolutions()
    new[2] = nn.ReLU()
    found = titles(exported(old, IMAGE), optimised(exported(new, IMAGE), tmp_path))
    assert len(found) == 2
    assert "relu6 → relu" in " ".join(found)


def drawn(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


X = "float[2,3,8] x"
FUSED = {
    "y = com.microsoft.FusedMatMul<alpha = 0.5, transB = 1>(x, x)": "t = Transpose<perm = [0, 2, 1]>(x) p = MatMul(x, t) k = Constant<value_float = 0.5>() y = Mul(p, k)",  # noqa: E501
    "y = com.microsoft.FusedMatMul<transBatchA = 1, transBatchB = 1, transA = 1>(x, x)": "s = Transpose<perm = [1, 2, 0]>(x) t = Transpose<perm = [1, 0, 2]>(x) y = MatMul(s, t)",  # noqa: E501
    "y = com.microsoft.BiasGelu(x, b)": "s = Add(x, b) y = Gelu(s)",
    "y = com.microsoft.FastGelu(x)": 'y = Gelu<approximate = "tanh">(x)',
    "y = com.microsoft.QuickGelu<alpha = 1.0>(x)": "s = Sigmoid(x) y = Mul(x, s)",
    "y = com.microsoft.SkipLayerNormalization<epsilon = 0.01>(x, x, g, b)": "s = Add(x, x) y = LayerNormalization<epsilon = 0.01>(s, g, b)",  # noqa: E501
}


def small(body, **tensors):
    return parsed(f"{{ {body} }}", X, "float[?,?,?] y", 20, b=drawn(8), g=drawn(9)[:8], **tensors)


@pytest.mark.parametrize("fused", FUSED)
def test_a_fused_op_is_read_as_the_steps_that_give_its_results(fused):
    old, new = small(FUSED[fused]), small(fused)
    sessions = (onnxruntime.InferenceSession(model.SerializeToString()) for model in (old, new))
    np.testing.assert_allclose(*(session.run(None, {"x": drawn(2, 3, 8)})[0] for session in sessions), atol=1e-4)
    (change,) = compare(old, new).to_dict()["changes"]
    assert "fused ops" in str(change)


def attention(settings):
    return small(f"y = com.microsoft.Attention<{settings}>(x, w, c)", w=drawn(8, 24), c=drawn(24))


def flops_of(model):
    return compare(model, model).to_dict()["costs"]["flops"]["new"]


def test_a_packed_attention_has_its_heads_and_its_cost():
    assert "2 → 4" in " ".join(titles(attention("num_heads = 2"), attention("num_heads = 4")))
    assert "causal" in " ".join(titles(attention("num_heads = 2"), attention("num_heads = 2, unidirectional = 1")))
    assert flops_of(attention("num_heads = 2")) > 0


def test_the_steps_of_a_fused_op_have_shapes_in_an_old_opset():
    body = """{ h, lengths = com.microsoft.EmbedLayerNormalization(x, x, t, t, t, b, b, x)
        y = com.microsoft.Attention<num_heads = 2>(h, w, c, lengths) }"""
    model = parsed(body, "int32[n,3] x", "float[n,3,8] y", 11, t=drawn(5, 8), b=drawn(8), w=drawn(8, 24), c=drawn(24))
    assert flops_of(model) == 4320  # 2 × 3 × 3 × (8 × 24 + 2 × 3 × 8)


def test_a_fused_op_with_a_setting_that_has_no_steps_stays_whole():
    rotated = attention("num_heads = 2, do_rotary = 1")
    assert written_out(rotated)[1] == set()
    assert not compare(attention("num_heads = 2"), rotated).identical


def relu(size):
    return parsed("{ y = Relu(x) }", f"float[{size},4] x", f"float[{size},4] y")


@pytest.mark.parametrize("names", [("unk__215", "unk__214"), ("s77", "s0"), ("batch", "s0"), ("?", "x_dim_0")])
def test_an_axis_name_that_an_exporter_made_up_is_no_change(names):
    assert compare(*map(relu, names)).identical


def test_an_axis_that_a_person_renamed_or_fixed_is_a_change():
    assert titles(relu("batch"), relu("rows")) == ["model: dynamic sizes: batch (axis 0) → rows (axis 0)"]
    assert titles(relu("s0"), relu(2)) == ["model: no longer dynamic: s0 (axis 0)"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("float[n,4] x, float[2,n,4] h", "float[?,4] x, float[2,?,4] h"),
        ("float[n,4] x, float[2,5,k] h", "float[5,k] x, float[2,n,4] h"),
    ],
)
def test_sample_sizes_are_never_an_edit(old, new):
    models = (parsed("{ y = Add(x, h) }", given, "float[2,?,4] y") for given in (old, new))
    assert {change["kind"] for change in compare(*models).to_dict()["changes"]} <= {"modified"}


def test_another_model_leads_with_its_inputs_and_outputs():
    new = exported(nn.Sequential(*[layer for _ in range(9) for layer in (nn.Conv2d(3, 3, 1), nn.Tanh())]), IMAGE)
    (title,) = titles(exported(*MODELS["encoder layer"]()), new)
    assert "another model, with the inputs x float32[2, 3, 8, 8]; and the outputs y float32[2, 3, 8, 8]" in title


def test_a_squeeze_of_opset_11_is_worked_out():
    body = """{ s = Shape(x) i = Constant<value = int64 {0}>() n = Gather(s, i) u = Unsqueeze<axes = [0]>(n)
        k = Constant<value = int64[1] {-1}>() c = Concat<axis = 0>(u, k) r = Reshape(x, c) y = MatMul(r, w) }"""
    model = parsed(body, "float[n,2,4] x", "float[n,3] y", 11, w=drawn(8, 3))
    onnx.checker.check_model(model)
    assert flops_of(model) == 144
