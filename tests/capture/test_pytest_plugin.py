"""The `model_snapshot` fixture, in real runs of pytest."""

import os
import shlex
import subprocess
import sys
import tomllib

import pytest
import torch  # noqa: F401  so that this file is skipped without torch
from helpers import NEW, OLD, ROOT

import graphdiff

PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]["graphdiff"]
UPDATE = "--graphdiff-update"
TEST = """
import pytest, torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        h = self.a(x).relu()
        return self.b(h + h)

def example():
    return Net(), torch.ones(2, 4)

def test_net(model_snapshot):
    model_snapshot(example, scenarios=["initial-weights"])
"""


class Project:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        self.stored = folder / "__graphdiff__/test_net/test_net.dot"
        self.edit()

    def edit(self, before="", after=""):
        assert before in TEST
        (self.folder / "test_net.py").write_text(TEST.replace(before, after, 1))

    def run(self, *options):
        """Run pytest in this process, which has imported torch already."""
        try:
            code = pytest.main(["-p", PLUGIN, "-p", "no:cacheprovider", "--import-mode=importlib", "-q", *options])
        finally:
            sys.modules.pop("test_net", None)
        return code, self._capsys.readouterr().out


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "pytest.ini").touch()
    return Project(tmp_path, capsys)


def test_a_missing_snapshot_fails_with_the_command_that_writes_it(project):
    code, out = project.run()
    assert code == 1 and "does not exist" in out and not project.stored.exists()
    command = next(line for line in out.splitlines() if line.startswith("To write it: pytest "))
    code, out = project.run(*shlex.split(command)[4:])
    assert code == 0 and "1 snapshot written" in out
    assert project.run()[0] == 0
    assert "0 snapshots written" in project.run(UPDATE)[1]


def test_changed_code_that_did_not_run_is_a_warning_with_its_line(project):
    method = "    def crop(self, x):\n        return x[:{}]\n\n    def forward"
    project.edit("    def forward", method.format(8))
    project.run(UPDATE)
    project.edit("    def forward", method.format(4))
    code, out = project.run()
    assert code == 0 and "code-unreached" in out and "test_net.py:11: Net.crop: changed" in out
    assert "1 snapshot written" in project.run(UPDATE)[1]


def test_a_right_refactor_passes_and_writes_nothing(project):
    project.run(UPDATE)
    stored = project.stored.read_bytes()
    project.edit("h + h", "2 * h")
    assert project.run("-W", "error::graphdiff.GraphdiffWarning")[0] == 0 and project.stored.read_bytes() == stored


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        ("relu()", "tanh()", ["error  results-changed", "relu → tanh", "test_net.py:11"]),
        ("nn.Linear(4, 4)\n", "nn.Linear(4, 4); nn.init.normal_(self.a.weight, std=50)\n", ["error  init-changed"]),
        ("h + h", "(h + h).clamp(max=1e12)", ["error  results-unverified"]),
        ("ones(2, 4)", "ones(3, 4)", ["error  results-unverified"]),
    ],
    ids=["results", "scenario", "unverified", "example"],
)
def test_a_change_fails_with_the_report_until_it_is_updated(project, before, after, told):
    project.run(UPDATE)
    project.edit(before, after)
    code, out = project.run()
    assert code == 1 and all(text in out for text in [*told, f"test_net.py::test_net {UPDATE}"]), out
    assert project.run(UPDATE)[0] == 0 and project.run()[0] == 0


def test_the_projects_rules_hold(project):
    project.run(UPDATE)
    config = project.folder / "graphdiff.toml"
    config.write_text('rules.results-changed = "warning"')
    project.edit("relu()", "tanh()")
    code, out = project.run()
    assert code == 0 and "GraphdiffWarning: warning  results-changed" in out
    config.write_text('[dumps."__graphdiff__/test_net"]\nrules.graph-changed = "error"')
    project.edit("h + h", "2 * h")
    code, out = project.run()
    assert code == 1 and "error  graph-changed" in out
    config.write_text('rules.checkpoint-break = "off"')
    project.edit("nn.Linear(4, 4), nn.Linear(4, 4)", "nn.Linear(4, 8), nn.Linear(8, 4)")
    code, out = project.run()
    assert code == 1 and "error  results-unverified" in out


def test_a_damaged_snapshot_is_written_again_but_no_other_file(project):
    project.run(UPDATE)
    project.stored.write_bytes(project.stored.read_bytes()[:300])
    assert "is damaged" in project.run()[1] and "1 snapshot written" in project.run(UPDATE)[1]
    project.edit("(example,", '(example, path="test_net.py",')
    code, out = project.run(UPDATE)
    assert (
        code == 1 and "will not be written over" in out and "class Net" in (project.folder / "test_net.py").read_text()
    )


def test_each_case_and_call_has_its_own_file_under_xdist(project):
    cases = """
class TestNets:
    @pytest.mark.parametrize("width", [1, 2, 3, 4, 5], ids=["a/b", "a:b", "A_B", "a_b", "long" * 90])
    def test_net(self, model_snapshot, width):
        for model in nn.Linear(4, width), nn.Linear(4, width + 5):
            model_snapshot(model, torch.ones(2, 4), probe=False)

def unused("""
    project.edit("def test_net(", cases)
    code, out = project.run("-p", "xdist.plugin", "-n", "2", UPDATE)
    assert code == 0 and "10 snapshots written" in out, out
    assert len({file.name.lower() for file in project.stored.parent.iterdir()}) == 10
    code, out = project.run()
    assert code == 0 and "5 passed" in out


def test_other_test_runs_import_nothing_more(project):
    (project.folder / "test_net.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    found = {name for name in sys.modules if name.startswith(('graphdiff.', 'torch', 'numpy'))}\n"
        "    assert found == {'graphdiff.errors', 'graphdiff.version', 'graphdiff.pytest_plugin'}\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", PLUGIN]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stdout


def test_asserting_a_diff_raises():
    for new in (OLD, NEW):
        with pytest.raises(TypeError, match=r"no truth value.*identical"):
            assert graphdiff.diff(OLD, new)
