"""What exporters, optimisers and quantisers do to a model is no edit of its author's."""

import copy

import onnx
import onnxslim
import pytest
import torch
from decoder import Decoder, fused
from helpers import run, titles
from onnx_exports import exported
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn
from torch.nn import functional as F

import graphdiff

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGE, TOKENS = torch.rand(2, 4, 8, 8), torch.arange(14).reshape(2, 7) % 5


class Medley(nn.Module):
    """Ops that the two exporters spell differently."""

    def __init__(self, mode="constant", most=4):
        super().__init__()
        self.conv, self.act, self.norm = nn.Conv2d(4, 4, 3), nn.PReLU(), nn.GroupNorm(2, 4)
        self.mode, self.most = mode, most

    def forward(self, x):
        x = self.norm(self.act(self.conv(F.pad(x, (2, 0, 2, 0), self.mode))))
        return F.softplus(F.avg_pool2d(x, 2).repeat_interleave(2, 1).clamp(max=self.most))


class Scaled(nn.Module):
    def __init__(self, is_scaled=True):
        super().__init__()
        self.fc, self.gain, self.is_scaled = nn.Linear(8, 8), nn.Parameter(torch.ones(8)), is_scaled

    def forward(self, x):
        return (self.gain * self.fc(x) if self.is_scaled else self.fc(x)).relu()


class Tabled(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)
        self.register_buffer("table", torch.arange(64.0).reshape(8, 8).cos(), persistent=False)

    def forward(self, x):
        return self.fc(x * self.table + 0.3)


def quantised(model, folder, example=None, **options):
    """Statically if there is an example."""

    class Examples(quantization.CalibrationDataReader):
        left = iter([{"x": example.numpy()}] if example is not None else [])

        def get_next(self):
            return next(self.left, None)

    onnx.save(model, plain := folder / "plain.onnx")
    if example is None:
        quantization.quantize_dynamic(plain, folder / "int8.onnx")
    else:
        quantization.quantize_static(plain, folder / "int8.onnx", Examples(), **options)
    return folder / "int8.onnx"


def test_two_exporters_spellings_are_one_and_their_edits_are_still_seen():
    old = exported(Medley(), IMAGE)
    assert titles(old, exported(Medley(), IMAGE, dynamo=True)) == titles(old, onnxslim.slim(copy.deepcopy(old))) == []
    assert titles(old, exported(Medley("replicate", 5), IMAGE)) == [
        "conv: conv: padding_mode zeros → edge",
        "after norm: clamp: max 4 → 5",
    ]


def test_a_factor_that_an_optimiser_folded_is_no_change_but_one_that_was_removed_is():
    old = exported(Scaled(), IMAGE)
    slim = onnxslim.slim(copy.deepcopy(old))
    assert "Mul" not in {node.op_type for node in slim.graph.node}
    assert titles(old, slim) == titles(slim, old) == []
    assert "folded factors" in " ".join(graphdiff.diff(old, slim).to_dict()["notes"])
    (title,) = titles(old, onnxslim.slim(exported(Scaled(is_scaled=False), IMAGE)))
    assert "removed" in title


def test_numbers_stay_numbers_under_other_names():
    old = exported(Tabled(), IMAGE, dynamo=True)
    new, names = copy.deepcopy(old), {tensor.name: f"t{4711 + n}" for n, tensor in enumerate(old.graph.initializer)}
    for tensor in new.graph.initializer:
        tensor.name = names[tensor.name]
    for node in new.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    assert titles(old, new) == []


def test_a_table_in_missing_external_data_is_not_compared_and_a_note_says_so(tmp_path):
    old = exported(Tabled(), IMAGE, dynamo=True)
    new = tmp_path / "model.onnx"
    onnx.save(copy.deepcopy(old), new, save_as_external_data=True, size_threshold=128, location="data")
    assert titles(old, new) == [] and "external data" not in str(graphdiff.diff(old, new))
    (tmp_path / "data").unlink()
    assert titles(old, new) == titles(new, old) == []
    assert "external data" in str(graphdiff.diff(old, new))


@pytest.mark.parametrize(("build", "example"), [(lambda: Decoder(fused(is_causal=True)), TOKENS), (Tabled, IMAGE)])
def test_a_conversion_that_also_rounds_constants_is_one_finding(build, example, tmp_path):
    old = exported(build(), example, opset_version=17)
    assert titles(old, convert_float_to_float16(copy.deepcopy(old))) == ["model: converted from float32 to float16"]
    assert titles(old, quantised(old, tmp_path)) == ["model: weights quantised to int8"]
    assert titles(old, quantised(old, tmp_path, example)) == ["model: weights and activations quantised to int8"]


def test_ops_on_quantised_numbers_are_read_as_their_steps(tmp_path):
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Sigmoid(), nn.Flatten(), nn.Linear(144, 8), nn.Softmax(1))
    old = exported(model, IMAGE, opset_version=17)
    new = quantised(old, tmp_path, IMAGE, quant_format=quantization.QuantFormat.QOperator)
    assert {"QLinearConv", "QLinearSigmoid", "QGemm"} <= {node.op_type for node in onnx.load(new).graph.node}
    assert titles(old, new) == ["model: weights and activations quantised to int8"]
    report = graphdiff.diff(old, new).to_dict()
    assert report["parameters"] == {"old": 1308, "new": 1308}
    assert [round(count, -2) for count in report["costs"]["flops"].values()] == [25_300, 25_300]


def test_a_quantised_embedding_may_feed_a_layer_directly(tmp_path):
    old = exported(nn.Sequential(nn.Embedding(5, 8), nn.Linear(8, 8)), TOKENS)
    assert titles(old, quantised(old, tmp_path)) == ["model: weights quantised to int8"]


def test_show_and_canon_take_an_onnx_file(tmp_path):
    onnx.save(exported(Decoder(fused(is_causal=True)), TOKENS), file := tmp_path / "model.onnx")
    assert "causal attention (2 heads)" in run("show", file).stdout
    (stable := tmp_path / "model.dot").write_text(run("canon", file).stdout)
    assert titles(file, stable) == []
