"""What `--run` must not miss, and each of its tolerances from both sides. The files are measured in this process."""

import copy

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from onnx import numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import graphdiff
from graphdiff.graph.drift import Mismatch
from graphdiff.record.job import Measure, Shipped
from graphdiff.record.shipped.tasks import measured

pytestmark = pytest.mark.filterwarnings("ignore")
ROW = "(float[4, 8] x) => (float[4, 8] y)"


def file(body, signature=ROW, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in weights.items())
    return model


def floats(*values):
    return np.array(values, np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.fixture
def drift(tmp_path):
    def between(old, new, **example):
        paths = [str(tmp_path / name) for name in ("a.onnx", "b.onnx", "example.npz")]
        onnx.save(old, paths[0])
        onnx.save(new, paths[1])
        np.savez(paths[2], **example)
        return measured(Measure(Shipped(paths[0], True), Shipped(paths[1], True), paths[2] if example else ""), "")

    return between


def chain(gain, layers, dtype="float32"):
    """Return layers that each multiply by the gain, in a file that also has a result in this dtype."""
    kind = {"float16": 10, "float32": 1}[dtype]
    steps = " ".join(f"h{n + 1} = Mul(h{n}, gain)" for n in range(layers))
    model = file(f"c = Cast<to={kind}>(x) h0 = Cast<to=1>(c) {steps} y = Identity(h{layers})", gain=floats(gain))
    for place, node in enumerate(model.graph.node):
        node.name = f"/m{place}/{node.op_type}"
    return model


@pytest.mark.parametrize(
    ("dtype", "error", "layers", "is_same"),
    [
        ("float32", 9e-5, 1, True),
        ("float32", 1.1e-4, 1, False),
        ("float32", 9e-6, 20, True),
        ("float32", 1.1e-5, 20, False),
        ("float32", 9e-6, 105, True),
        ("float32", 9e-6, 118, False),
        ("float16", 3.6e-3, 1, True),
        ("float16", 4.4e-3, 1, False),
        ("float16", 3e-3, 6, True),
        ("float16", 3e-3, 7, False),
    ],
)
def test_the_tolerances_for_one_module_and_for_all(drift, dtype, error, layers, is_same):
    assert drift(chain(1, layers, dtype), chain(1 + error, layers, dtype)).is_same == is_same


class Rounding(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def forward(self, x):
        return x.to(self.dtype).float()


@pytest.mark.parametrize(
    ("error", "layers", "answer"),
    [(0.027, 1, "same"), (0.033, 1, "different"), (0.02, 4, "same"), (0.02, 5, "different")],
)
def test_the_tolerances_in_bfloat16(tmp_path, error, layers, answer):
    torch.manual_seed(0)
    old = nn.Sequential(Rounding(torch.bfloat16), *(nn.Linear(8, 8, bias=False) for _ in range(layers)))
    new, x = nn.Sequential(Rounding(torch.float32), *copy.deepcopy(old[1:])), torch.randn(4, 8)
    for before, after in zip(old[1:], new[1:], strict=True):
        after.weight.data = nn.init.orthogonal_(before.weight).data * (1 + error)
    torch.onnx.export(new, (x,), tmp_path / "a.onnx", dynamo=False)
    assert graphdiff.diff(old, tmp_path / "a.onnx", example=x, run=True).results == answer


def test_whole_numbers_must_be_equal_however_large_they_are(drift):
    def counting(step):
        body = "n = Cast<to=7>(x) y = Add(n, offset)"
        return file(body, "(float[4, 8] x) => (int64[4, 8] y)", offset=np.array(10**7 + step))

    found = drift(counting(0), counting(1))
    assert found.distance < 1e-6 and not found.is_same
    assert drift(counting(0), counting(0)).is_same


@pytest.mark.parametrize("other", [np.inf, np.nan, 0])
def test_an_infinity_equals_only_itself(drift, other):
    old, new = (file("y = Add(x, c)", c=floats(*[0] * 7, last)) for last in (-np.inf, other))
    assert drift(old, new).mismatch is Mismatch.NOT_FINITE
    assert drift(new, new).is_same


@pytest.mark.parametrize("mask", [-1e4, -65504, -1e9, -np.inf])
def test_a_mask_does_not_drown_the_scores(drift, mask):
    body, hidden = "h = MatMul(x, w) y = Add(h, m)", floats(*[0] * 6, mask, mask)
    old, new = (file(body, w=normal(8, 8, seed=seed), m=hidden) for seed in (0, 1))
    assert drift(old, new).distance > 1


def test_a_dropout_that_stays_on_differs(drift):
    noisy = file("h = Dropout(x, p, on) y = Neg(h)", p=np.array(0.5, np.float32), on=np.array(True))
    assert drift(file("y = Neg(x)"), noisy).distance > 0.5


@pytest.mark.parametrize(("scale", "is_same"), [(10, True), (350, False)])
def test_float16_overflows_as_on_a_gpu(drift, scale, is_same):
    norm = file(
        "h = Mul(x, s) q = Mul(h, h) m = ReduceMean<axes=[1]>(q) r = Sqrt(m) y = Div(h, r)",
        s=floats(scale),
    )
    half = convert_float_to_float16(copy.deepcopy(norm), keep_io_types=True)
    assert drift(norm, half).is_same == is_same


def test_axes_of_one_name_get_one_size(drift):
    model = file(
        "u = Unsqueeze(t, axis) y = Concat<axis=1>(x, u)",
        "(float[batch, 8] x, float[batch] t) => (float[batch, 9] y)",
        axis=np.array([1]),
    )
    found = drift(model, model)
    assert found.is_same and found.trials == ("2×8", "1×8", "3×8") and not found.not_run


def test_a_mask_may_cover_a_cache_and_the_new_positions(drift):
    signature = "(float[b, new] x, float[b, past] cache, float[b, total] mask) => (float[b, total] y)"
    model = file("h = Concat<axis=1>(cache, x) y = Mul(h, mask)", signature)
    found = drift(model, model)
    assert found.is_same and len(found.trials) == 4


def test_a_size_that_the_old_model_refuses_is_told():
    body = "n = Shape<start=1>(x) p = Slice(table, zero, n) y = Add(x, p)"
    model = file(body, "(float[b, n] x) => (float[b, n] y)", table=normal(100), zero=np.array([0]))
    change = graphdiff.diff(model, copy.deepcopy(model), run=True)
    assert change.results == "same" and "Not compared at 1×531, where the old model fails" in str(change)


def test_drawn_inputs_that_fail_lead_to_the_option_for_an_example(drift):
    model = file("y = Reshape(x, shape)", "(float[n] x) => (float[4, 5] y)", shape=np.array([4, 5]))
    _, reason = drift(model, model).obstacle
    assert "--example" in reason and "cannot be reshaped" in reason and ".h:" not in reason


@pytest.mark.parametrize("rows", [[777], range(900, 1000), range(20, 1000)])
def test_changed_rows_of_a_table_are_tried(drift, rows):
    def look_up(table, body="y = Gather(table, ids)"):
        return file(body, "(int64[2, 6] ids) => (float[2, 6, 8] y)", table=table, one=np.array(1))

    table = normal(1000, 8)
    other = table.copy()
    other[rows] = 0
    ids = np.arange(12).reshape(2, 6)
    assert drift(look_up(table), look_up(other), ids=ids).distance == pytest.approx(1)
    shifted = "n = Add(ids, one) y = Gather(table, n)"
    assert drift(look_up(table, shifted), look_up(other, shifted), ids=ids).untried_tables == ("table",)
    assert not drift(
        look_up(table, shifted), look_up(table.astype("float16").astype("float32"), shifted)
    ).untried_tables


def test_changed_rows_are_tried_in_an_export_and_unknown_between_two_models(tmp_path):
    old, ids = nn.Sequential(nn.Embedding(1000, 8), nn.Linear(8, 8)), torch.arange(12).view(2, 6)
    new = copy.deepcopy(old)
    new[0].weight.data[500] = 0
    torch.onnx.export(new, (ids,), tmp_path / "a.onnx", dynamo=False)
    assert "with changed rows of 0.weight" in str(graphdiff.diff(old, tmp_path / "a.onnx", example=ids, run=True))
    change = graphdiff.diff(old, new, example=ids, run=True)
    assert change.results == "unknown" and "Some rows of 0.weight changed" in str(change)
    assert "distance-budget" in [each.rule for each in graphdiff.check(change, config={"max-distance": 1})]


def test_a_scatter_is_tried_with_repeated_indices(drift):
    def scatter(reduction):
        body = f'y = ScatterElements<reduction="{reduction}">(zeros, places, x)'
        return file(body, "(float[6] x, int64[6] places) => (float[6] y)", zeros=np.zeros(6, np.float32))

    found = drift(scatter("add"), scatter("none"), x=normal(6), places=np.arange(6))
    assert not found.is_same and found.trials[found.failed_trial] == "6 with repeated indices"


def attention(gain=1.0, noise=0.0, zeroes_padding=False):
    """Return attention over a padded batch. The noise reaches only the padded positions."""
    body = """
        m = Cast<to=1>(mask) pad = Sub(one, m) low = Mul(pad, lowest) bias = Unsqueeze(low, rows)
        t = Transpose<perm=[0, 2, 1]>(x) s = MatMul(x, t) z = Add(s, bias) p = Softmax(z) h = MatMul(p, x)
        column = Unsqueeze(pad, columns) extra = Mul(column, noise) g = Mul(h, gain) a = Add(g, extra)
        real = Sub(one, column)
    """
    body += "y = Mul(a, real)" if zeroes_padding else "y = Identity(a)"
    numbers = {"one": 1, "lowest": np.finfo(np.float32).min, "gain": gain, "noise": noise}
    weights = {name: floats(value) for name, value in numbers.items()}
    signature = "(float[2, 9, 4] x, int64[2, 9] mask) => (float[2, 9, 4] y)"
    return file(body, signature, rows=np.array([1]), columns=np.array([2]), **weights)


def test_padding_is_left_out_unless_the_old_model_fills_it(drift):
    assert drift(attention(), attention(gain=1.1, noise=50)).distance == pytest.approx(0.1, rel=0.01)
    assert drift(attention(), attention(noise=50)).is_same
    assert not drift(attention(zeroes_padding=True), attention()).is_same


def test_a_switch_that_looks_like_padding_hides_nothing(drift):
    body = "on = Cast<to=9>(flag) other = Mul(x, gain) y = Where(on, x, other)"
    old, new = (file(body, "(float[2, 9] x, int64[2, 9] flag) => (float[2, 9] y)", gain=floats(g)) for g in (2, 3))
    assert not drift(old, new).is_same


def test_a_mask_that_float16_cannot_hold_adds_no_error(drift):
    found = drift(attention(), convert_float_to_float16(attention(), keep_io_types=True))
    assert found.is_same and found.rounding == "float16"


@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_model_without_the_exported_weights_is_told_so(is_loaded):
    layer = nn.Linear(8, 8, bias=False)
    weight = layer.weight.detach().numpy().T if is_loaded else normal(8, 8)
    export = file("h = MatMul(x, w) y = Relu(h)", w=weight)
    report = str(graphdiff.diff(layer, export, example=torch.zeros(4, 8), run=True))
    assert ("Does the recipe load" in report) != is_loaded
    assert "Results differ" in report and "on the example at 4×8 with drawn values" in report


@pytest.mark.parametrize("bias", ["b", "shift"])
def test_the_bias_of_a_folded_norm_is_none_of_its_tensors(bias):
    w, gain, shift, mean, var = normal(4, 3, 3), normal(4, seed=1), normal(4, seed=2), normal(4), floats(1, 2, 3, 4)
    ends, scale = "(float[1, 3, 8] x) => (float[1, 4, 6] y)", gain / np.sqrt(var + 1e-5)
    body = "c = Conv(x, w) y = BatchNormalization(c, gain, shift, mean, var)"
    apart = file(body, ends, w=w, gain=gain, shift=shift, mean=mean, var=var)
    folded = file(f"y = Conv(x, w, {bias})", ends, w=w * scale[:, None, None], **{bias: shift - mean * scale})
    for pair in ((apart, folded), (folded, apart)):
        report = str(graphdiff.diff(*pair))
        assert "1 edit" in report and "folded" in report and "other weights" not in report
