"""The exit code of `diff` follows the answer that it prints."""

import pytest
import torch
from helpers import run
from safetensors.torch import save_file

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(("factor", "code"), [(1.0, 0), (1.5, 1), (torch.nan, 1)])
def test_other_weights_are_a_difference(tmp_path, factor, code):
    save_file({"fc.weight": torch.ones(4, 4)}, tmp_path / "a.safetensors")
    save_file({"fc.weight": torch.ones(4, 4) * factor}, tmp_path / "b.safetensors")
    assert run("diff", "a.safetensors", "b.safetensors", cwd=tmp_path).returncode == code


def test_a_missing_shard_is_a_difference(tmp_path):
    index = '{"weight_map": {"a.weight": "1.safetensors", "b.weight": "2.safetensors"}}'
    for folder in (tmp_path / "old", tmp_path / "new"):
        folder.mkdir()
        (folder / "model.safetensors.index.json").write_text(index)
        save_file({"a.weight": torch.ones(4, 4)}, folder / "1.safetensors")
    save_file({"b.weight": torch.ones(4, 4)}, tmp_path / "old" / "2.safetensors")
    assert run("diff", "old", "new", cwd=tmp_path).returncode == 1


def test_after_a_run_only_the_results_count(tmp_path):
    torch.manual_seed(0)
    layer, relu = torch.nn.Linear(4, 4), torch.nn.ReLU()
    models = {"a": [layer, relu], "same": [layer, relu, torch.nn.ReLU()], "other": [torch.nn.Linear(4, 4), relu]}
    for name, layers in models.items():
        torch.onnx.export(torch.nn.Sequential(*layers), (torch.ones(2, 4),), tmp_path / f"{name}.onnx", dynamo=False)
    assert run("diff", "a.onnx", "same.onnx", cwd=tmp_path).returncode == 1
    assert run("diff", "a.onnx", "same.onnx", "--run", cwd=tmp_path).returncode == 0
    assert run("diff", "a.onnx", "other.onnx", "--run", cwd=tmp_path).returncode == 1
