"""From a file to a model without weights, and what is refused on the way."""

import subprocess
import sys
import tomllib

import pytest
import yaml
from helpers import NEW, OLD, ROOT
from onnx import ModelProto, TensorProto, helper
from onnx_samples import RELU, TANH, network, weight

import graphdiff
from graphdiff import limits
from graphdiff.files import LFS_POINTER
from graphdiff.formats import read_data
from graphdiff.formats.model_file import FileInMemory
from graphdiff.formats.onnx import REQUIREMENT
from graphdiff.formats.onnx.loading import load


def loaded(model):
    return load(FileInMemory(model.SerializeToString(), "model")).proto


@pytest.mark.parametrize(
    ("count", "dtype", "is_kept"),
    [
        (4096, "float32", True),
        (4097, "float32", False),
        (4097, "float16", False),
        (4097, "int8", False),
        (4097, "int64", True),
        (4_000_001, "int16", False),
    ],
)
def test_only_values_that_may_be_settings_are_kept(count, dtype, is_kept):
    model = network()
    model.graph.initializer.append(weight("extra", count, dtype=dtype))
    tensor = loaded(model).graph.initializer[-1]
    assert (bool(tensor.raw_data), tensor.data_location == TensorProto.EXTERNAL) == (is_kept, not is_kept)
    assert list(tensor.dims) == [count]


def test_weights_are_dropped_wherever_they_stand():
    model, big = network(), weight("big", 5000)
    constant = helper.make_node("Constant", [], ["c"], value=helper.make_tensor("c", 1, [5000], [0.5] * 5000))
    branch = helper.make_graph([constant], "branch", [], [], [big])
    choice = helper.make_node("If", ["x"], ["z"], then_branch=branch, else_branch=branch)
    model.graph.node.extend([constant, choice, helper.make_node("Own", [], ["o"], bodies=[branch], tables=[big])])
    model.functions.append(
        helper.make_function("own", "F", [], [], [choice], [], [], [helper.make_attribute("a", big)])
    )
    assert loaded(model).ByteSize() < 2000


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (RELU[:1000], "cut short"),
        (RELU[:-6], "cut short"),  # just after the graph, where protobuf sees no fault
        (RELU[:2], "not an ONNX model"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (weight("w", 3).SerializeToString(), "not an ONNX model"),
        (LFS_POINTER + b"v1\n", "git lfs pull"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(graphdiff.GraphdiffError, match=f"^m.onnx: .*{cause}"):
        read_data(data, "m.onnx")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with open(path := tmp_path / "model", "wb") as file:
        file.write(RELU)
        file.truncate(limits.MAX_ONNX_BYTES + 1)
    with pytest.raises(graphdiff.GraphdiffError, match=r"2 GiB.*external data"):
        graphdiff.load(path)


def test_a_model_in_memory_is_its_file_and_stays_as_it_is(tmp_path):
    (path := tmp_path / "no-extension").write_bytes(RELU)
    model = ModelProto.FromString(RELU)
    assert graphdiff.diff(model, path).identical
    assert not graphdiff.diff(model, ModelProto.FromString(TANH)).identical
    assert model.SerializeToString() == RELU


def test_other_formats_do_not_import_onnx():
    code = "import sys, graphdiff.cli, graphdiff.github.action, graphdiff.setup.onnx_files\n"
    code += "print(graphdiff.diff(*sys.argv[1:])); assert not {'onnx', 'google.protobuf'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, OLD, NEW], check=True, capture_output=True)


def test_the_extra_the_hook_and_the_action_ask_for_the_same_onnx():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    hook = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())[-1]
    assert extras["onnx"] == [REQUIREMENT] and extras["run"] == hook["additional_dependencies"]
