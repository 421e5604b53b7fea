"""Edits to an ONNX file that look like a conversion, like training, or like nothing in a run."""

import numpy as np
import onnx
import pytest
from helpers import run
from onnx_samples import parsed

import graphdiff

RNG = np.random.default_rng(0)
IMAGE = "float[1,3,4,4] x", "float[1,3,4,4] y"
CONV = {"conv__weight": RNG.normal(size=(3, 3, 1, 1)).astype("f4"), "conv__bias": RNG.normal(size=3).astype("f4")}
NORM = {f"bn__{name}": RNG.uniform(0.5, 2, 3).astype("f4") for name in ("weight", "bias", "mean", "var")}
IMAGENET, CLIP = [0.485, 0.456, 0.406], [0.48145466, 0.4578275, 0.40821073]


def rules(old, new):
    return {each.rule for each in graphdiff.check(graphdiff.diff(old, new), config={}) if each.severity != "info"}


def test_a_norm_is_folded_only_if_the_weights_took_it_in():
    body = f"{{ a = Conv(x, conv__weight, conv__bias) y = BatchNormalization(a, {', '.join(NORM)}) }}"
    old, bare = parsed(body, *IMAGE, **CONV, **NORM), "{ y = Conv(x, conv__weight, conv__bias) }"
    scale = NORM["bn__weight"] / np.sqrt(NORM["bn__var"] + np.float32(1e-5))
    bias = (CONV["conv__bias"] - NORM["bn__mean"]) * scale + NORM["bn__bias"]
    folded = parsed(bare, *IMAGE, conv__weight=CONV["conv__weight"] * scale[:, None, None, None], conv__bias=bias)
    deleted = parsed(bare, *IMAGE, **CONV)
    assert ["folded" in str(graphdiff.diff(old, new)) for new in (folded, deleted)] == [True, False]
    assert (rules(old, folded), "normalization-removed" in rules(old, deleted)) == (set(), True)


@pytest.mark.parametrize("before", [IMAGENET, [0.4913997, 0.4821584, 0.4465309]])
def test_another_mean_of_the_image_is_an_edit(before):
    body = "{ a = Sub(x, pixel__mean) y = Conv(a, conv__weight, conv__bias) }"
    old, new = (parsed(body, *IMAGE, **CONV, pixel__mean=np.float32(m).reshape(1, 3, 1, 1)) for m in (before, CLIP))
    change = graphdiff.diff(old, new)
    assert ("Same structure" in str(change), "0.481455" in str(change)) == (False, True), str(change)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("y = Clip(x, zero, high)", "y = Clip(x, zero, higher)", "Results unknown"),
        ("y = Relu(x)", "y = Clip(x, zero, six)", "Results unknown"),
        ("y = Relu(x)", "y = Max(x, zero)", "Same results"),
        ("a = Sigmoid(x) y = Clip(a, zero, six)", "y = Sigmoid(x)", "Same results"),
    ],
)
def test_a_run_says_nothing_about_a_limit_that_it_did_not_reach(tmp_path, old, new, said):
    limits = {"zero": 0, "six": 6, "high": 127, "higher": 255}
    for name, body in (("old", old), ("new", new)):
        model = parsed(f"{{ {body} }}", **{key: np.float32(value) for key, value in limits.items()})
        onnx.save(model, tmp_path / f"{name}.onnx")
    assert said in run("diff", "old.onnx", "new.onnx", "--run", cwd=tmp_path).stdout
