"""The weights of ONNX files: which changed and how far, wherever the file keeps them."""

import copy
import json
import os
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest
from helpers import ROOT
from onnx import helper, numpy_helper
from onnx_samples import parsed

import graphdiff
from graphdiff.formats import read_data, read_path
from graphdiff.formats.onnx import on_disk
from graphdiff.git.sources import read_sources

RNG = np.random.default_rng(0)
FIRST, LAST, BIAS = (RNG.normal(size=shape).astype("f4") for shape in ((64, 96), (96, 64), 64))
GATED = {"graphdiff.toml": 'include = ["*.onnx"]\n'}


def network(first=FIRST, last=LAST, bias=BIAS, activation="Relu", read="w = Identity(fc2__weight)"):
    body = f"{{ a = MatMul(x, fc1__weight) b = {activation}(a) {read} c = MatMul(b, w) y = Add(c, fc2__bias) }}"
    return parsed(body, "float[1,64] x", "float[1,64] y", fc1__weight=first, fc2__weight=last, fc2__bias=bias)


def saved(model, path, location="weights.data"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).with_name(location).unlink(missing_ok=True)  # onnx would append to it
    onnx.save(copy.deepcopy(model), path, save_as_external_data=True, location=location, size_threshold=0)
    return path


def distances(old, new):
    changed = graphdiff.diff(old, new).to_dict()["weights"]["changed"]
    return {item["name"]: item["distance"] and round(item["distance"], 4) for item in changed}


def rules(old, new):
    return {violation.rule for violation in graphdiff.check(graphdiff.diff(old, new), config={})}


def test_a_retrained_file_breaks_no_rule_and_is_not_called_unchanged():
    old, new = network(), network(first=FIRST * 1.1, bias=BIAS * 1.5)
    change = graphdiff.diff(old, new)
    assert list(distances(old, new).items()) == [("fc2.bias", 0.5), ("fc1.weight", 0.1)]
    assert change.identical and not rules(old, new)
    for text in (str(change), change.render("markdown")):
        assert "No changes" not in text and "other weights in 2 of 3 tensors" in text and "50%" in text
    jsonschema.validate(change.to_dict(), json.loads((ROOT / "graphdiff/schema.json").read_text()))
    assert distances(old, old) == {} and "No changes" in str(graphdiff.diff(old, old))


def test_weights_are_compared_beside_an_edit():
    assert distances(network(), network(last=LAST * 2, activation="Tanh")) == {"fc2.weight": 1}


@pytest.mark.parametrize("scale", [1, 1.25])
def test_the_way_a_weight_is_stored_does_not_count(scale, tmp_path):
    transposed = network(last=LAST.T * scale, read="w = Transpose(fc2__weight)")
    listed = network()
    listed.graph.initializer[1].CopyFrom(helper.make_tensor("fc2.weight", 1, LAST.shape, (LAST * scale).ravel()))
    for new in (transposed, listed, saved(transposed, tmp_path / "m.onnx")):
        assert distances(network(), new) == ({} if scale == 1 else {"fc2.weight": 0.25})


def test_rounding_to_half_precision_is_not_retraining():
    def halved(last):
        return network(last=last.astype("f2"), read="w = Cast<to=1>(fc2__weight)")

    assert distances(network(), halved(LAST)) == {}
    assert list(distances(network(), halved(LAST * 1.001))) == ["fc2.weight"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["first", "bias"])
def test_one_value_that_is_not_finite_fires_once(name, value):
    values = {"first": FIRST, "bias": BIAS}[name].copy()
    values.flat[-1] = value
    broken = network(**{name: values})
    assert rules(network(), broken) == {"not-finite"} and list(distances(network(), broken).values()) == [None]
    assert rules(broken, broken) == rules(broken, network()) == set()


def test_a_mask_of_minus_infinity_is_no_fault():
    mask = np.triu(np.full((4, 4), -np.inf, "f4"), 1)
    plain, masked = (
        parsed(body, "float[4,4] x", "float[4,4] y", m=mask) for body in ("{y = Relu(x)}", "{y = Add(x, m)}")
    )
    assert "not-finite" not in rules(plain, masked)


def test_missing_external_data_fails_the_new_file_only(tmp_path):
    lost = saved(network(), tmp_path / "m.onnx")
    (tmp_path / "weights.data").unlink()
    assert rules(network(), lost) == {"weights-missing"} and not rules(lost, network())
    assert "old weights missing" in str(graphdiff.diff(lost, network()))
    assert not rules(network(), onnx.load(lost, load_external_data=False))  # a model in memory has no folder


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "../other.data", "outside its folder"),
        ("location", "/other.data", "outside its folder"),
        ("location", "link.data", "link that leads outside"),
        ("offset", str(1 << 60), "past the end"),
        ("length", str(1 << 60), "past the end"),
        ("length", "8", "fewer bytes"),
        ("offset", "-1", "not a number"),
    ],
)
def test_a_place_that_a_file_may_not_name_is_refused(tmp_path, key, value, cause):
    model = onnx.load(path := saved(network(), tmp_path / "inner/m.onnx"), load_external_data=False)
    (tmp_path / "other.data").write_bytes(FIRST.tobytes())
    os.symlink(tmp_path / "other.data", tmp_path / "inner/link.data")
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
    path.write_bytes(model.SerializeToString())
    with pytest.raises(graphdiff.GraphdiffError, match=f"m.onnx: .*{cause}"):
        graphdiff.load(path)


def test_a_graph_outlives_its_file(tmp_path):
    onnx.save(network(), path := tmp_path / "m.onnx")
    before = graphdiff.load(path)
    path.unlink()
    onnx.save(network(first=FIRST * 2), path)
    assert distances(before, path) == {"fc1.weight": None}


def test_the_gate_sees_what_only_the_external_data_shows(repo):
    path = saved(network(), repo.path / "models/m.onnx")
    repo.commit(GATED)
    repo.write({"models/picture.png": b"\x89PNG\0"})
    assert repo.check() == (0, {})
    saved(network(last=LAST * 1.5), path)
    repo.stage()
    assert "m.onnx" not in repo.git("status", "--short")
    done = repo.run("check", "--staged", "--quiet")
    assert done.returncode == 0 and "1 model changed" in done.stdout and "50%" in done.stdout
    done = repo.run("diff", "HEAD:./m.onnx", "m.onnx", folder="models")
    assert done.returncode == 1 and "50%" in done.stdout
    repo.stage({"models/weights.data": None})
    code, dumps = repo.check("--staged")
    assert (code, [found["rule"] for found in dumps["models/m.onnx"]["violations"]]) == (1, ["weights-missing"])
    assert repo.run("accept", "--staged").returncode == 0
    repo.stage()
    assert repo.check("--staged")[0] == 0


def test_a_model_that_moves_without_its_data_fails(repo):
    path = saved(network(), repo.path / "old/m.onnx")
    repo.commit(GATED)
    repo.stage({"new/m.onnx": path.read_bytes(), "old/m.onnx": None})
    assert repo.check()[0] == 1


def test_a_runtime_gets_a_path_with_the_data_beside_it(repo, monkeypatch):
    path = saved(network(), repo.path / "models/m.onnx")
    repo.commit()
    monkeypatch.chdir(repo.path)
    in_memory = read_data(network().SerializeToString(), "memory")
    for graph in (read_path(str(path)), *read_sources("HEAD:models/m.onnx"), in_memory):
        with on_disk(graph) as opened:
            assert np.array_equal(numpy_helper.to_array(onnx.load(opened).graph.initializer[0]), FIRST)


def test_a_small_file_may_not_stand_for_gigabytes(tmp_path):
    model = onnx.load(path := saved(network(np.ones((64, 4096), "f4")), tmp_path / "m.onnx"), load_external_data=False)
    model.graph.initializer.extend([model.graph.initializer[0]] * 1000)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(graphdiff.GraphdiffError, match="many times the bytes"):
        graphdiff.load(path)


@pytest.mark.parametrize(("error", "is_beyond"), [(6e-7, False), (2e-6, True)])
def test_the_tolerance_for_an_exported_weight(error, is_beyond):
    assert bool(distances(network(), network(first=FIRST * np.float32(1 + error)))) == is_beyond


@pytest.mark.parametrize(("error", "is_beyond"), [(6e-5, False), (2e-4, True)])
def test_the_tolerance_for_a_folded_norm(error, is_beyond):
    weight, ends = FIRST.reshape(64, 96, 1, 1), ("float[1,96,2,2] x", "float[1,64,2,2] y")
    gain, shift, mean, variance = BIAS + 4, BIAS * 2, BIAS / 2, BIAS**2 + 1
    norm = {"bn__weight": gain, "bn__bias": shift, "bn__running_mean": mean, "bn__running_var": variance}
    body = f"{{ a = Conv(x, conv__weight) y = BatchNormalization(a, {', '.join(norm)}) }}"
    apart = parsed(body, *ends, conv__weight=weight, **norm)
    scale = gain / np.sqrt(variance + np.float32(1e-5))
    scaled = weight * scale.reshape(-1, 1, 1, 1) * np.float32(1 + error)
    body = "{ y = Conv(x, conv__weight, conv__bias) }"
    folded = parsed(body, *ends, conv__weight=scaled, conv__bias=shift - mean * scale)
    weights = graphdiff.diff(apart, folded).to_dict()["weights"]
    assert [item["name"] for item in weights["changed"]] == (["conv.weight"] if is_beyond else [])


def test_a_mask_among_the_weights_hides_none_of_them():
    def masked(bias):
        return network(bias=np.where(np.arange(64) < 8, np.float32(-1e9), bias))

    assert distances(masked(BIAS), masked(BIAS * 1.5)) == {"fc2.bias": 0.5}
