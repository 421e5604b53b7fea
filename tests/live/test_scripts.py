"""A script as a recipe, and the messages for a recipe that does not run."""

import json
import os
import sys

import pytest
import torch
from repo import Repo

from graphdiff.errors import GraphdiffError
from graphdiff.graph.recording import Recording
from graphdiff.graph.target import is_recipe, parse_target
from graphdiff.record.torch.scripts import Script

NET = """import sys, torch
from torch import nn

class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.body, self.head = nn.Linear(4, width), nn.Linear(width, 3)

    def forward(self, x, scale=1):
        return self.head(self.body(x).relu()) * scale

    def loss(self, x, y):
        x = x[:, :4]
        return nn.functional.cross_entropy(self.head(self.body(x)), y)

x = torch.randn(64, 4)
"""
TRAIN = """import argparse, json, os, pathlib
from net import Net, x

def rate(step):
    return 0.1 / (1 + step)

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=int, default=1)
    scale = parser.parse_args().scale
    assert os.environ["WANDB_MODE"] == "disabled"
    os.makedirs("out", exist_ok=True)
    for name in ("out/log", "tracked", "new"):
        pathlib.Path(name).write_text("overwritten")
    model = Net(json.load(open("config.json"))["width"])
    for step in range(10**9):
        rate(step)
        model(x, scale=scale)
"""


@pytest.fixture
def taken(tmp_path, monkeypatch):
    """Run a script in this process, and return its model and its inputs."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for owner, name in ((sys, "argv"), (sys, "path"), (os, "environ")):
        monkeypatch.setattr(owner, name, getattr(owner, name).copy())

    def run(code):
        (tmp_path / "train.py").write_text(NET + code)
        script = Script(parse_target(str(tmp_path / "train.py")))
        model, arguments = script()
        return model, script.example(arguments, Recording())[0]

    return run


@pytest.fixture
def project(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit({"net.py": NET, "train.py": TRAIN, "config.json": '{"width": 8}', "tracked": "", ".gitignore": "out"})
    repo.write({"out/log": "precious"})
    return repo


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts}


@pytest.mark.parametrize(
    ("text", "words"),
    [("train.py", []), ("my dir/a.py --url http://b:1 'c d.py'", ["--url", "http://b:1", "c d.py"]), ("C:\\a.py", [])],
)
def test_a_script_is_told_from_a_function(text, words):
    target = parse_target(text)
    assert is_recipe(text) and target.is_script and target.arguments()[0] == words and str(target) == text
    assert not any(parse_target(other).is_script for other in ("a.py:f", "a:f('b.py c')", "a.py:f('b.py')"))


@pytest.mark.parametrize(
    "code",
    [
        "nn.MSELoss()(x, x); nn.Sequential(nn.Flatten())(x); Net()(x)",
        "nn.Linear(4, 4).requires_grad_(False)(x); Net()(x)",
        "teacher, model = nn.Linear(4, 4), Net(); torch.optim.SGD(model.parameters(), 1); teacher(x); model(x)",
        "class Net(Net):\n  def __init__(self):\n    super().__init__(); self.body(x[:1])\nNet()(x)",
        "Net().forward(x)",
        "Net().requires_grad_(False)(x)",
        "model = Net().requires_grad_(False)\nwhile True: model(x)",
        "nn.DataParallel(Net())(x)",
        "torch.jit.script(nn.Linear(1, 1)); Net()(x)",
        "with torch.inference_mode(): Net()(x + 1)",
        "while True:\n  try: Net()(x)\n  except Exception: pass",
        "while True:\n  try:\n    with torch.no_grad(): Net()(x)\n  except: continue",
        "try: Net()(x)\nfinally: sys.exit(3)",
        "torch.multiprocessing.spawn(lambda rank, given: Net()(given), args=(x,), nprocs=4)",
        "for batch in torch.utils.data.DataLoader(x, 16, num_workers=2, timeout=5): Net()(batch)",
    ],
)
def test_the_model_is_taken_with_two_samples(taken, code):
    tracer = sys.gettrace()
    model, (given,) = taken(code)
    assert type(model).__name__ == "Net" and given.shape == (2, 4) and not given.is_inference()
    assert torch.is_grad_enabled() and sys.gettrace() is tracer and not hasattr(type(model).forward, "__wrapped__")


def test_a_method_that_calls_the_layers_is_taken_with_the_arguments_that_it_got(taken):
    method, (x, y) = taken("Net().loss(torch.randn(64, 9), torch.zeros(64).long())")
    assert method.__name__ == "loss" and x.shape == (2, 9) and y.shape == (2,)


@pytest.mark.parametrize(
    ("code", "shape"),
    [
        ("nn.GRU(4, 4)(torch.randn(9, 5, 4))", (9, 5, 4)),
        ("for b in torch.utils.data.DataLoader(torch.randn(5, 9, 4), 5): nn.GRU(4, 4)(b.transpose(0, 1))", (9, 2, 4)),
        ("nn.Conv2d(3, 1, 1)(torch.randn(3, 5, 5))", (3, 5, 5)),
    ],
)
def test_only_samples_are_cut_away(taken, code, shape):
    assert taken(code)[1][0].shape == shape


def test_a_shuffled_batch_does_not_depend_on_the_model(taken):
    code = "model = Net({})\nfor batch in torch.utils.data.DataLoader(torch.eye(4).repeat(9, 1).cumsum(0), 9, True): model(batch)"  # noqa: E501
    assert torch.equal(*(taken(code.format(width))[1][0] for width in (8, 16)))


def test_a_script_that_calls_no_model_is_told_what_to_name(taken):
    with pytest.raises(GraphdiffError, match=r"without calling .*train\.py:Net"):
        taken("nn.ReLU()(x); sys.exit()")


def test_an_edit_of_the_configuration_is_seen_and_nothing_is_written(project):
    project.write({"config.json": '{"width": 16}'})
    before = files_of(project.path)
    done = project.run("diff", "--model", "train.py --scale 2")
    assert done.returncode == 1 and "8 → 16" in done.stdout, done.stdout + done.stderr
    assert files_of(project.path) == before


def test_the_training_loop_is_no_part_of_the_model(project):
    project.commit({"graphdiff.toml": '[snapshots.net]\nmodel = "train.py"\nstore = false\n'})
    project.write(
        {"train.py": TRAIN.replace("0.1", "0.2") + "        print(step)\n", "net.py": NET.replace("64", "32")}
    )
    done = project.run("check")
    assert done.returncode == 0 and "no model changed" in done.stdout, done.stdout + done.stderr


def test_an_edit_of_a_second_model_does_not_pass_unseen(project):
    code = "class Critic(nn.Linear):\n    def forward(self, x):\n        return super().forward(x).{}()\n"
    code += "model, critic = Net(), Critic(3, 1)\ncritic(model(x))\n"
    project.commit({"gan.py": NET + code.format("tanh")})
    project.write({"gan.py": NET + code.format("sigmoid")})
    (entry,) = json.loads(project.run("check", "--model", "gan.py", "--format", "json").stdout)["dumps"]
    assert entry["verdict"] != "same" and entry["unreached"][0]["where"] == "Critic.forward"


def test_outside_git_a_script_runs_in_a_copy_too(project):
    (project.path / ".git").rename(project.path.with_name("history"))
    before = files_of(project.path)
    done = project.run("snapshot", "train.py", "--no-probe")
    assert done.returncode == 0 and "head.weight" in done.stdout and files_of(project.path) == before, done.stderr


@pytest.mark.parametrize(
    ("recipe", "code", "message"),
    [
        ("train.py --depth 4", "", "unrecognized arguments: --depth 4"),
        ("net:Net", "", "forward(x, scale=…) needs inputs"),
        ("net:make", "def make(): return Net(), ()", "forward(x, scale=…) was given no tensor"),
        ("net:make", "def make(): return Net().bfloat16(), x", "torch.set_default_dtype(torch.bfloat16)"),
        ("net:make", "del Net.forward\ndef make(): return Net(), x", "(model.loss, inputs). It has loss(x, y)"),
        ("net:Net", "while True: pass", "name net.py alone as the model"),
    ],
)
def test_a_failure_says_what_to_do_next(project, recipe, code, message):
    project.write({"net.py": NET + code})
    done = project.run("show", "--model", recipe, GRAPHDIFF_TIMEOUT="1" if "while" in code else "600")
    assert done.returncode == 2 and message in done.stderr, done.stderr
