"""`--run`: two models with their own weights."""

import copy
import json

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from helpers import run
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

import graphdiff

pytestmark = pytest.mark.filterwarnings("ignore")
RECIPE = """
import torch
from torch import nn

def example():
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))
    for number, weight in enumerate(model.parameters()):
        weight.data = torch.arange(weight.numel()).add(number).sin().view_as(weight) * (GAIN if number == 2 else 1)
    return model, torch.zeros(4, 8)

GAIN = 1
"""


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU()]
    model = nn.Sequential(nn.Sequential(*layers), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 32), nn.Tanh())
    return model.append(nn.Linear(32, 5)).eval(), torch.randn(2, 3, 9, 9)


def exported(model, example, path, **options):
    torch.onnx.export(model, (example,), path, dynamo=False, input_names=["x"], **options)
    return path


def retrained(model, name):
    other = copy.deepcopy(model)
    weight = other.get_submodule(name).weight.data
    weight += 0.3 * weight.std() * torch.randn_like(weight)
    return other


def parsed(body, signature="(float[batch, length] x) => (float[batch, length] y)"):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {body} }}')


def test_a_faithful_export_is_the_same_and_a_retrained_one_differs_at_its_layer(tmp_path):
    model, example = network()
    faithful = graphdiff.diff(model, exported(model, example, tmp_path / "a.onnx"), example=example, run=True)
    assert faithful.results == "same" and faithful.to_dict()["distance"] < 1e-5
    other = retrained(model, "0.3")
    report = graphdiff.diff(model, exported(other, example, tmp_path / "b.onnx"), example=example, run=True).to_dict()
    assert (report["results"], report["diverges_at"]) == ("different", "0.3")
    truth = (model(example) - other(example)).norm() / model(example).norm()
    assert report["distance"] == pytest.approx(truth.item(), rel=1e-2)


def test_two_live_models_keep_their_weights_and_their_mode():
    model, example = network()
    other = retrained(model, "3").train()
    before = copy.deepcopy(other.state_dict())
    change = graphdiff.diff(model, other, example=example, run=True)
    assert change.identical and (change.results, change.to_dict()["diverges_at"]) == ("different", "3")
    assert other.training and all(torch.equal(value, before[key]) for key, value in other.state_dict().items())


def test_weights_that_hide_an_edit_do_not_make_it_the_same():
    def built(activation):
        model = nn.Sequential(nn.Linear(4, 4), activation, nn.Linear(4, 2))
        nn.init.zeros_(model[2].weight), nn.init.ones_(model[2].bias)
        return model

    change = graphdiff.diff(built(nn.ReLU()), built(nn.Tanh()), example=torch.randn(3, 4), run=True)
    assert change.results == "different" and "With their own weights the two agree" in str(change)


def test_a_run_does_not_vouch_for_an_edit_that_it_never_reached():
    old = nn.Sequential(nn.Linear(4, 4))
    new = nn.Sequential(old[0], nn.Hardtanh(-1e6, 1e6))
    assert graphdiff.diff(old, new, example=torch.randn(3, 4), run=True).results == "unknown"


def test_a_badly_quantised_layer_is_ranked_first(tmp_path):
    torch.manual_seed(0)
    model, example = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4))).eval(), torch.randn(2, 5, 32)
    model[1].weight.data[0] = model[1].bias.data[0] = 0
    model[2].weight.data[0, 0] = 8  # reads only zeros, and makes the steps of all other weights coarse
    # Products of signed weights saturate on some processors.
    quantize_dynamic(exported(model, example, tmp_path / "a.onnx"), tmp_path / "b.onnx", weight_type=QuantType.QUInt8)
    report = graphdiff.diff(tmp_path / "a.onnx", tmp_path / "b.onnx", run=True).to_dict()
    first, *others = report["run"]["added_errors"]
    assert first["module"] == "2" and len(others) == 3 and first["distance"] > 5 * others[0]["distance"]


def test_half_precision_is_rounding_and_a_fault_in_it_is_not(tmp_path):
    def file(dtype, gain):
        kind = {"float16": 10, "float32": 1}[dtype]
        model = parsed(
            f"h = Cast<to={kind}>(x) a = MatMul(h, w) b = Tanh(a) c = MatMul(b, v) y = Cast<to=1>(c)",
            "(float[4, 64] x) => (float[4, 64] y)",
        )
        values = np.random.default_rng(0).standard_normal((2, 64, 64)) / 8
        weights = {"first.weight": values[0], "second.weight": values[1] * gain}
        model.graph.node[1].input[1], model.graph.node[3].input[1] = weights
        model.graph.initializer.extend(numpy_helper.from_array(v.astype(dtype), name) for name, v in weights.items())
        return model

    rounded = graphdiff.diff(file("float32", 1), file("float16", 1), run=True)
    assert rounded.results == "same" and "from rounding in float16" in str(rounded)
    report = graphdiff.diff(file("float32", 1), file("float16", 1.015), run=True).to_dict()
    assert (report["results"], report["diverges_at"]) == ("different", "second")


def test_a_size_that_an_export_froze_shows_at_a_second_size():
    frozen = parsed("s = Constant<value_ints=[2, 13]>() r = Reshape(x, s) y = Relu(r)")
    change = graphdiff.diff(parsed("y = Relu(x)"), frozen, run=True)
    assert change.results == "different" and change.to_dict()["distance"] is None
    assert "on inputs of 1×67" in str(change) and "The new model fails where the old one runs" in str(change)


def test_a_file_that_cannot_run_is_unknown_with_the_reason_and_breaks_a_budget():
    foreign = parsed("y = Relu(x)")
    foreign.graph.node[0].domain = "example"
    foreign.opset_import.add(domain="example", version=1)
    change = graphdiff.diff(parsed("y = Relu(x)"), foreign, run=True)
    assert change.results == "unknown" and "the new model cannot be run" in str(change) and "Relu" in str(change)
    assert "distance-budget" in [each.rule for each in graphdiff.check(change, config={"max-distance": 1})]


def test_the_command_takes_an_example_and_refuses_a_bad_one(tmp_path):
    onnx.save(parsed("y = Relu(x)"), tmp_path / "a.onnx")
    onnx.save(parsed("y = Abs(x)"), tmp_path / "b.onnx")
    np.savez(tmp_path / "positive.npz", x=np.arange(1, 7, dtype="float32").reshape(2, 3))
    (tmp_path / "bad.npz").write_text("no")

    def answer(*options):
        return run("diff", "a.onnx", "b.onnx", *options, cwd=tmp_path)

    assert "Results differ by" in answer("--run").stdout
    assert "Same results (exactly)" in answer("--run", "--example", "positive.npz").stdout
    for refused in (answer("--run", "--example", "bad.npz"), answer("--run", "--example", "none.npz")):
        assert refused.returncode == 2 and ".npz: " in refused.stderr and refused.stderr.count("\n") == 1


def test_code_is_run_against_its_export_and_its_earlier_revision(repo):
    repo.commit({"net.py": RECIPE})
    space = {}
    exec(RECIPE, space)
    exported(*space["example"](), repo.path / "net.onnx")
    repo.write({"net.py": RECIPE.replace("GAIN = 1", "GAIN = 1.5")})
    for other in (["net.onnx"], []):  # the example is all zeros, and the fault shows on drawn inputs too
        report = json.loads(repo.run("diff", "--model", "net:example", *other, "--run", "--format", "json").stdout)
        assert (report["results"], report["diverges_at"]) == ("different", "2")


def test_the_gate_holds_a_file_to_its_distance(repo, tmp_path):
    model, example = network()
    before, after = (
        exported(each, example, tmp_path / "m.onnx").read_bytes() for each in (model, retrained(model, "5"))
    )
    repo.commit({"m.onnx": before, "graphdiff.toml": 'include = ["m.onnx"]\nmax-distance = 0.01\n'})
    repo.write({"m.onnx": after})
    failed = repo.run("check")
    assert failed.returncode == 1 and "distance-budget" in failed.stdout and "first in 5" in failed.stdout
    repo.write({"graphdiff.toml": 'include = ["m.onnx"]\nmax-distance = 0.9\n'})
    passed = repo.run("check")
    assert passed.returncode == 0 and "max-distance: 0.01 → 0.9" in passed.stdout
