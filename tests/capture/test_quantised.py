"""Quantised and fused PyTorch models, each against the float model that it was made from."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization

import graphdiff

pytestmark = pytest.mark.filterwarnings("ignore")
needs_kernels = pytest.mark.skipif(torch.backends.quantized.engine == "none", reason="no quantised kernels")
ROWS, IMAGES, TOKENS = torch.ones(2, 8), torch.linspace(-1, 1, 384).view(2, 3, 8, 8), torch.arange(10).view(2, 5)


class Rounded(torch.Tensor):
    """Says that it is float32, holds whole numbers, and does little else than a linear layer."""

    @staticmethod
    def __new__(cls, whole, scale, shape, rounds_input):
        return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32)

    def __init__(self, whole, scale, shape, rounds_input):
        self.whole, self.scale, self.rounds_input = whole, scale, rounds_input

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is nn.functional.linear:
            x, weight, bias = args
            whole = weight.whole.repeat(1, weight.shape[1] // weight.whole.shape[1])
            return func(x.round().detach() if weight.rounds_input else x, whole * weight.scale, bias)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is not torch.ops.aten.detach.default:
            raise NotImplementedError(func)
        return cls(args[0].whole, args[0].scale, args[0].shape, args[0].rounds_input)


def mlp():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4)).eval()


def rounded(model, per_byte=1, rounds_input=False):
    for layer in (model := copy.deepcopy(model))[::2]:
        whole = (layer.weight.detach() * 100).to(torch.int8)[:, ::per_byte]
        weight = Rounded(whole, torch.tensor(0.01), layer.weight.shape, rounds_input)
        layer.weight = nn.Parameter(weight, requires_grad=False)
    return model


def compared(old, new, example):
    """The report, the titles of its findings, and the rules that say more than that something changed."""
    change = graphdiff.diff(*(graphdiff.snapshot(model, example, scenarios=False) for model in (old, new)))
    rules = {violation.rule for violation in graphdiff.check(change, config={})}
    report = change.to_dict()
    return report, [finding["title"] for finding in report["findings"]], rules - {"graph-changed", "results-unverified"}


@pytest.mark.parametrize(
    ("per_byte", "rounds_input", "dtype"), [(1, False, "int8"), (1, True, "int8"), (2, False, "int4")]
)
def test_a_tensor_subclass_is_told_by_what_it_stores(per_byte, rounds_input, dtype):
    report, titles, rules = compared(model := mlp(), rounded(model, per_byte, rounds_input), ROWS)
    assert (titles, rules, report["results"]) == ([f"weights quantised to {dtype}"], set(), "unknown")
    assert report["parameters"] == {"old": 108, "new": 108}
    assert report["costs"]["parameter_bytes"] == {"old": 432, "new": 96 // per_byte + 48}


def test_another_way_to_quantise_is_a_change():
    _, titles, _ = compared(rounded(model := mlp()), rounded(model, rounds_input=True), ROWS)
    assert len(titles) == 1 and "rounds_input=True" in titles[0]


def test_a_quantised_base_that_is_being_tuned_stays_frozen():
    (model := rounded(mlp())).requires_grad_(False).append(nn.Linear(4, 4, bias=False))
    assert compared(model, model, ROWS)[0]["parameters"]["new"] == 16


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.table, self.rnn, self.head = nn.Embedding(10, 8), kind(8, 4, 2, bidirectional=True), nn.Linear(8, 3)

    def forward(self, tokens):
        return self.head(self.rnn(self.table(tokens))[0])


@needs_kernels
@pytest.mark.parametrize(
    ("kind", "layers", "reach"),
    [
        (nn.LSTM, None, "all but table"),
        (nn.GRU, None, "all but table"),
        (nn.GRU, {"table": quantization.float_qparams_weight_only_qconfig}, "only table"),
    ],
)
def test_dynamic_quantisation_is_one_edit(kind, layers, reach):
    report, titles, rules = compared(model := Recurrent(kind), quantization.quantize_dynamic(model, layers), TOKENS)
    assert (titles, rules) == ([f"weights quantised to int8, {reach}"], {"checkpoint-break"})
    assert report["parameters"]["new"] == sum(weight.numel() for weight in model.parameters())
    assert report["costs"]["flops"]["new"] == report["costs"]["flops"]["old"] > 0


class Block(nn.Module):
    def __init__(self, stride=2, bias=False):
        super().__init__()
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.conv, self.norm, self.act = nn.Conv2d(3, 4, 3, stride, bias=bias), nn.BatchNorm2d(4), nn.ReLU()
        self.branch, self.skip = nn.Conv2d(4, 4, 3, padding=1, groups=2), torch.ao.nn.quantized.FloatFunctional()

    def forward(self, x):
        x = self.act(self.norm(self.conv(self.quant(x))))
        return self.dequant(self.skip.add_relu(x, self.branch(x)))


def fused(model, *names):
    return quantization.fuse_modules(model.eval(), ["conv", "norm", *names])


def calibrated(model, gain=1):
    (model := fused(model, "act")).qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    quantization.prepare(model, inplace=True)(IMAGES * gain)
    return quantization.convert(model)


@needs_kernels
def test_static_quantisation_is_one_edit_and_hides_no_other():
    report, titles, rules = compared(model := Block(), quantised := calibrated(model), IMAGES)
    assert (titles, rules) == (["weights and activations quantised to int8"], {"checkpoint-break"})
    assert report["costs"]["parameter_bytes"]["new"] == 108 + 72 + 8 * 4
    assert compared(quantised, calibrated(model, gain=9), IMAGES)[1] == []
    assert any("stride" in title for title in compared(model, calibrated(Block(stride=1)), IMAGES)[1])


@pytest.mark.parametrize(("bias", "more"), [(False, ()), (True, ("act",))])
def test_a_fused_norm_is_not_a_removed_one(bias, more):
    _, titles, rules = compared(model := Block(bias=bias), fused(model, *more), IMAGES)
    assert (titles, rules) == (["batch norms now folded into the layers before them"], {"checkpoint-break"})
    (without := Block(bias=True)).norm = nn.Identity()
    assert "normalization-removed" in compared(model, without, IMAGES)[2]
