import json
import re
import shlex

import pytest
import yaml
from helpers import ROOT, run
from repo import BEFORE, Repo

MODEL = """import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, hidden=64):
        super().__init__()
        self.stem = nn.Linear(16, 32)
        self.block = nn.Sequential(nn.Linear(32, hidden), nn.ReLU(), nn.Linear(hidden, 32))
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        x = self.stem(x).relu()
        x = x + self.block(x)
        return self.head(x.relu())


def example():
    return Net(), torch.zeros(2, 16)
"""
CONFIG = '[tool.graphdiff.snapshots.net]\nmodel = "model:example"\noutput = "model.dot"\n'
EDITED = MODEL.replace("x + self.block(x)", "self.block(x)").replace("hidden=64", "hidden=96")


@pytest.fixture
def project(tmp_path):
    repo = Repo(tmp_path / "project")
    repo.write({"model.py": MODEL, "pyproject.toml": CONFIG})
    return repo


def test_check_and_refresh(project):
    stored = project.path / "model.dot"
    done = project.run("snapshot", "--check")
    assert (done.returncode, "model.dot: missing" in done.stdout, stored.exists()) == (1, True, False)
    assert project.run("snapshot").stdout == "model.dot: written\n"
    assert project.run("snapshot", "model:example", PYTHONHASHSEED="7").stdout == stored.read_text()

    stored.write_bytes(equivalent := stored.read_bytes().replace(b"\n", b"\r\n"))
    assert (project.run("snapshot", "net").stdout, stored.read_bytes()) == ("model.dot: up to date\n", equivalent)

    project.write({"model.py": EDITED})
    done = project.run("snapshot", "model.py:example", "-o", "model.dot", "--check")
    assert (done.returncode, "width 64 → 96" in done.stdout, stored.read_bytes()) == (1, True, equivalent)
    assert sorted(path.name for path in project.path.iterdir()) == [".git", "model.dot", "model.py", "pyproject.toml"]


@pytest.mark.parametrize(
    ("content", "code"),
    [(BEFORE, 0), (BEFORE[:900], 0), ("my notes", 2), ('digraph { graphdiff_format="99" }', 2)],
    ids=["torchviz", "damaged", "no dump", "newer"],
)
def test_only_a_dump_is_written_over(project, content, code):
    project.write({"model.dot": content})
    assert project.run("snapshot").returncode == code
    assert ((project.path / "model.dot").read_text() == content) == bool(code)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import torch\ndef example():\n    return torch.nn.Linear(2, 2), 1 / 0", "model.py:3: ZeroDivisionError"),
        ("def example(:", "model.py:1: SyntaxError"),
        ("def example(): pass", "model:example: must return (model, inputs)"),
        (None, "model:example: ModuleNotFoundError"),
    ],
)
def test_a_fault_in_the_users_code_is_one_message(project, source, message):
    project.write({"model.py": source})
    done = project.run("snapshot")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith(f"graphdiff: error: {message}")


def test_a_misspelt_name_and_no_configuration(project, tmp_path):
    assert "did you mean 'net'?" in project.run("snapshot", "nett").stderr
    assert "no snapshots are configured" in run("snapshot", cwd=tmp_path).stderr


def test_a_commit_through_both_hooks(project, tmp_path):
    hooks = {hook["id"]: hook for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())}
    local = [{**hooks[name], "language": "system"} for name in ("graphdiff-snapshot", "graphdiff")]
    project.env["PRE_COMMIT_HOME"] = str(tmp_path / "home")
    project.stage({".pre-commit-config.yaml": json.dumps({"repos": [{"repo": "local", "hooks": local}]})})
    project.shell("pre-commit", "install")
    project.git("commit", "-m", "first")
    assert project.git("ls-files", "model.dot")

    project.stage({"model.py": EDITED})
    stopped = project.shell("git", "commit", "-m", "edit")
    assert stopped.returncode == 1
    assert re.findall(r"(?m)^[-~+] .+?  +(.+?)(?:  .*)?$", stopped.stdout) == [
        "width 64 → 96",
        "skip connection removed around block",
    ]
    for command in re.findall(r"(?:If this is intended|Before you commit again): (.*)", stopped.stdout):
        assert project.shell(*shlex.split(command)).returncode == 0
    assert "2 accepted violations" in project.git("commit", "-m", "edit")
    assert project.git("status", "--short") == ""


def test_the_probe_can_be_turned_off_limited_and_added_later(project):
    stored = project.path / "model.dot"
    project.write({"pyproject.toml": CONFIG + "probe = false\n"})
    assert (project.run("snapshot").stderr, "sketches" in stored.read_text()) == ("", False)
    done = project.run("snapshot", "--probe", "--check")
    assert (done.returncode, "--rewrite" in done.stderr) == (0, True)
    assert "over the limit" in project.run("snapshot", "--probe", "--probe-limit", "1K", "--rewrite").stderr
    assert (project.run("snapshot", "--probe", "--rewrite").returncode, "sketches" in stored.read_text()) == (0, True)


def test_two_recipes_in_files_of_one_name(project):
    recipe = "import torch, sizes\ndef example(): return torch.nn.Linear(2, sizes.WIDTH), torch.ones(2, 2)"
    config = "".join(f'[snapshots.{name}]\nmodel = "{name}/model.py:example"\n' for name in "ab")
    project.write({"a/model.py": recipe, "b/model.py": recipe, "a/sizes.py": "WIDTH = 3", "b/sizes.py": "WIDTH = 5"})
    project.write({"graphdiff.toml": config})
    project.run("snapshot")
    assert "linear 2→3 becomes 2→5" in project.run("diff", "a.dot", "b.dot").stdout


def test_a_better_example_makes_the_snapshot_stale(project):
    masked = MODEL.replace("forward(self, x):", "forward(self, x, mask):\n        x = x * mask")
    for rows, state in (("[[1], [1]]", "written"), ("[[1], [0]]", "refreshed")):
        project.write({"model.py": masked.replace("torch.zeros(2, 16)", f"(torch.zeros(2, 16), torch.tensor({rows}))")})
        assert project.run("snapshot").stdout.endswith(f"model.dot: {state}\n")
