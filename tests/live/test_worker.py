"""Recipes that misbehave affect neither graphdiff nor each other."""

import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT
from repo import Repo

RECIPE = "import torch\ndef example(): return torch.nn.Linear(2, 2), torch.ones(2, 2)\n"
UNRULY = {
    "leaks": "import torch; torch.set_default_dtype(torch.float64)",
    "plain": "",
    "parses": "import argparse; argparse.ArgumentParser().parse_args()",
    "lingers": "import threading, time; threading.Thread(target=time.sleep, args=(600,)).start()",
    "exits": "import os; os._exit(0)",
    "crashes": "import ctypes; ctypes.string_at(0)",
    "raises": "raise AssertionError('Torch not compiled with CUDA enabled')",
}


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


def configure(repo, starts):
    repo.write({f"{name}.py": f"{start}\n{RECIPE}" for name, start in starts.items()})
    repo.write({"graphdiff.toml": "".join(f'[snapshots.{name}]\nmodel = "{name}:example"\n' for name in starts)})


def test_each_recipe_has_a_process_of_its_own(repo):
    configure(repo, UNRULY)
    done = repo.run("snapshot")
    assert (done.returncode, done.stdout.count("written")) == (2, 4)
    assert ["float64" in (repo.path / f"{name}.dot").read_text() for name in ("leaks", "plain")] == [True, False]
    for said in ("exits:example: Python ended with code 0", "ended with code -11", "raises.py:1:", "needs no GPU"):
        assert said in done.stderr


def test_what_a_recipe_writes_to_descriptor_1_stays_out_of_the_snapshot(repo):
    configure(repo, {"noisy": "import os; os.write(1, b'noise')"})
    done = repo.run("snapshot", "noisy:example")
    assert (done.stdout.startswith("digraph"), done.stderr) == (True, "noise")


def test_a_hung_recipe_is_stopped_and_named_and_old_scratch_folders_are_swept(repo, tmp_path):
    configure(repo, {"hangs": "import time\ntime.sleep(600)"})
    repo.write({"../scratch/graphdiff-scratch-left/locked": ""})
    done = repo.run("snapshot", GRAPHDIFF_TIMEOUT="2", TMPDIR=str(tmp_path / "scratch"))
    assert (done.returncode, "stopped after 2 s, at hangs.py:2" in done.stderr) == (2, True), done.stderr
    assert not [name for name in os.listdir(tmp_path / "scratch") if name.startswith("graphdiff")]
    assert "give a number of seconds" in repo.run("snapshot", GRAPHDIFF_TIMEOUT="soon").stderr


def test_the_hook_records_only_the_model_that_changed(repo, tmp_path):
    counted = f"import os; os.mkdir(f'{tmp_path}/{{__name__}}-{{os.getpid()}}')"
    configure(repo, {"first": counted, "second": counted})
    repo.run("snapshot")
    repo.commit({"second.py": f"{counted}  # edited\n{RECIPE}"})
    assert repo.run("snapshot", "--hook").returncode == 0
    assert [len(list(tmp_path.glob(f"{name}-*"))) for name in ("first", "second")] == [1, 2]


def test_onnx_runtime_starts_only_in_a_job_and_with_its_telemetry_off(tmp_path):
    sight = "import os, sys; sys.exit(f'loaded in {os.getpid()} with {os.environ.get(\"ORT_DISABLE_TELEMETRY\")}')"
    (tmp_path / "onnxruntime.py").write_text(sight)
    program = """if True:
        import os, graphdiff, onnx.parser
        text = '<ir_version: 8, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
        onnx.save(onnx.parser.parse_model(text), "a.onnx")
        print(os.getpid())
        graphdiff.diff("a.onnx", "a.onnx", run=True)
    """
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True)
    job, setting = re.search(r"loaded in (\d+) with (\w+)", done.stderr).groups()
    assert setting == "1" and int(job) != int(done.stdout)
